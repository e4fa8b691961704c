"""A panel from a million cells, beside scanpy's Dask route to variable genes and components."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anndata
import dask
import numpy as np
import pandas as pd
import scanpy as sc
import zarr
from scipy import sparse

import dfs
from benchmarks.data import CHUNK_ROWS, existing_folder
from benchmarks.memory import peak_bytes
from benchmarks.panels import MANY_GENES, PANEL, load, normalised, on_genes
from benchmarks.tables import Target
from benchmarks.timing import Timed, fastest, print_cost, print_speedup, speed_parser, start_table
from dfs.blocks.resources import MMAP_THRESHOLD, REUSING, TOP_PAD, TRIM_THRESHOLD
from dfs.cli.cluster import local_cluster
from dfs.io.opening import open_input
from dfs.io.options import ReadOptions
from dfs.types import Array, size_of

BATCHES = 1000
REUSING_MALLOC = {
    "MALLOC_TRIM_THRESHOLD_": REUSING[TRIM_THRESHOLD],
    "MALLOC_MMAP_THRESHOLD_": REUSING[MMAP_THRESHOLD],
    "MALLOC_TOP_PAD_": REUSING[TOP_PAD],
    "OMP_NUM_THREADS": 1,
    "OPENBLAS_NUM_THREADS": 1,
}
"""For all of a worker's life, what `dfs` sets during a pass. Dask itself sets the threads so."""


def write_atlas(path: Path, cells: anndata.AnnData, n_rows: int) -> None:
    """Each row is a Poisson draw around one of the cells, in a random one of many batches."""
    random = np.random.default_rng(0)
    obs = {"donor": pd.Categorical(random.integers(BATCHES, size=n_rows))}
    obs = pd.DataFrame(obs, index=np.arange(n_rows).astype(str))
    anndata.AnnData(obs=obs, var=cells.var).write_zarr(path)
    group = zarr.open_group(path, use_consolidated=False)
    for start in range(0, n_rows, CHUNK_ROWS):
        rows = cells.X[random.integers(len(cells), size=min(CHUNK_ROWS, n_rows - start))]
        rows.data = random.poisson(rows.data).astype(np.float32)
        rows.eliminate_zeros()
        if start:
            anndata.io.sparse_dataset(group["X"]).append(rows)
        else:
            layout = {"chunks": (2**20,), "indptr_dtype": np.int64}
            anndata.io.write_elem(group, "X", sparse.csr_matrix(rows), dataset_kwargs=layout)
    zarr.consolidate_metadata(path)


def scanpy_route(path: Path) -> Array:
    group = zarr.open_group(path)
    X = anndata.experimental.read_elem_lazy(group["X"], (CHUNK_ROWS, -1))
    cells = anndata.AnnData(X, *(anndata.io.read_elem(group[name]) for name in ("obs", "var")))
    sc.pp.normalize_total(cells, target_sum=10_000)
    sc.pp.log1p(cells)
    sc.pp.highly_variable_genes(cells, n_top_genes=MANY_GENES)
    sc.pp.pca(cells)
    cells.obsm["X_pca"].compute()
    return np.argsort(-cells.var["dispersions_norm"].to_numpy())[:PANEL]


def bare_read(path: Path) -> int:
    return int(open_input(path, ReadOptions()).blocks.reduce(size_of))


def main() -> None:
    parser = speed_parser(__doc__, rows=1_000_000, repeats=1)
    parser.add_argument("folder", type=existing_folder, help="with pbmc_facs.h5ad")
    parser.add_argument("--batches", action="store_true", help=f"also fit with {BATCHES:,} batches")
    parser.add_argument(
        "--tuned", action="store_true", help="also let scanpy's workers reuse memory"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    cells, selector = load(arguments.folder, "pbmc_facs"), dfs.SeparationSelector(PANEL)
    with TemporaryDirectory(prefix="dfs-benchmark-") as folder:
        atlas, small = Path(folder, "atlas.zarr"), Path(folder, "small.zarr")
        write_atlas(atlas, cells, arguments.rows)
        write_atlas(small, cells, 2 * CHUNK_ROWS)

        def timed(route: Callable[[Path], Any]) -> tuple[Timed, int]:
            """Each route gets new workers, since it would gain from the heap that another left."""
            with local_cluster(2, 1, "1.5GB") as client:
                route(small)  # so that neither imports nor compiling count
                found = fastest(partial(route, atlas), arguments.repeats)
                return found, max(client.run(peak_bytes).values())

        (read, _), (ours, peak), (peer, _) = map(timed, (bare_read, selector.fit, scanpy_route))
        result = selector.result_
        plan = selector.plan(atlas, workers=2, threads_per_worker=1, memory_limit="1.5GB")
        start_table(f"{PANEL} genes from {arguments.rows:,} cells")
        print_speedup(ours, "scanpy's variable genes and PCA", peer, Target("at least", 2))
        print_cost(ours, "a bare read", read, Target("at most", 5))
        if arguments.batches:
            in_batches, _ = timed(partial(selector.fit, batch="donor"))
            print_speedup(in_batches, "scanpy, without batches", peer, Target("at least", 1))
        if arguments.tuned:  # last, since Dask leaves the variables in this process
            with dask.config.set({"distributed.nanny.pre-spawn-environ": REUSING_MALLOC}):
                tuned, _ = timed(scanpy_route)
            print_speedup(ours, "scanpy, with a tuned malloc", tuned, Target("at least", 1))
    stages = result.stage_seconds
    print("\nSeconds:", ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in stages.items()))
    share = stages["verdict"] / (ours.seconds - stages["verdict"])
    print(f"The verdict adds {share:.2f} of the time, {Target('at most', 0.2).verdict(share)}")
    print(f"A worker peaks at {peak / 1e6:.0f} MB. The plan says {plan.worker_peak / 1e6:.0f} MB.")
    for name, genes in (("dfs", result.selected), ("scanpy", peer.value)):
        accuracy, f1, _ = on_genes(normalised(cells)[:, genes])
        print(f"The genes of {name} on the real cells: accuracy {accuracy:.1f}, F1 {f1:.1f}")


if __name__ == "__main__":
    main()
