"""Whether groups of a few rows in a thousand earn columns: from all rows, and from a sample."""

import warnings
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import zarr
from distributed import Client, LocalCluster

import dfs
from benchmarks.data import CHUNK_ROWS
from benchmarks.tables import print_header, print_row
from benchmarks.timing import fastest
from dfs.types import Array

COLUMNS, PICKS = 512, 30
COMMON_GROUPS, COMMON_COLUMNS = 6, 64
RARE_GROUPS, MARKERS, MARKER_HEIGHT = 3, 8, 4

SELECTORS: dict[str, Callable[..., dfs.Selector]] = {
    "separation, all rows": dfs.SeparationSelector,
    "separation, a sample of 20,000": partial(dfs.SeparationSelector, max_samples=20_000),
    "separation, a sample of 2,000": partial(dfs.SeparationSelector, max_samples=2_000),
}
OTHER_SELECTORS: dict[str, Callable[..., dfs.Selector]] = {
    "BSFS, all rows": dfs.BalancedSpectralSelector,
    "Laplacian, all rows": dfs.LaplacianSelector,
    "Markov, all rows": dfs.MarkovSelector,
}


@contextmanager
def planted_store(n_rows: int, share: float, seed: int) -> Iterator[tuple[Path, Array, Array]]:
    """Unit noise, with six common groups and three rare ones, each of this `share` of the rows.

    It yields the store, the common groups' columns, and a row of columns for each rare group. A
    rare row is a row of any common group that is higher in those columns.
    """
    random = np.random.default_rng(seed)
    common, markers, _ = np.split(
        random.permutation(COLUMNS), [COMMON_COLUMNS, COMMON_COLUMNS + RARE_GROUPS * MARKERS]
    )
    markers = markers.reshape(RARE_GROUPS, MARKERS)
    centres = np.zeros((COMMON_GROUPS, COLUMNS), np.float32)
    centres[:, common] = random.normal(0, 1.5, (COMMON_GROUPS, COMMON_COLUMNS))
    rare_rows = random.choice(n_rows, (RARE_GROUPS, round(share * n_rows)), replace=False)
    with TemporaryDirectory(prefix="dfs-benchmark-") as folder:
        shape, chunks = (n_rows, COLUMNS), (CHUNK_ROWS, COLUMNS)
        store = zarr.create_array(folder, shape=shape, chunks=chunks, dtype="f4", compressors=None)
        for start in range(0, n_rows, CHUNK_ROWS):
            chunk = random.standard_normal(chunks, np.float32)
            chunk += centres[random.integers(COMMON_GROUPS, size=CHUNK_ROWS)]
            for rows, columns in zip(rare_rows - start, markers, strict=True):
                chunk[np.ix_(rows[(rows >= 0) & (rows < CHUNK_ROWS)], columns)] += MARKER_HEIGHT
            store[start : start + CHUNK_ROWS] = chunk[: n_rows - start]
        yield Path(folder), common, markers


def found_and_noise(picks: Array, common: Array, markers: Array) -> tuple[int, int]:
    """A rare group is found when two of its columns are picked."""
    found = (np.isin(markers, picks).sum(axis=1) >= 2).sum()
    return int(found), len(np.setdiff1d(picks, np.append(common, markers)))


def main() -> None:
    parser = ArgumentParser(description=__doc__, formatter_class=ArgumentDefaultsHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000, help="each takes 2 kB of disk")
    parser.add_argument("--percent", type=float, default=0.2, help="of the rows in a rare group")
    parser.add_argument("--seeds", type=int, default=5, help="each makes other data")
    parser.add_argument("--others", action="store_true", help="add BSFS, Laplacian and Markov")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", dfs.SelectionWarning)
    selectors = SELECTORS | (OTHER_SELECTORS if arguments.others else {})
    figures: dict[str, list[tuple[int, int, float]]] = {name: [] for name in selectors}
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1.5GB"}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", **workers) as cluster,
        Client(cluster),
    ):
        for seed in range(arguments.seeds):
            with planted_store(arguments.rows, arguments.percent / 100, seed) as (store, *columns):
                for name, make in selectors.items():
                    fit = fastest(partial(make(PICKS).fit, store), repeats=1)
                    figures[name].append(
                        (*found_and_noise(fit.value.selected_, *columns), fit.seconds)
                    )
    title = f"{PICKS} picks from {arguments.rows:,} rows, with three groups of {arguments.percent}%"
    print_header(title, ("", "rare groups found, by seed", "noise picks", "seconds"))
    for name, runs in figures.items():
        found, noise, seconds = zip(*runs, strict=True)
        print_row(
            name, *(", ".join(map(str, counts)) for counts in (found, noise)), f"{min(seconds):.1f}"
        )


if __name__ == "__main__":
    main()
