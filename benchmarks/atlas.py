"""A panel from a million cells, beside scanpy's Dask route to variable genes and components."""

import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import numpy as np
import pandas as pd
import scanpy as sc
import zarr
from scipy import sparse

import dfs
from benchmarks.data import CHUNK_ROWS, existing_folder
from benchmarks.panels import MANY_GENES, PANEL, load, normalised, on_genes
from benchmarks.tables import print_header, print_row
from benchmarks.timing import speed_parser, worked
from dfs.cli.cluster import local_cluster
from dfs.types import Array

BATCHES = 1000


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


def separation(path: Path, batch: str | None = None) -> Array:
    return dfs.SeparationSelector(PANEL).fit(path, batch=batch).selected_


def main() -> None:
    parser = speed_parser(__doc__, rows=1_000_000, repeats=1)
    parser.add_argument("folder", type=existing_folder, help="with pbmc_facs.h5ad")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    cells = load(arguments.folder, "pbmc_facs")
    routes = {
        "scanpy: variable genes and PCA": scanpy_route,
        "separation": separation,
        f"separation, {BATCHES:,} batches": partial(separation, batch="donor"),
    }
    with (
        TemporaryDirectory(prefix="dfs-benchmark-") as folder,
        local_cluster(2, 1, "1.5GB") as client,
    ):
        atlas, small = Path(folder, "atlas.zarr"), Path(folder, "small.zarr")
        write_atlas(atlas, cells, arguments.rows)
        write_atlas(small, cells, 2 * CHUNK_ROWS)
        passes = dfs.SeparationSelector(PANEL).plan(atlas).to_frame()["passes"].sum()
        title = f"{arguments.rows:,} cells, of which separation plans {passes} passes"
        print_header(title, ("", "seconds", "CPU seconds", f"{PANEL} genes on the real cells"))
        for name, route in routes.items():
            route(small)  # so that neither imports nor compiling count
            run, cpu = worked(client, partial(route, atlas), arguments.repeats)
            accuracy, f1, _ = on_genes(normalised(cells)[:, run.value])
            print_row(name, f"{run.seconds:.1f}", f"{cpu:.1f}", f"{accuracy:.1f} / {f1:.1f}")


if __name__ == "__main__":
    main()
