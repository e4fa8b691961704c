"""Convert a CSC matrix to a store, at one size and at ten times the rows."""

import tempfile
from functools import partial
from pathlib import Path

import anndata
import dask
import h5py
import numpy as np
from scipy import sparse

import dfs
from benchmarks.tables import Target
from benchmarks.timing import fastest, print_cost, speed_parser, start_table

COLUMNS, ONE_IN = 2000, 20


def generate(path: Path, n_rows: int) -> Path:
    """Write a matrix whose columns each have one count in every run of `ONE_IN` rows."""
    random, runs = np.random.default_rng(0), n_rows // ONE_IN
    rows = random.integers(ONE_IN, size=(COLUMNS, runs), dtype=np.int32)
    rows += np.arange(runs, dtype=np.int32) * ONE_IN
    counts = random.integers(1, 9, rows.size, dtype=np.int8).astype(np.float32)
    X = sparse.csc_matrix((counts, rows.ravel(), np.arange(COLUMNS + 1) * runs), (n_rows, COLUMNS))
    with h5py.File(path, "w") as file:
        anndata.io.write_elem(file, "/", anndata.AnnData(X))
    return path


def main() -> None:
    parser = speed_parser(__doc__, rows=1_000_000, repeats=2)
    parser.add_argument("--block-size", default="16MiB", help="so that both sizes take several")
    arguments = parser.parse_args()
    many, few = arguments.rows, arguments.rows // 10
    with (
        tempfile.TemporaryDirectory() as folder,
        dask.config.set({"dfs.block-size": arguments.block_size}),
    ):
        convert = partial(dfs.convert, path=Path(folder, "out.zarr"), overwrite=True)
        paths = [generate(Path(folder, f"{rows}.h5ad"), rows) for rows in (few, many)]
        base, ours = (fastest(partial(convert, path), arguments.repeats) for path in paths)
    start_table(f"{many:,} × {COLUMNS:,} CSC, {1 / ONE_IN:.0%} filled, from .h5ad to a store")
    print_cost(ours, f"{few:,} rows", base, Target("at most", 12))


if __name__ == "__main__":
    main()
