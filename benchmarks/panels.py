"""Gene panels from raw counts, beside scanpy's routes: how well they tell the cell types apart.

The genes are selected, and a classifier is trained, on the even cells. The odd ones are scored.
"""

import json
import subprocess
import time
import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np
import scanpy as sc
from anndata import AnnData
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, adjusted_rand_score, f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import dfs
from benchmarks.data import existing_folder
from benchmarks.tables import print_header, print_row
from dfs.types import Array

Route: TypeAlias = Callable[[AnnData, int], Array]
"""From raw counts and a number of genes to their columns, or to several rows of them."""

SETS = ("pbmc_facs", "bladder", "baron", "zeisel", "kang")
EVEN, ODD = slice(0, None, 2), slice(1, None, 2)
FEWEST_CELLS, RARE_SHARE = 8, 0.02
PANEL, MANY_GENES = 50, 2000
TABLES = ("panel", "many", "batch")


def normalised(cells: AnnData) -> AnnData:
    cells = cells.copy()
    sc.pp.normalize_total(cells, target_sum=10_000)
    return sc.pp.log1p(cells, copy=True)


def seurat_v3(cells: AnnData, count: int, batch: str | None = None) -> Array:
    genes = sc.pp.highly_variable_genes(
        cells, flavor="seurat_v3", n_top_genes=count, batch_key=batch, inplace=False
    )
    return cells.var_names.get_indexer(genes.index[genes["highly_variable"]])


def markers_in_turn(cells: AnnData, count: int, groups: str = "leiden") -> Array:
    """Each group's best marker, then each one's second best, and so on."""
    variable, cells = seurat_v3(cells, MANY_GENES), normalised(cells)
    if groups == "leiden":
        reduced = sc.pp.scale(cells[:, variable], max_value=10, copy=True)
        sc.pp.pca(reduced, n_comps=30, random_state=0)
        sc.pp.neighbors(reduced, random_state=0)
        sc.tl.leiden(reduced, flavor="igraph", n_iterations=2, random_state=0)
        cells.obs[groups] = reduced.obs[groups]
    sizes = cells.obs[groups].value_counts()
    tested = sorted(sizes.index[sizes > 1])  # scanpy refuses a group of one cell
    sc.tl.rank_genes_groups(cells, groups, groups=tested, method="wilcoxon", n_genes=count)
    in_turn = dict.fromkeys(gene for row in cells.uns["rank_genes_groups"]["names"] for gene in row)
    return cells.var_names.get_indexer(list(in_turn)[:count])


def spapros(python: str, cells: AnnData, count: int) -> Array:
    with TemporaryDirectory(prefix="dfs-benchmark-") as folder:
        cells.write_h5ad(path := Path(folder, "cells.h5ad"))
        command = [python, str(Path(__file__).with_name("spapros_panel.py")), str(path), str(count)]
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return np.array(json.loads(printed.splitlines()[-1])["columns"])


def separation(cells: AnnData, count: int, seeds: int = 1, **labels: Any) -> Array:
    fits = (dfs.SeparationSelector(count, random_state=seed) for seed in range(seeds))
    return np.array([selector.fit(cells, **labels).selected_ for selector in fits])


def on_genes(panel: AnnData, *steps: Any) -> tuple[float, ...]:
    """Of a logistic regression: accuracy, macro F1, and the F1 of the rare types, if any."""
    values, labels = panel.X.toarray().astype(np.float64), panel.obs["label"].to_numpy(str)
    model = make_pipeline(*steps, LogisticRegression(class_weight="balanced", max_iter=1000))
    guesses = model.fit(values[EVEN], labels[EVEN]).predict(values[ODD])
    types, sizes = np.unique(labels, return_counts=True)
    types, sizes = types[sizes >= FEWEST_CELLS], sizes[sizes >= FEWEST_CELLS]
    f1 = 100 * f1_score(labels[ODD], guesses, labels=types, average=None)
    rare = f1[sizes < RARE_SHARE * len(labels)]
    accuracy = 100 * accuracy_score(labels[ODD], guesses)
    return accuracy, f1.mean(), rare.mean() if len(rare) else np.nan


