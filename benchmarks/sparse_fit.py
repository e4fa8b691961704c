"""BSFS on a matrix as CSR, against the same values as a dense array, in CPU time."""

import time
import warnings
from argparse import ArgumentParser
from pathlib import Path

import anndata
import dask
from scipy import sparse

import dfs
from benchmarks.tables import Target
from benchmarks.timing import Timed, print_cost, start_table
from dfs.types import Block


def least_cpu(X: Block, repeats: int) -> Timed:
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        dfs.BalancedSpectralSelector(50).fit(X)
        seconds.append(time.process_time() - started)
    return Timed(min(seconds), None)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="an .h5ad file")
    parser.add_argument("--repeats", type=int, default=2, help="the fastest run counts")
    options = parser.parse_args()
    X = sparse.csr_array(anndata.read_h5ad(options.file).X)
    warnings.simplefilter("ignore", UserWarning)
    start_table(f"{X.shape[0]:,} × {X.shape[1]:,}, {X.nnz / X.shape[0] / X.shape[1]:.0%} filled")
    with dask.config.set({"dfs.progress": False}):
        as_csr, dense = least_cpu(X, options.repeats), least_cpu(X.toarray(), options.repeats)
    print_cost(as_csr, "dense", dense, Target("at most", 2))


if __name__ == "__main__":
    main()
