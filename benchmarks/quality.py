"""The quality of the selected columns on public data, beside baselines and targets."""

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.feature_selection import VarianceThreshold
from threadpoolctl import threadpool_limits

from benchmarks.data import add_fashion_argument, existing_folder, load_fashion, load_mat
from benchmarks.peers import skfeature_laplacian, skfeature_mcfs
from benchmarks.scoring import score_dense, score_text
from benchmarks.tables import print_header, print_row
from dfs.cli.values import make_selector
from dfs.errors import InputError, SelectionWarning
from dfs.types import Array, Block

Method: TypeAlias = Callable[[Block, int, int], Array]
"""From (X, count, n_clusters) to column indices, or to several rows of them to average over."""

RANDOM_DRAWS = 10

Sets: TypeAlias = dict[str, tuple[Block, Array]]
Scorer: TypeAlias = Callable[[Block, Array], tuple[float, ...]]

DENSE_SETS = ("COIL20", "ORL", "Yale", "Isolet", "lymphoma", "Fashion")
TEXT_SETS = ("BASEHOCK", "PCMAC")
DENSE_PICKS, TEXT_PICKS = 50, 100
FASHION_ROWS = 3_000

# The floor and the goal of the mean NMI and accuracy, under default settings.
DENSE_TARGETS = {
    "markov, cover": ((62.5, 83.0), (66.0, 87.0)),
    "laplacian, cover": ((62.5, 83.0), (66.0, 87.0)),
    "bsfs, cover": ((68.0, 84.5), (71.5, 88.0)),
}
TEXT_FLOOR = 88.0


def all_columns(X: Block, count: int, n_clusters: int) -> Array:
    return np.arange(X.shape[1])


def random_columns(X: Block, count: int, n_clusters: int) -> Array:
    random = np.random.default_rng(0)
    return np.array([random.choice(X.shape[1], count, replace=False) for _ in range(RANDOM_DRAWS)])


def highest_variance(X: Block, count: int, n_clusters: int) -> Array:
    return np.argsort(-VarianceThreshold().fit(X).variances_, kind="stable")[:count]


def selected_by(method: str, X: Block, count: int, n_clusters: int, **options: Any) -> Array:
    parameters = {"n_features_to_select": count, "n_clusters": n_clusters, **options}
    return make_selector(method, **parameters).fit(X).selected_


BASELINES: dict[str, Method] = {
    "all columns": all_columns,
    "random": random_columns,
    "variance": highest_variance,
}
SCIKIT_FEATURE: dict[str, Method] = {
    "scikit-feature Laplacian": skfeature_laplacian,
    "scikit-feature MCFS": skfeature_mcfs,
}
SELECTORS: dict[str, Method] = {
    **{method: partial(selected_by, method) for method in ("spec", "mcfs", "udfs", "ndfs")},
    "separation": partial(selected_by, "separation"),
    **{
        f"{method}, {selection}": partial(selected_by, method, selection=selection)
        for method in ("markov", "laplacian", "bsfs")
        for selection in ("top", "plain_cover", "cover")
    },
}


def measure(method: Method, sets: Sets, count: int, scorer: Scorer) -> Array:
    """A row of figures for each set."""
    figures = []
    for X, labels in sets.values():
        try:
            draws = np.atleast_2d(method(X, count, len(np.unique(labels))))
        except InputError:  # UDFS refuses the widest set
            figures.append(np.full(1, np.nan))
            continue
        with threadpool_limits(1):  # on data this small, threads cost more than they give
            figures.append(np.mean([scorer(X[:, columns], labels) for columns in draws], axis=0))
    return np.array(np.broadcast_arrays(*figures))


def print_dense_table(methods: dict[str, Method], sets: Sets) -> None:
    title = f"{DENSE_PICKS} columns: NMI / accuracy, in percent"
    print_header(title, ("", *sets, "mean", "floor", "goal"))
    for name, method in methods.items():
        figures = measure(method, sets, DENSE_PICKS, score_dense)
        mean, verdicts = figures.mean(axis=0), ["", ""]
        if name in DENSE_TARGETS and len(sets) == len(DENSE_SETS):
            verdicts = [_verdict(_cell(bound), mean >= bound) for bound in DENSE_TARGETS[name]]
        print_row(name, *map(_cell, figures), _cell(mean), *verdicts)


def print_text_table(methods: dict[str, Method], sets: Sets) -> None:
    title = f"{TEXT_PICKS} columns of sparse TF-IDF: accuracy, in percent"
    print_header(title, ("", *sets, "mean", "floor", "goal"))
    variance = measure(BASELINES["variance"], sets, TEXT_PICKS, score_text)
    for name, method in methods.items():
        figures = measure(method, sets, TEXT_PICKS, score_text)
        mean, verdicts = figures.mean(axis=0), ["", ""]
        if name in DENSE_TARGETS and len(sets) == len(TEXT_SETS):
            verdicts = [
                _verdict(_cell([TEXT_FLOOR]), mean >= TEXT_FLOOR),
                _verdict("above variance on both", figures > variance),
            ]
        print_row(name, *map(_cell, figures), _cell(mean), *verdicts)


def _cell(figures: Iterable[float]) -> str:
    return " / ".join("-" if np.isnan(figure) else f"{figure:.1f}" for figure in figures)


def _verdict(target: str, reached: Array) -> str:
    return f"{target}: {'met' if reached.all() else 'missed'}"


def _load(name: str, arguments: Namespace) -> tuple[Block, Array]:
    if name == "Fashion":
        X, labels = load_fashion(arguments.fashion, FASHION_ROWS)
        return X.astype(np.float64), labels
    X, labels = load_mat(arguments.folder, name)
    return TfidfTransformer().fit_transform(X) if name in TEXT_SETS else X, labels


def _parse_arguments() -> Namespace:
    parser, names = ArgumentParser(description=__doc__), DENSE_SETS + TEXT_SETS
    parser.add_argument("folder", type=existing_folder, help="with scikit-feature's .mat files")
    add_fashion_argument(parser)
    parser.add_argument("--sets", nargs="+", choices=names, default=names, help="only these")
    parser.add_argument("--without", nargs="+", choices=SELECTORS, default=(), metavar="ROW")
    parser.add_argument("--no-baselines", action="store_true", help="they take most of the time")
    parser.add_argument("--scikit-feature", action="store_true", help="add its selectors")
    return parser.parse_args()


def main() -> None:
    arguments = _parse_arguments()
    warnings.filterwarnings("ignore", "The least populated class")  # lymphoma has classes of two
    warnings.simplefilter("ignore", SelectionWarning)  # and far fewer rows than columns
    selectors = {name: row for name, row in SELECTORS.items() if name not in arguments.without}
    baselines = {} if arguments.no_baselines else BASELINES
    peers = SCIKIT_FEATURE if arguments.scikit_feature else {}
    dense, text = (
        {name: _load(name, arguments) for name in names if name in arguments.sets}
        for names in (DENSE_SETS, TEXT_SETS)
    )
    if dense:
        print_dense_table(baselines | peers | selectors, dense)
    if text:
        print_text_table(baselines | selectors, text)


if __name__ == "__main__":
    main()