def on_components(panel: AnnData) -> tuple[float, ...]:
    return on_genes(panel, StandardScaler(), PCA(30, random_state=0))


def agreement(panel: AnnData) -> tuple[float, ...]:
    """Of k-means on the panel: the adjusted Rand index with the labels, and with the batches."""
    panel = panel[ODD]
    points = PCA(10, random_state=0).fit_transform(scale(panel.X.toarray()))
    clusters = KMeans(panel.obs["label"].nunique(), n_init=10, random_state=0).fit_predict(points)
    return tuple(adjusted_rand_score(panel.obs[name], clusters) for name in ("label", "batch"))


def print_table(
    title: str,
    sets: dict[str, AnnData],
    routes: dict[str, Route],
    count: int,
    score: Callable[[AnnData], tuple[float, ...]],
) -> None:
    """Print a row for each set, and a column for each route."""
    print_header(f"{count:,} genes: {title}", ("", *routes))
    figures, seconds, digits = [], np.zeros(len(routes)), 2 if score is agreement else 1

    def shown(parts: Array) -> str:
        return " / ".join(f"{part:.{digits}f}" for part in parts if not np.isnan(part))

    for name, cells in sets.items():
        logs, row = normalised(cells), []
        for place, route in enumerate(routes.values()):
            started = time.process_time()
            panels = np.atleast_2d(route(cells[EVEN].copy(), count))
            seconds[place] += (time.process_time() - started) / len(panels) / len(sets)
            row.append(np.mean([score(logs[:, genes]) for genes in panels], axis=0))
        figures.append(row)
        print_row(name, *map(shown, row))
    print_row("mean", *map(shown, np.nanmean(figures, axis=0)))
    print_row("CPU seconds a panel", *(f"{mean:.1f}" for mean in seconds))


def load(folder: Path, name: str) -> AnnData:
    cells = sc.read_h5ad(folder / f"{name}.h5ad")
    cells.obs["label"] = cells.obs["label"].astype(str).astype("category")
    return cells


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=existing_folder, help="with the .h5ad files")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="only these")
    parser.add_argument("--seeds", type=int, default=2, help="separation's figures are their mean")
    parser.add_argument("--spapros", metavar="PYTHON", help="an interpreter that has Spapros")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    sets = {name: load(arguments.folder, name) for name in SETS}
    ours = partial(separation, seeds=arguments.seeds)
    first = sets[SETS[0]][EVEN].copy()
    for route in (seurat_v3, separation):  # so that neither imports nor compiling count
        route(first, PANEL)
    routes: dict[str, Route]
    if "panel" in arguments.tables:
        routes = {
            "`seurat_v3`": seurat_v3,
            "Leiden, then markers": markers_in_turn,
            "separation": ours,
            "with labels: markers": partial(markers_in_turn, groups="label"),
            "with labels: separation": partial(separation, y="label"),
        }
        if arguments.spapros:
            routes["with labels: Spapros"] = partial(spapros, arguments.spapros)
        print_table("accuracy / macro F1 / F1 of the rare types", sets, routes, PANEL, on_genes)
    if "many" in arguments.tables:
        routes = {"`seurat_v3`": seurat_v3, "separation": separation}
        print_table("the same on 30 components", sets, routes, MANY_GENES, on_components)
    if "batch" in arguments.tables:
        routes = {
            "`seurat_v3`": seurat_v3,
            "separation": ours,
            "with batch: `seurat_v3`": partial(seurat_v3, batch="batch"),
            "with batch: separation": partial(ours, batch="batch"),
            "with batch and labels": partial(separation, y="label", batch="batch"),
        }
        mixtures = {"mixology": load(arguments.folder, "mixology")}
        print_table("ARI with the labels / the protocol", mixtures, routes, PANEL, agreement)


if __name__ == "__main__":
    main()
