"""Run jobs larger than the workers' memory, and compare the measured peaks with the plan's.

    python -m benchmarks.memory FOLDER [--shapes tall long wide]  [--methods bsfs markov laplacian]

The stores are generated in FOLDER, and kept. With its scratch files, the tall one takes 35 GB.
Peaks are the kernel's high-water marks of resident memory, so this needs Linux.
"""

import argparse
import logging
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask
import numpy as np
from distributed import Client

import dfs
from benchmarks.shapes import Planted

SHAPES = {
    "tall": Planted(2_000_000, 2048),
    "long": Planted(20_000_000, 64, in_bytes=True),
    "wide": Planted(2000, 100_000),
    "sparse": Planted(200_000, 50_000, values_a_row=50),
}
SELECTORS = {
    "bsfs": ("BalancedSpectralSelector", {}),
    "bsfs-landmarks": ("BalancedSpectralSelector", {"neighbors": "landmarks"}),
    "markov": ("MarkovSelector", {}),
    "laplacian": ("LaplacianSelector", {}),
    "laplacian-landmarks": ("LaplacianSelector", {"neighbors": "landmarks"}),
    "reconstruction": ("ReconstructionSelector", {}),
    "separation": ("SeparationSelector", {}),
}
PICKS = 20
HEADER = (
    "| shape | method | CPU seconds | planted among the picks | worker peak, MB (plan) "
    "| client peak, MB (plan) | restarts |"
)


def peak_bytes() -> int:
    kibibytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return 1024 * int(kibibytes)


def work_done(dask_worker: Any) -> tuple[float, int, int]:
    """A worker's CPU seconds, the tasks that it has run, and the bytes that it has sent."""
    sent = dask_worker.transfer_outgoing_bytes_total
    return time.process_time(), dask_worker.state.executed_count, sent


def total_work(client: Client) -> Any:
    return np.sum([*client.run(work_done).values()], axis=0)


class StageCounter(logging.Handler):
    """Notes the workers' work whenever `dfs` logs the end of a stage."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client, self._before = client, total_work(client)
        self.work: dict[str, Any] = {}

    def emit(self, record: logging.LogRecord) -> None:
        stage, now = vars(record)["stage"], total_work(self._client)
        self.work[stage], self._before = self.work.get(stage, 0) + now - self._before, now


def measure(shape: str, planted: Planted, method: str, options: argparse.Namespace) -> str:
    """One row of the table. The client, which also runs the scheduler, is a fresh process."""
    name, parameters = SELECTORS[method]
    selector = getattr(dfs, name)(PICKS, **parameters)
    store = planted.store_in(options.folder)
    cluster = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": options.memory_limit}
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as work,
        dask.config.set(
            {"dfs.work-dir": work if options.work_dir else None, "temporary-directory": work}
        ),
        Client(**cluster, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client,
    ):
        workers, plan = set(client.nthreads()), selector.plan(store)
        logging.getLogger("dfs").setLevel(logging.INFO)
        logging.getLogger("dfs").addHandler(counter := StageCounter(client))
        selector.fit(store)
        worker_peak = max(client.run(peak_bytes).values())
        restarts = len(workers - set(client.nthreads()))
    result = selector.result_
    if options.verbose:
        print(plan, f"{len(result.history)} rounds; {result.diagnostics.get('graph')}", sep="\n")
        print(f"Products with the graph: {result.diagnostics.get('eigensolver_products', 0)}")
        for stage, (seconds, tasks, sent) in counter.work.items():
            print(
                f"{stage}: {seconds:.0f} CPU seconds, {tasks:.0f} tasks, {sent / 1e6:.0f} MB sent"
            )
    cells = [
        shape,
        method,
        f"{sum(counter.work.values())[0] + time.process_time():.0f}",
        f"{np.isin(selector.selected_, planted.columns).sum()} of {PICKS}",
        f"{worker_peak / 1e6:.0f} ({plan.worker_peak / 1e6:.0f})",
        f"{peak_bytes() / 1e6:.0f} ({plan.client_peak / 1e6:.0f})",
        restarts,
    ]
    return f"| {' | '.join(map(str, cells))} |"


def in_fresh_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--methods", nargs="+", choices=SELECTORS, default=list(SELECTORS))
    parser.add_argument("--rows", type=int, help="in place of each shape's own")
    parser.add_argument("--memory-limit", default="1.5GB")
    parser.add_argument("--work-dir", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--verbose", action="store_true", help="also show the plan and each stage")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", sep="\n")
    for shape in options.shapes:
        planted = replace(SHAPES[shape], n_rows=options.rows or SHAPES[shape].n_rows)
        in_fresh_process(planted.store_in, options.folder)
        for method in options.methods:
            print(in_fresh_process(measure, shape, planted, method, options), flush=True)


if __name__ == "__main__":
    main()
