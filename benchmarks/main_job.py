"""`dfs select` on all of Fashion-MNIST as a user runs it: wall time, stage times and NMI."""

import json
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from distributed import Client
from sklearn.preprocessing import scale

from benchmarks.data import FASHION_ROWS, add_fashion_argument, load_fashion, temporary_store
from benchmarks.scoring import median_nmi
from benchmarks.tables import print_header, print_row

PICKS, RANDOM_DRAWS = 50, 10
LIMIT = ("--memory-limit", "2GB")
LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")


@contextmanager
def separate_cluster() -> Iterator[str]:
    """The address of a `dask scheduler` that has two workers."""
    with TemporaryDirectory(prefix="dfs-benchmark-") as folder, ExitStack() as stack:
        file = f"{folder}/scheduler.json"
        worker = ("worker", "--nthreads", "1", *LIMIT)
        for role in (("scheduler", "--port", "0"), worker, worker):
            command = [sys.executable, "-m", "dask", *role, *LOOPBACK, "--scheduler-file", file]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
        with Client(scheduler_file=file, set_as_default=False) as client:
            client.wait_for_workers(2)
            yield client.scheduler.address


def select(store: str, method: str, *cluster: str) -> tuple[float, dict[str, Any]]:
    with TemporaryDirectory(prefix="dfs-benchmark-") as run:
        options = ["-k", str(PICKS), "--clusters", "10", "--method", method, "--out", run, "--json"]
        command = [sys.executable, "-m", "dfs", "select", store, *options, *cluster]
        started = time.perf_counter()
        printed = subprocess.run(command, check=True, capture_output=True).stdout
        return time.perf_counter() - started, json.loads(printed)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add_fashion_argument(parser)
    X, labels = load_fashion(parser.parse_args().fashion, FASHION_ROWS)

    def nmi(columns: Any) -> float:
        return median_nmi(scale(X[:, columns].astype(np.float64)), labels)

    columns = ("method", "--workers 2", "--scheduler", "same picks", "stages, s", "NMI")
    print_header(f"{PICKS} of the pixels of {len(X):,} Fashion-MNIST images", columns)
    with temporary_store(X) as store, separate_cluster() as address:
        for method in ("bsfs", "markov", "laplacian"):
            run = partial(select, str(store), method)
            separate, other = run("--scheduler", address)
            local, result = run("--workers", "2", *LIMIT)
            stages = ", ".join(f"{name} {s:.1f}" for name, s in result["stage_seconds"].items())
            same, picks = other["selected"] == result["selected"], result["selected"]
            times = f"{local:.1f} s", f"{separate:.1f} s"
            print_row(method, *times, "yes" if same else "no", stages, f"{nmi(picks):.1f}")
    random = np.random.default_rng(0)
    draws = [nmi(random.choice(X.shape[1], PICKS, replace=False)) for _ in range(RANDOM_DRAWS)]
    print_row(f"random, mean of {RANDOM_DRAWS}", "", "", "", "", f"{np.mean(draws):.1f}")


if __name__ == "__main__":
    main()
