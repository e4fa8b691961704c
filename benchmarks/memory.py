"""Print each job's measured peaks of memory beside those of its plan.

    python -m benchmarks.memory FOLDER [--shapes tall long wide] [--methods bsfs markov laplacian]
    python -m benchmarks.memory FOLDER --shapes small sparse --rows 6000 --methods all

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
from benchmarks.shapes import CLUSTERS, Planted

SHAPES = {
    "tall": Planted(2_000_000, 2048),
    "long": Planted(20_000_000, 64, in_bytes=True),
    "wide": Planted(2000, 100_000),
    "sparse": Planted(200_000, 50_000, values_a_row=50),
    "small": Planted(200_000, 256),
}
LARGE_SHAPES = ["tall", "long", "wide", "sparse"]
SELECTORS = {
    "bsfs": ("BalancedSpectralSelector", {}),
    "bsfs-landmarks": ("BalancedSpectralSelector", {"neighbors": "landmarks"}),
    "markov": ("MarkovSelector", {}),
    "laplacian": ("LaplacianSelector", {}),
    "laplacian-landmarks": ("LaplacianSelector", {"neighbors": "landmarks"}),
    "reconstruction": ("ReconstructionSelector", {}),
    "separation": ("SeparationSelector", {}),
}
OTHER_SELECTORS = {
    name.removesuffix("Selector").lower(): (name, {})
    for name in dfs.__all__
    if re.fullmatch(r"\w+Selector", name) and (name, {}) not in SELECTORS.values()
}
ALL_SELECTORS = SELECTORS | OTHER_SELECTORS
NEED_LABELS = ("FisherSelector", "ChiSquaredSelector")
PICKS = 20
HEADER = (
    "| shape | method | CPU seconds | planted among the picks | worker peak, MB (plan) "
    "| client peak, MB (plan) | within the plan | restarts |"
)


def peak_bytes() -> int:
    kibibytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return 1024 * int(kibibytes)


def work_done(dask_worker: Any) -> tuple[float, int, int]:
    """Return a worker's CPU seconds, the tasks that it has run, and the bytes it has sent."""
    sent = dask_worker.transfer_outgoing_bytes_total
    return time.process_time(), dask_worker.state.executed_count, sent


def total_work(client: Client) -> Any:
    return np.sum([*client.run(work_done).values()], axis=0)


class StageCounter(logging.Handler):
    """A log handler that notes the workers' work whenever `dfs` logs the end of a stage."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client, self._before = client, total_work(client)
        self.work: dict[str, Any] = {}

    def emit(self, record: logging.LogRecord) -> None:
        stage, now = vars(record)["stage"], total_work(self._client)
        self.work[stage], self._before = self.work.get(stage, 0) + now - self._before, now


def measure(shape: str, planted: Planted, method: str, options: argparse.Namespace) -> str:
    """Return one row of the table. Call it in a fresh process, which also runs the scheduler."""
    name, parameters = ALL_SELECTORS[method]
    selector = getattr(dfs, name)(PICKS, **parameters)
    store = planted.store_in(options.folder)
    labels = np.arange(planted.n_rows) % CLUSTERS if name in NEED_LABELS else None
    settings = {"dfs.gather-limit": options.gather_limit} if options.gather_limit else {}
    cluster = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": options.memory_limit}
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as work,
        dask.config.set(
            {"dfs.work-dir": work if options.work_dir else None, "temporary-directory": work}
        ),
        dask.config.set(settings),
        Client(**cluster, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client,
    ):
        workers, plan = set(client.nthreads()), selector.plan(store)
        logging.getLogger("dfs").setLevel(logging.INFO)
        logging.getLogger("dfs").addHandler(counter := StageCounter(client))
        try:
            selector.fit(store, labels)
        except (dfs.InputError, dfs.TooLargeError) as refusal:  # chi-squared needs counts
            return f"| {shape} | {method} | {refusal} |"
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
        "yes" if worker_peak <= plan.worker_peak and peak_bytes() <= plan.client_peak else "NO",
        restarts,
    ]
    return f"| {' | '.join(map(str, cells))} |"


def in_fresh_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=LARGE_SHAPES)
    parser.add_argument(
        "--methods", nargs="+", choices=[*ALL_SELECTORS, "all"], default=list(SELECTORS)
    )
    parser.add_argument("--rows", type=int, help="in place of each shape's own")
    parser.add_argument("--memory-limit", default="1.5GB")
    parser.add_argument("--gather-limit", help="0 leaves every graph on the workers")
    parser.add_argument("--work-dir", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--verbose", action="store_true", help="also show the plan and each stage")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", sep="\n")
    for shape in options.shapes:
        planted = replace(SHAPES[shape], n_rows=options.rows or SHAPES[shape].n_rows)
        in_fresh_process(planted.store_in, options.folder)
        for method in ALL_SELECTORS if "all" in options.methods else options.methods:
            print(in_fresh_process(measure, shape, planted, method, options), flush=True)


if __name__ == "__main__":
    main()
