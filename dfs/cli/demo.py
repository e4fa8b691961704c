"""Find the telling pixels of handwritten digits among decoys, on a local cluster."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from dfs.cli.methods import make_selector
from dfs.cli.terminal import print_table, tell

if TYPE_CHECKING:
    from dfs.types import Array

SHOWN = ("bsfs", "markov", "laplacian")
SIDE = 8
PIXELS = SIDE * SIDE
DECOYS_A_PIXEL = 7
PICKS = 16
RANDOM_DRAWS = 5
# Pixels share a unit, so they are only centred. Z-scores would blow up the rarely inked ones.
PARAMETERS = {"n_features_to_select": PICKS, "n_clusters": 10, "scale": "center"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "It downloads nothing, and leaves nothing behind."


def run(arguments: Namespace) -> None:
    X, digits, origins = _digits_among_decoys()
    print(
        f"{len(X):,} handwritten digits of {SIDE} x {SIDE} pixels, hidden among "
        f"{X.shape[1] - PIXELS} decoy columns. A decoy is a\npixel with its rows shuffled: the "
        f"same values, and no meaning. Each method picks {PICKS}\nof the {X.shape[1]} columns, "
        "and never sees which digit a row shows.\n",
        flush=True,
    )
    picks = _select_on_cluster(X)
    _print_grids({method: origins[columns] for method, columns in picks.items()})
    _print_comparison(X, digits, origins, picks)


def _digits_among_decoys() -> tuple[Array, Array, Array]:
    """The matrix, its rows' digits, and each column's pixel: `PIXELS` or more for a decoy."""
    import numpy as np
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    random = np.random.default_rng(0)
    decoys = random.permuted(np.tile(images, DECOYS_A_PIXEL), axis=0)
    origins = random.permutation(PIXELS + decoys.shape[1])
    return np.hstack([images, decoys])[:, origins].astype(np.float32), digits, origins


def _select_on_cluster(X: Array) -> dict[str, Array]:
    import zarr

    from dfs.cli.cluster import local_cluster

    picks = {}
    tell("Starting two workers. The first run also compiles the kernels, which takes a while.")
    with TemporaryDirectory(prefix="dfs-demo-") as folder, local_cluster(workers=2):
        store = Path(folder, "digits.zarr")
        zarr.create_array(store, data=X, chunks=(256, X.shape[1]))
        for method in SHOWN:
            selector = make_selector(method, **PARAMETERS).fit(store)
            tell(f"{method} took {sum(selector.result_.stage_seconds.values()):.1f} s")
            picks[method] = selector.selected_
    tell("")
    return picks


def _print_grids(pixels: dict[str, Array]) -> None:
    """Side by side, so that one sees the picks spread over the strokes and avoid the margins."""
    print("The pixels picked (#):\n")
    rows = [
        [
            " ".join("#" if start + x in picked else "." for x in range(SIDE)) + "  "
            for picked in pixels.values()
        ]
        for start in range(0, PIXELS, SIDE)
    ]
    print_table(list(pixels), rows, align="<" * len(pixels))


def _print_comparison(X: Array, digits: Array, origins: Array, picks: dict[str, Array]) -> None:
    import numpy as np

    random, width = np.random.default_rng(0), X.shape[1]
    draws = {method: [columns] for method, columns in picks.items()} | {
        "highest variance": [np.argsort(-X.var(axis=0, dtype=float).round(6))[:PICKS]],
        "random": [random.choice(width, PICKS, replace=False) for _ in range(RANDOM_DRAWS)],
        "all columns": [np.arange(width)],
    }
    rows = []
    for name, selections in draws.items():
        decoys = np.mean([(origins[columns] >= PIXELS).sum() for columns in selections])
        nmi, accuracy = np.mean([_score(X[:, columns], digits) for columns in selections], axis=0)
        rows.append((name, len(selections[0]), f"{decoys:.0f}", f"{nmi:.0%}", f"{accuracy:.0%}"))
    print()
    print_table(("", "columns", "decoys", "NMI", "accuracy"), rows, align="<>>>>")
    print(
        "\nNMI: how well k-means on those columns finds the ten digits.\n"
        "Accuracy: of a 5-nearest-neighbour classifier on them, cross-validated.\n"
        "A decoy has its pixel's variance, so only the links between columns give it away."
    )


def _score(columns: Array, digits: Array) -> tuple[float, float]:
    from sklearn.cluster import KMeans
    from sklearn.metrics import normalized_mutual_info_score
    from sklearn.model_selection import cross_val_score
    from sklearn.neighbors import KNeighborsClassifier

    clusters = KMeans(10, n_init=5, random_state=0).fit_predict(columns)
    accuracy = cross_val_score(KNeighborsClassifier(5), columns, digits).mean()
    return normalized_mutual_info_score(digits, clusters), accuracy
