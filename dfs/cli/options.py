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
        "a count or a fraction: by default 0.3, or 50 for a method without --selection",
        aliases=("-k",),
    ),
    Option(
        "n_clusters",
        number_or_word,
        "K",
        "how many groups; unless given, auto for bsfs and separation, and else 10",
        aliases=("--clusters",),
    ),
    Option(
        "selection",
        str,
        "RULE",
        "cover, plain_cover, top or threshold; bsfs, markov and laplacian use cover, others top",
    ),
    Option("max_redundancy", float, "R", "the limit of --selection threshold (default: 0.5)"),
    Option("scale", str, "HOW", "auto, zscore, center, none, l2, whiten or rank (default: auto)"),
    Option(
        "normalize",
        str,
        "HOW",
        "counts: rows to 10,000 in all, then log1p; auto (default): so for raw AnnData; none",
    ),
    Option(
        "max_batch_variance",
        float,
        "SHARE",
        "skip columns of which --batch explains more than this (default: 0.1)",
    ),
    Option(
        "keep",
        str,
        "COLUMNS",
        "columns that must be picked: names, patterns, numbers or @FILE",
        repeats=True,
    ),
    Option(
        "exclude",
        str,
        "COLUMNS",
        "columns to leave out, separated by commas, or @FILE",
        repeats=True,
    ),
    Option("column_groups", str, "FILE", "CSV lines of a group and a column: picked whole"),
    Option("costs", str, "FILE", "CSV lines of a column or group, and its cost"),
    Option("budget", float, "B", "the most to spend on --costs; any -k holds as well"),
    Option(
        "grouping", str, "HOW", "how separation finds groups: auto, graph or kmeans (default: auto)"
    ),
    Option("min_expression", float, "COUNT", "the least mean raw count, in a gene's highest group"),
    Option("max_expression", float, "COUNT", "the most mean raw count, in a gene's highest group"),
    Option("min_r2", float, "R", "for reconstruction: pick until every column has this R²"),
    Option("noise", float, "SD", "for reconstruction: the noise of a reading, in its own unit"),
    Option("max_samples", int, "N", "fit on a seeded sample of this many rows"),
    Option("nan_policy", str, "HOW", "raise, fill with the mean, or drop_empty (default: raise)"),
    Option("random_state", int, "SEED", "(default: 0)", aliases=("--seed",)),
    Option("missing_label", number_or_word, "VALUE", "in --labels, means that a row has none"),
)
GRAPH = (
    Option("graph", str, "FOLDER", "a saved dfs.Graph to use, in place of building one"),
    Option("n_neighbors", number_or_word, "N", "neighbours of each node (default: auto)"),
)
SAMPLE_GRAPH = (
    Option("radius", float, "R", "join all rows within this distance"),
    Option("metric", str, "NAME", "euclidean or cosine (default: euclidean)"),
    Option("neighbors", str, "SEARCH", "auto, exact, approximate or landmarks (default: auto)"),
    Option("bandwidth", number_or_word, "B", "local, median, binary or a number (default: local)"),
    Option("bandwidth_scale", float, "S", "multiplies the bandwidth (default: 1.0)"),
)
SPECTRAL = (
    Option("alpha", float, "A", "the weight of smoothness (bsfs) or of the regression (ndfs)"),
    Option("beta", float, "B", "the sparsity penalty (bsfs, ndfs)"),
    Option(
        "gamma",
        float,
        "G",
        "the weight of clusters (bsfs), sparsity (udfs) or orthogonality (ndfs)",
    ),
    Option("balance", float, "B", "the weight of equal cluster sizes (default: 5.0)"),
    Option("ridge", float, "E", "the ridge penalty (bsfs, udfs)"),
    Option(
        "subspace",
        switch,
        "WHEN",
        "true spares a pass in each round; or false, or auto (default: auto)",
    ),
    Option(
        "init", str, "START", "how W starts: embedding, laplacian or random (default: embedding)"
    ),
    Option("graph_updates", int, "N", "the times to rebuild the graph from ZW (default: 0)"),
    Option("criterion", str, "NAME", "for spec: phi1, phi2 or phi3 (default: phi2)"),
    Option("max_neighborhoods", int, "N", "for udfs: how many neighbourhoods to sample"),
)
MARKOV = (
    Option(
        "similarity",
        str,
        "NAME",
        "pearson, cosine, euclidean, manhattan, gaussian, jaccard or mutual_info "
        "(default: pearson)",
    ),
    Option("threshold", float, "T", "keep all edges above this similarity"),
    Option("quantile", float, "Q", "keep all edges above this quantile of the similarities"),
    Option("damping", float, "D", "the chance of following an edge (default: 0.85)"),
    Option(
        "prior",
        str,
        "PRIOR",
        "f_stat, mutual_info or correlation, against --labels; or a file with a weight a line",
    ),
    Option("components", str, "RULE", "teleport, or score only the largest (default: teleport)"),
    Option(
        "domain_graph",
        str,
        "FILE",
        "a saved dfs.Graph, or CSV or TSV lines of two column names and perhaps a weight",
    ),
    Option("domain_weight", float, "W", "the chance of following --domain-graph (default: 0.5)"),
    Option(
        "modalities",
        str,
        "COLUMNS",
        "one modality: names, numbers or START:STOP, separated by commas; repeat it for each",
        aliases=("--modality",),
        repeats=True,
    ),
    Option("coupling", float, "C", "the chance of crossing to another modality (default: 0.2)"),
    Option("feedback", str, "MODEL", "learn the prior from --labels: forest, logistic or ridge"),
    Option("feedback_weight", float, "W", "the model's share of the prior (default: 0.5)"),
    Option("feedback_rounds", int, "N", "the most times that the model is fitted (default: 10)"),
)
ITERATION = (
    Option("tol", float, "T", "stop at a change this small"),
    Option("max_iter", int, "N", "stop, with a warning, after this many rounds"),
)

GROUPS = {
    "selection": SELECTION,
    "graph": GRAPH,
    "graph between rows (bsfs, laplacian, spec, mcfs, udfs, ndfs)": SAMPLE_GRAPH,
    "bsfs, spec, udfs and ndfs": SPECTRAL,
    "markov": MARKOV,
    "iteration (bsfs, markov, udfs, ndfs)": ITERATION,
}
OPTIONS = {option.name: option for options in GROUPS.values() for option in options}
