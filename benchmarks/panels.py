"""Gene panels from raw counts, beside scanpy's routes: how well they tell the cell types apart."""

import json
import subprocess
import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import scanpy as sc
from anndata import AnnData
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import accuracy_score, adjusted_rand_score, f1_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

import dfs
from benchmarks.data import existing_folder
from benchmarks.tables import print_header, print_row
from benchmarks.timing import fastest
from dfs.types import Array

Route: TypeAlias = Callable[[AnnData, int], Array]
"""From raw counts and a number of genes to their columns, or to several rows of them."""

SETS = ("pbmc_facs", "bladder")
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


def pearson_residuals(cells: AnnData, count: int) -> Array:
    genes = sc.experimental.pp.highly_variable_genes(cells, n_top_genes=count, inplace=False)
    return np.flatnonzero(genes["highly_variable"])


def markers_in_turn(cells: AnnData, count: int, groups: str = "leiden") -> Array:
    """Each group's best marker, then each one's second best, and so on."""
    variable, cells = seurat_v3(cells, MANY_GENES), normalised(cells)
    if groups == "leiden":
        reduced = components(cells[:, variable])
        sc.pp.neighbors(reduced, random_state=0)
        sc.tl.leiden(reduced, flavor="igraph", n_iterations=2, random_state=0)
        cells.obs[groups] = reduced.obs[groups]
    sc.tl.rank_genes_groups(cells, groups, method="wilcoxon", n_genes=count)
    in_turn = dict.fromkeys(gene for row in cells.uns["rank_genes_groups"]["names"] for gene in row)
    return cells.var_names.get_indexer(list(in_turn)[:count])


def spapros(python: str, cells: AnnData, count: int) -> Array:
    command = [
        python,
        str(Path(__file__).with_name("spapros_panel.py")),
        cells.uns["path"],
        str(count),
    ]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return np.array(json.loads(printed.splitlines()[-1])["columns"])


def separation(cells: AnnData, count: int, seeds: int = 1, **labels: Any) -> Array:
    fits = (dfs.SeparationSelector(count, random_state=seed) for seed in range(seeds))
    return np.array([selector.fit(cells, **labels).selected_ for selector in fits])


def bsfs(cells: AnnData, count: int) -> Array:
    return dfs.BalancedSpectralSelector(count, normalize="counts").fit(cells).selected_


def components(cells: AnnData) -> AnnData:
    cells = sc.pp.scale(cells, max_value=10, copy=True)
    return sc.pp.pca(cells, n_comps=30, random_state=0, copy=True)


def vote(points: Array, labels: Array) -> tuple[float, float]:
    """Accuracy and macro F1 of a vote among 15 neighbours, over five folds."""
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    guesses = cross_val_predict(KNeighborsClassifier(15), points, labels, cv=folds)
    return 100 * accuracy_score(labels, guesses), 100 * f1_score(labels, guesses, average="macro")


def on_genes(panel: AnnData) -> tuple[float, float]:
    return vote(panel.X.toarray(), panel.obs["label"].to_numpy())


def on_components(panel: AnnData) -> tuple[float, float]:
    return vote(components(panel).obsm["X_pca"], panel.obs["label"].to_numpy())


def agreement(panel: AnnData) -> tuple[float, ...]:
    """Of k-means on the panel: the adjusted Rand index with the labels, and with the batches."""
    points = PCA(10, random_state=0).fit_transform(scale(panel.X.toarray()))
    clusters = KMeans(panel.obs["label"].nunique(), n_init=10, random_state=0).fit_predict(points)
    return tuple(adjusted_rand_score(panel.obs[name], clusters) for name in ("label", "batch"))


def print_table(
    title: str,
    sets: dict[str, AnnData],
    routes: dict[str, Route],
    count: int,
    score: Callable[[AnnData], tuple[float, ...]],
    repeats: int = 1,
) -> None:
    print_header(f"{count:,} genes: {title}", ("", *sets, "mean", "seconds a panel"))
    logs, digits = [normalised(cells) for cells in sets.values()], 2 if score is agreement else 1
    for name, route in routes.items():
        figures, seconds = [], []
        for cells, log in zip(sets.values(), logs, strict=True):
            run = fastest(partial(route, cells, count), repeats)
            panels = np.atleast_2d(run.value)
            figures.append(np.mean([score(log[:, genes]) for genes in panels], axis=0))
            seconds.append(run.seconds / len(panels))
        figures.append(np.mean(figures, axis=0))
        shown = (" / ".join(f"{figure:.{digits}f}" for figure in pair) for pair in figures)
        print_row(name, *shown, f"{np.mean(seconds):.2f}")


def load(folder: Path, name: str) -> AnnData:
    cells = sc.read_h5ad(path := folder / f"{name}.h5ad")
    cells.obs["label"], cells.uns["path"] = (
        cells.obs["label"].astype(str).astype("category"),
        str(path),
    )
    return cells


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=existing_folder, help="with the .h5ad files")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="only these")
    parser.add_argument("--seeds", type=int, default=3, help="separation's figures are their mean")
    parser.add_argument("--spapros", metavar="PYTHON", help="an interpreter that has Spapros")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    sets = {name: load(arguments.folder, name) for name in SETS}
    ours = partial(separation, seeds=arguments.seeds)
    variable: dict[str, Route] = {"`seurat_v3`": seurat_v3, "Pearson residuals": pearson_residuals}
    if "panel" in arguments.tables:
        routes = variable | {
            "Leiden, then markers": markers_in_turn,
            "BSFS": bsfs,
            "separation": ours,
            "with labels: markers": partial(markers_in_turn, groups="label"),
            "with labels: separation": partial(separation, y="label"),
        }
        if arguments.spapros:
            routes["with labels: Spapros"] = partial(spapros, arguments.spapros)
        print_table("accuracy / macro F1", sets, routes, PANEL, on_genes)
    if "many" in arguments.tables:
        routes = variable | {"separation": separation}
        print_table("the same on 30 components", sets, routes, MANY_GENES, on_components, repeats=3)
    if "batch" in arguments.tables:
        routes = {
            "`seurat_v3`": seurat_v3,
            "separation": ours,
            "with batch: `seurat_v3`": partial(seurat_v3, batch="batch"),
            "with batch: separation": partial(ours, batch="batch"),
        }
        mixtures = {"mixology": load(arguments.folder, "mixology")}
        print_table("ARI with the labels / the protocol", mixtures, routes, PANEL, agreement)


if __name__ == "__main__":
    main()
