"""The selectors' parameters as flags. Selectors check the values, and supply the defaults."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any


def number_or_word(text: str) -> int | float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def switch(text: str) -> bool | str:
    values: dict[str, bool | str] = {"auto": "auto", "true": True, "false": False}
    if text.lower() not in values:
        raise ArgumentTypeError(f"must be auto, true or false; got {text!r}")
    return values[text.lower()]


@dataclass(frozen=True)
class Option:
    """A parameter. Its flag is its name with hyphens, after any `aliases`."""

    name: str
    parse: Callable[[str], Any]
    metavar: str
    help: str
    aliases: tuple[str, ...] = ()
    repeats: bool = False

    @property
    def flags(self) -> tuple[str, ...]:
        return (*self.aliases, f"--{self.name.replace('_', '-')}")


SELECTION = (
    Option(
        "n_features_to_select",
        number_or_word,
        "M",
        "how many columns: a count, or a fraction of them (default: 0.3)",
        aliases=("-k",),
    ),
    Option(
        "n_clusters",
        number_or_word,
        "K",
        "the groups that you expect; methods without clusters ignore it (default: 10)",
        aliases=("--clusters",),
    ),
    Option("selection", str, "RULE", "cover, top or threshold (default: cover)"),
    Option("max_redundancy", float, "R", "the limit of --selection threshold (default: 0.5)"),
    Option("scale", str, "HOW", "auto, zscore, center, none or l2 (default: auto)"),
    Option("keep", str, "COLUMNS", "must be selected: names or numbers, with commas", repeats=True),
    Option("exclude", str, "COLUMNS", "take no part: names or numbers, with commas", repeats=True),
    Option("max_samples", int, "N", "fit on a seeded sample of this many rows"),
    Option("nan_policy", str, "HOW", "raise, or fill with the column's mean (default: raise)"),
    Option("random_state", int, "SEED", "(default: 0)", aliases=("--seed",)),
)
GRAPH = (
    Option("graph", str, "FOLDER", "a saved dfs.Graph to use, in place of building one"),
    Option("n_neighbors", number_or_word, "N", "edges of each node (default: auto)"),
)
SAMPLE_GRAPH = (
    Option("radius", float, "R", "join all rows within this distance"),
    Option("metric", str, "NAME", "euclidean or cosine (default: euclidean)"),
    Option("neighbors", str, "SEARCH", "auto, exact or approximate (default: auto)"),
    Option("bandwidth", number_or_word, "B", "local, median, binary or a number (default: local)"),
    Option("bandwidth_scale", float, "S", "multiplies the bandwidth (default: 1.0)"),
)
BSFS = (
    Option("alpha", float, "A", "the weight of smoothness over the graph (default: 10.0)"),
    Option("beta", float, "B", "the sparsity penalty, between 0 and 1 (default: 0.3)"),
    Option("gamma", float, "G", "the weight of the clusters (default: 5.0)"),
    Option("balance", float, "B", "the weight of equal cluster sizes (default: 5.0)"),
    Option("ridge", float, "E", "the ridge penalty (default: 0.0001)"),
    Option("subspace", switch, "WHEN", "true, false or auto: no pass a round (default: auto)"),
)
MARKOV = (
    Option("similarity", str, "NAME", "between columns (default: pearson)"),
    Option("threshold", float, "T", "keep all edges above this similarity"),
    Option("quantile", float, "Q", "keep all edges above this quantile of the similarities"),
    Option("damping", float, "D", "the chance of following an edge (default: 0.85)"),
    Option("prior", str, "FILE", "a text file with each column's weight on a line of its own"),
)
ITERATION = (
    Option("tol", float, "T", "stop at a change this small"),
    Option("max_iter", int, "N", "stop, with a warning, after this many rounds"),
)

GROUPS = {
    "selection": SELECTION,
    "graph": GRAPH,
    "graph between rows (bsfs, laplacian)": SAMPLE_GRAPH,
    "bsfs": BSFS,
    "markov": MARKOV,
    "iteration (bsfs, markov)": ITERATION,
}
OPTIONS = {option.name: option for options in GROUPS.values() for option in options}
