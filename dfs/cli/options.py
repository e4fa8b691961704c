"""The parameters of the selectors and of `open_dataset` as flags. Those check the values."""

from argparse import ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple


class Flag(NamedTuple):
    usage: str
    """As the help shows it, with the parameter's own flag last. Without a value, it is a switch."""
    help: str
    parse: Callable[[str], Any] = str
    action: Any = None

    @property
    def spellings(self) -> list[str]:
        return [word for word in self.usage.split() if word.startswith("-")]

    @property
    def name(self) -> str:
        return self.spellings[-1].lstrip("-").replace("-", "_")

    def add_to(self, group: Any, **settings: Any) -> None:
        settings |= {"dest": self.name, "help": self.help, "action": self.action}
        if (value := self.usage.split()[-1]).startswith("-"):
            settings["action"] = self.action or "store_true"
        else:
            settings |= {"metavar": value, "type": self.parse}
        group.add_argument(*self.spellings, **settings)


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


def character(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)


def _repeated(usage: str, help: str) -> Flag:
    return Flag(usage, f"{help}; repeat it for several", action="append")


INPUT = (
    Flag("--format NAME", "the format, if the file's name does not tell"),
    Flag("--key NAME", "which array to take; for AnnData: X, raw or a layer"),
    Flag("--names NAME", "the column of var that names the features"),
    Flag("--sample-dim DIM", "the samples' dimension: 1 if features come first", number_or_word),
    _repeated("--labels NAME", "the column to predict; any further ones are only set aside"),
    _repeated("--as-features NAME", "a column that would be set aside, such as a list or an id"),
    Flag("--missing-chunks HOW", "warn, raise or fill (default: warn)"),
    Flag(
        "--join HOW",
        "for several AnnData or 10x inputs: inner keeps the features that all have, and outer "
        "fills the others with zeros (default: inner)",
    ),
)
TEXT = (
    Flag("--separator C", "a character, tab or space", character),
    Flag("--decimal C", "the decimal mark"),
    Flag("--thousands C", "the mark between thousands", character),
    Flag("--encoding NAME", "such as cp1252 or utf-16 (default: utf-8)"),
    Flag("--skip-rows N", "the lines above the header", int),
    Flag("--comment TEXT", "skip the lines that start with this"),
    Flag("--header", "whether the first row holds names", action=BooleanOptionalAction),
    _repeated("--missing-values TEXT", "a cell that means a missing value"),
)

SELECTION = (
    Flag(
        "-k --n-features-to-select M",
        "a count or a fraction: by default 0.3, or 50 for a method without --selection",
        number_or_word,
    ),
    Flag(
        "--clusters --n-clusters K",
        "how many groups; unless given, auto for bsfs and separation, and else 10",
        number_or_word,
    ),
    Flag(
        "--selection RULE",
        "cover, plain_cover, top or threshold; bsfs, markov and laplacian use cover, others top",
    ),
    Flag("--max-redundancy R", "the limit of --selection threshold (default: 0.5)", float),
    Flag("--scale HOW", "auto, zscore, center, none, l2, whiten or rank (default: auto)"),
    Flag("--normalize HOW", "counts (rows to 10,000, then log1p), none, or auto: for raw AnnData"),
    Flag("--max-batch-variance SHARE", "the most that --batch may explain (default: 0.1)", float),
    _repeated("--keep COLUMNS", "columns that must be picked: names, patterns, numbers or @FILE"),
    _repeated("--exclude COLUMNS", "columns to leave out, separated by commas, or @FILE"),
    Flag("--column-groups FILE", "CSV lines of a group and a column: picked whole"),
    Flag("--costs FILE", "CSV lines of a column or group, and its cost"),
    Flag("--budget B", "the most to spend on --costs; any -k holds as well", float),
    Flag("--grouping HOW", "how separation finds groups: auto, graph or kmeans (default: auto)"),
    Flag("--min-expression COUNT", "the least mean raw count, in a gene's highest group", float),
    Flag("--max-expression COUNT", "the most mean raw count, in a gene's highest group", float),
    Flag("--min-r2 R", "for reconstruction: pick until every column has this R²", float),
    Flag("--noise SD", "for reconstruction: the noise of a reading, in its own unit", float),
    Flag("--max-samples N", "fit on a seeded sample of this many rows", int),
    Flag("--nan-policy HOW", "raise, fill with the mean, or drop_empty (default: raise)"),
    Flag("--seed --random-state SEED", "(default: 0)", int),
    Flag("--missing-label VALUE", "in --labels, means that a row has none", number_or_word),
)
GRAPH = (
    Flag("--graph FOLDER", "a saved dfs.Graph to use, in place of building one"),
    Flag("--n-neighbors N", "neighbours of each node (default: auto)", number_or_word),
)
SAMPLE_GRAPH = (
    Flag("--radius R", "join all rows within this distance", float),
    Flag("--metric NAME", "euclidean or cosine (default: euclidean)"),
    Flag("--neighbors SEARCH", "auto, exact, approximate or landmarks (default: auto)"),
    Flag("--bandwidth B", "local, median, binary or a number (default: local)", number_or_word),
    Flag("--bandwidth-scale S", "multiplies the bandwidth (default: 1.0)", float),
)
SPECTRAL = (
    Flag("--alpha A", "the weight of smoothness (bsfs) or of the regression (ndfs)", float),
    Flag("--beta B", "the sparsity penalty (bsfs, ndfs)", float),
    Flag("--gamma G", "weighs clusters (bsfs), sparsity (udfs) or orthogonality (ndfs)", float),
    Flag("--balance B", "the weight of equal cluster sizes (default: 5.0)", float),
    Flag("--ridge E", "the ridge penalty (bsfs, udfs)", float),
    Flag("--subspace WHEN", "true spares a pass a round; or false or auto (default: auto)", switch),
    Flag("--init START", "how W starts: embedding, laplacian or random (default: embedding)"),
    Flag("--graph-updates N", "the times to rebuild the graph from ZW (default: 0)", int),
    Flag("--criterion NAME", "for spec: phi1, phi2 or phi3 (default: phi2)"),
    Flag("--max-neighborhoods N", "for udfs: how many neighbourhoods to sample", int),
)
MARKOV = (
    Flag(
        "--similarity NAME",
        "pearson (the default), cosine, euclidean, manhattan, gaussian, jaccard or mutual_info",
    ),
    Flag("--threshold T", "keep all edges above this similarity", float),
    Flag("--quantile Q", "keep all edges above this quantile of the similarities", float),
    Flag("--damping D", "the chance of following an edge (default: 0.85)", float),
    Flag("--prior PRIOR", "f_stat, mutual_info or correlation with --labels; or a file of weights"),
    Flag("--components RULE", "teleport, or score only the largest (default: teleport)"),
    Flag("--domain-graph FILE", "a saved dfs.Graph, or CSV or TSV of two names and any weight"),
    Flag("--domain-weight W", "the chance of following --domain-graph (default: 0.5)", float),
    _repeated("--modality --modalities COLUMNS", "names, numbers or START:STOP, with commas"),
    Flag("--coupling C", "the chance of crossing to another modality (default: 0.2)", float),
    Flag("--feedback MODEL", "learn the prior from --labels: forest, logistic or ridge"),
    Flag("--feedback-weight W", "the model's share of the prior (default: 0.5)", float),
    Flag("--feedback-rounds N", "the most times that the model is fitted (default: 10)", int),
)
ITERATION = (
    Flag("--tol T", "stop at a change this small", float),
    Flag("--max-iter N", "stop, with a warning, after this many rounds", int),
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
