"""How the speed benchmarks take their times, and show them."""

import time
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client
from threadpoolctl import threadpool_limits

from benchmarks.tables import Target, print_header, print_row


@dataclass(frozen=True)
class Timed:
    seconds: float
    value: Any

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s" if self.seconds >= 1 else f"{1000 * self.seconds:.3g} ms"


def speed_parser(description: str | None, *, rows: int | None, repeats: int = 3) -> ArgumentParser:
    parser = ArgumentParser(description=description, formatter_class=ArgumentDefaultsHelpFormatter)
    if rows is not None:
        parser.add_argument("--rows", type=int, default=rows, help="targets are for the default")
    parser.add_argument("--repeats", type=int, default=repeats, help="the fastest run counts")
    return parser


def fastest(job: Callable[[], Any], repeats: int) -> Timed:
    """The best of several runs, so that from two runs up neither compiling nor cold files count."""
    runs = []
    with dask.config.set({"dfs.progress": False}):
        for _ in range(repeats):
            started = time.perf_counter()
            value = job()
            runs.append(Timed(time.perf_counter() - started, value))
    return min(runs, key=lambda run: run.seconds)


def worked(client: Client, job: Callable[[], Any], repeats: int) -> tuple[Timed, float]:
    """Also the CPU seconds of a run, in this process and on the workers together."""

    def used() -> float:
        return float(time.process_time() + sum(client.run(time.process_time).values()))

    before = used()
    return fastest(job, repeats), (used() - before) / repeats


@contextmanager
def thread_on_each_core() -> Iterator[ThreadPoolExecutor]:
    """For bare arithmetic: as in `dfs`, the tasks are parallel and BLAS is not."""
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(CPU_COUNT) as pool:
        yield pool


def start_table(title: str) -> None:
    columns = ("dfs", "against", "its figure", "ratio", "target")
    print_header(f"{title}, on {CPU_COUNT} cores", columns)


def print_speedup(ours: Timed, name: str, peer: Timed, target: Target) -> None:
    ratio = peer.seconds / ours.seconds
    print_row(str(ours), name, str(peer), f"{ratio:.2f}× as fast", target.verdict(ratio))


def print_cost(ours: Timed, name: str, peer: Timed, target: Target) -> None:
    ratio = ours.seconds / peer.seconds
    print_row(str(ours), name, str(peer), f"{ratio:.2f}× the time", target.verdict(ratio))
