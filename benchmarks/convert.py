"""Convert files that cannot be read by rows, and print the time and the peaks of memory.

    python -m benchmarks.convert FOLDER [--memory-limit 500MB] [--times 3] [--formats csv parquet]

The client reads each of these files once into a temporary copy, from which the workers write the
store. The Parquet file is one row group, the `.h5ad` holds a CSC matrix, and the `.npz` is
compressed. The files are generated in a temporary folder inside FOLDER, one at a time. Peaks are
the kernel's high-water marks of resident memory, libraries included, so this needs Linux.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import dask
import numpy as np
import pyarrow as pa
from dask.utils import parse_bytes
from distributed import Client
from pyarrow import csv, parquet
from scipy import io, sparse

import dfs
from benchmarks.memory import in_fresh_process, peak_bytes
from benchmarks.tables import print_header, print_row

WIDTH, ROWS_REPEATED = 64, 20_000
BYTES_OF_A_VALUE = {"csv": 20, "parquet": 8, "mtx": 33, "h5ad": 12, "npz": 8}
COLUMNS = (
    *(
        "input",
        "file, MB",
        "rows",
        "CPU seconds",
        "limit, MB",
        "worker peak, MB",
        "client peak, MB",
    ),
    *("restarts", "values"),
)


def repeated_rows() -> np.ndarray:
    """Return the rows that each file repeats, since formatting fresh numbers is slow."""
    return np.random.default_rng(0).normal(size=(ROWS_REPEATED, WIDTH))


def generate(path: Path, size: int) -> None:
    values, ending = repeated_rows(), path.suffix[1:]
    repeats = math.ceil(size / values.size / BYTES_OF_A_VALUE[ending])
    table = pa.table({f"c{column}": values[:, column] for column in range(WIDTH)})
    if ending == "csv":
        csv.write_csv(table, path)
        rows = path.read_bytes().partition(b"\n")[2]
        with path.open("ab") as file:
            file.writelines([rows] * (repeats - 1))
    elif ending == "parquet":
        whole = pa.concat_tables([table] * repeats)
        parquet.write_table(
            whole, path, row_group_size=len(whole), compression="none", use_dictionary=False
        )
    elif ending == "npz":
        np.savez_compressed(path, X=np.tile(values, (repeats, 1)))
    else:
        write_by_columns(sparse.vstack([sparse.csr_matrix(values)] * repeats).tocsc(), path)


def write_by_columns(X: sparse.csc_matrix, path: Path) -> None:
    import anndata  # here, so that it is not in the measured processes
    import h5py

    if path.suffix == ".mtx":
        io.mmwrite(path, X, precision=17)
        return
    with h5py.File(path, "w") as file:
        anndata.io.write_elem(file, "/", anndata.AnnData(X))


def is_faithful(store: Path) -> bool:
    X, expected = dfs.open_dataset(store).X, repeated_rows()
    runs = (X[at : at + ROWS_REPEATED].compute() for at in range(0, X.shape[0], ROWS_REPEATED))
    return all(np.array_equal(it.toarray() if sparse.issparse(it) else it, expected) for it in runs)


def cpu_seconds(client: Client) -> float:
    return time.process_time() + sum(client.run(time.process_time).values())


def measure(path: Path, limit: int) -> list[str]:
    """Return one row of the table. Call it in a fresh process, which also runs the scheduler."""
    cluster = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": limit}
    dask.config.set({"dfs.worker-timeout": "20s"})  # workers that are too full pause for good
    with Client(**cluster, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        workers, started = set(client.nthreads()), cpu_seconds(client)
        n_rows, _ = dfs.convert(path, path.with_suffix(".zarr")).shape
        seconds = cpu_seconds(client) - started
        peaks = limit, max(client.run(peak_bytes).values()), peak_bytes()
        restarts = len(workers - set(client.nthreads()))
    verdict = "all equal" if is_faithful(path.with_suffix(".zarr")) else "DIFFERENT"
    size, *memory = (f"{size / 1e6:,.0f}" for size in (path.stat().st_size, *peaks))
    return [path.suffix[1:], size, f"{n_rows:,}", f"{seconds:.1f}", *memory, str(restarts), verdict]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--memory-limit", type=parse_bytes, default="500MB", help="of each worker")
    parser.add_argument("--times", type=float, default=3, help="a file's size, in memory limits")
    formats = list(BYTES_OF_A_VALUE)
    parser.add_argument("--formats", nargs="+", choices=formats, default=formats)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print_header("Converting generated files, with two workers", COLUMNS)
    for ending in options.formats:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            path = Path(folder) / f"table.{ending}"
            in_fresh_process(generate, path, int(options.times * options.memory_limit))
            try:
                print_row(*in_fresh_process(measure, path, options.memory_limit))
            except (dfs.InputError, dfs.ClusterError) as error:
                print_row(ending, f"failed: {error}")


if __name__ == "__main__":
    main()
