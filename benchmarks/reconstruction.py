"""Reconstruction against pivoted QR and scikit-matter's CUR; and the time that `reselect` takes.

Each picks 30 centred columns on the even rows, and least squares is fitted there. The figure is the
percentage of the odd rows' variance that is left.
"""

from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
from scipy import linalg
from skmatter.feature_selection import CUR

import dfs
from benchmarks.data import (
    FASHION_ROWS,
    add_fashion_argument,
    existing_folder,
    load_fashion,
    load_mat,
    temporary_store,
)
from benchmarks.tables import Target, print_header, print_row
from benchmarks.timing import fastest, print_speedup, speed_parser, start_table
from dfs.types import Array

PICKS = 30
SETS = ("COIL20", "Isolet", "ORL")


def by_dfs(X: Array) -> Array:
    return dfs.ReconstructionSelector(PICKS, scale="center").fit(X).selected_


def by_pivoted_qr(X: Array) -> Array:
    """On the leading modes, as PySensors does."""
    modes = linalg.svd(X - X.mean(axis=0), full_matrices=False)[2][:PICKS]
    return linalg.qr(modes, mode="r", pivoting=True)[1][:PICKS]


def by_cur(X: Array) -> Array:
    return CUR(n_to_select=PICKS).fit(X - X.mean(axis=0)).selected_idx_


def variance_left(X: Array, pick: Callable[[Array], Array]) -> float:
    picks, mean = pick(X[::2]), X[::2].mean(axis=0)
    even, odd = X[::2] - mean, X[1::2] - mean
    rebuilt = odd[:, picks] @ linalg.lstsq(even[:, picks], even)[0]
    return float(100 * np.square(odd - rebuilt).sum() / np.square(odd).sum())


def print_quality(sets: dict[str, Array]) -> None:
    print_header(
        "Variance left, in percent", ("set", "dfs", "pivoted QR", "CUR", "best peer / dfs")
    )
    for name, X in sets.items():
        ours, *peers = (variance_left(X, pick) for pick in (by_dfs, by_pivoted_qr, by_cur))
        print_row(name, *(f"{left:.2f}" for left in (ours, *peers)), f"{min(peers) / ours:.3f}")


def print_reselect(X: Array, repeats: int) -> None:
    """The fit reads a store. Each `reselect` begins with loading the saved result."""
    print_header(
        "reselect with 50 picks, after a fit with 30", ("method", "fit", "reselect", "share")
    )
    with temporary_store(X) as store, TemporaryDirectory() as folder:
        for kind in (dfs.BalancedSpectralSelector, dfs.MarkovSelector, dfs.ReconstructionSelector):
            fit = fastest(partial(kind(PICKS).fit, store), repeats)
            fit.value.result_.save(folder, overwrite=True)
            again = fastest(lambda: dfs.load_result(folder).reselect(50), repeats)
            share = f"{again.seconds / fit.seconds:.1%}"
            print_row(fit.value.result_.method, str(fit), str(again), share)


def main() -> None:
    parser = speed_parser(__doc__, rows=FASHION_ROWS, repeats=2)
    parser.add_argument("folder", type=existing_folder, help="scikit-feature's .mat files")
    add_fashion_argument(parser)
    arguments = parser.parse_args()
    fashion = load_fashion(arguments.fashion, arguments.rows)[0]

    sets = {name: load_mat(arguments.folder, name)[0] for name in SETS}
    print_quality({"Fashion, first 6,000": fashion[:6000].astype(np.float64)} | sets)
    print_reselect(fashion, arguments.repeats)

    X = fashion.astype(np.float64)
    start_table(f"{PICKS} picks on Fashion ({len(X):,} × {X.shape[1]}) from NumPy")
    ours = fastest(partial(by_dfs, X), arguments.repeats)
    print_speedup(
        ours, "scikit-matter's CUR", fastest(partial(by_cur, X), 1), Target("at least", 10)
    )


if __name__ == "__main__":
    main()
