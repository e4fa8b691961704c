"""Record what release 1 (commit 5babc97) stored, picked and offered, in tests/fixtures/release-1.

Run once, by a Python in which that release is installed: `python tests/release/freeze.py`.
The fixtures stand for what users have, so they are never written again by later code.
"""

import inspect
import json
import pickle
import warnings
from pathlib import Path

import dask
import numpy as np
import pandas as pd
from scipy import sparse

import dfs
from dfs.cli.program import build_parser

RELEASE = Path(__file__).parents[1] / "fixtures" / "release-1"

BSFS, MARKOV, LAPLACIAN = "BalancedSpectralSelector", "MarkovSelector", "LaplacianSelector"
K = {"n_clusters": 3}
KINDS = {
    BSFS: K,
    MARKOV: {},
    LAPLACIAN: {},
    "SPECSelector": K,
    "MCFSSelector": K,
    "UDFSSelector": K,
    "NDFSSelector": K,
    "VarianceSelector": {},
    "FisherSelector": {},
    "ChiSquaredSelector": {},
    "RandomSelector": {},
}
CHOSEN = {"keep": [12], "exclude": [0, 9]}
NAMED = {"keep": ["gene 12"], "exclude": ["gene 0", "gene 9"]}
HALVES = [list(range(0, 16, 2)), list(range(1, 16, 2))]
IN_BLOCKS = {"dfs.gather-limit": 0, "dfs.block-size": "8KiB"}


def case(kind, data="dense", settings=None, **options):
    options = {"n_features_to_select": 4, **KINDS[kind], **options}
    return {"selector": kind, "data": data, "options": options, "settings": settings or {}}


WORK_DIRS = {
    "bsfs": case(BSFS),
    "bsfs-filled": case(BSFS, "missing", nan_policy="mean", **CHOSEN),
    "bsfs-sparse": case(BSFS, "sparse"),
    "markov": case(MARKOV),
}
PICKLES = {
    **{kind: case(kind) for kind in KINDS},
    "named": case(BSFS, "named", **NAMED),
    "given-graph": case(LAPLACIAN, graph="rows"),
    "given-domain-graph": case(MARKOV, "named", domain_graph="columns"),
    "modalities": case(MARKOV, modalities=HALVES),
    "graph-in-blocks": case(BSFS, settings=IN_BLOCKS),
    "reordered-graph-in-blocks": case(LAPLACIAN, settings=IN_BLOCKS, neighbors="approximate"),
    "column-graph-in-blocks": case(MARKOV, settings=IN_BLOCKS),
}
PICKS = [
    *(case(kind, data) for kind in KINDS for data in ("dense", "sparse")),
    *(case(kind, "named", **NAMED) for kind in KINDS),
    *(case(kind, "missing", nan_policy="mean") for kind in (BSFS, MARKOV, "VarianceSelector")),
    *(case(BSFS, selection=rule) for rule in ("plain_cover", "top", "threshold")),
    *(case(LAPLACIAN, scale=scale) for scale in ("center", "l2", "whiten")),
    *(case(kind, settings=IN_BLOCKS) for kind in (BSFS, MARKOV)),
    case(BSFS, subspace=True),
    case(BSFS, n_clusters="auto", init="laplacian"),
    case(BSFS, graph_updates=1),
    case(BSFS, "sparse", scale="zscore"),
    case(LAPLACIAN, max_samples=80, random_state=3),
    case(LAPLACIAN, metric="cosine", n_neighbors=8, bandwidth="median"),
    case(LAPLACIAN, graph="rows"),
    case(MARKOV, prior="f_stat", damping=0.6),
    case(MARKOV, similarity="gaussian", selection="top"),
    case(MARKOV, domain_graph="columns"),
    case(MARKOV, modalities=HALVES),
    case("SPECSelector", criterion="phi3"),
    case("VarianceSelector", n_features_to_select=0.5, selection="cover"),
]


def make_inputs():
    """Three groups that differ in the first eight columns, with no outlier and no repeated row."""
    rng = np.random.default_rng(1)
    labels = rng.permutation(np.arange(120) % 3)
    values = rng.normal(size=(120, 16))
    values[:, :8] += rng.normal(scale=1.5, size=(3, 8))[labels]
    values *= rng.uniform(0.7, 1.4, 16)
    return {"values": values, "labels": labels, "missing": rng.random(values.shape) < 0.02}


def data_of(case, jitter=1):
    """X, which is non-negative for the chi-squared test's sake, and y."""
    with np.load(RELEASE / "inputs.npz") as inputs:
        values, labels, missing = inputs["values"] * jitter, inputs["labels"], inputs["missing"]
    dense = values + 10
    forms = {
        "dense": dense,
        "sparse": sparse.csr_array(np.maximum(values, 0)),
        "named": pd.DataFrame(dense).add_prefix("gene "),
        "missing": np.where(missing, np.nan, dense),
    }
    return forms[case["data"]], labels


def fit(case, jitter=1):
    X, y = data_of(case, jitter)
    options = dict(case["options"])
    with dask.config.set(case["settings"]):
        if "graph" in options:
            options["graph"] = dfs.sample_graph(X, 6)
        if "domain_graph" in options:
            options["domain_graph"] = dfs.spatial_graph((4, 4))
        return getattr(dfs, case["selector"])(**options).fit(X, y)


def recorded(case, selector):
    """The case with its answer, which must survive errors far larger than those of rounding."""
    jitter = np.random.default_rng(0).normal(1, 1e-5, (120, 16))
    assert np.array_equal(fit(case, jitter).selected_, selector.selected_), case
    scores = [float(f"{score:.7g}") for score in selector.scores_]
    return {**case, "selected": selector.selected_.tolist(), "scores": scores}


def freeze_work_dir(name, case):
    with dask.config.set({"dfs.work-dir": RELEASE / "work" / name}):
        first, again = fit(case), fit(case)
    for attempt in list((RELEASE / "work" / name).glob("*/*")):  # named for this host and process
        attempt.rename(attempt.with_name(f"{'0' * 12}-1-{attempt.name.split('-')[-1]}"))
    return recorded(case, first) | {"stages": again.result_.diagnostics["resumed"]}


def freeze_pickle(name, case):
    selector = fit(case)
    (RELEASE / "pickles" / f"{name}.pickle").write_bytes(pickle.dumps(selector))
    graph = selector.graph_
    weights = graph and {"nnz": graph.nnz, "sum": float(graph.to_scipy().sum())}
    fitted = sorted(name for name in vars(pickle.loads(pickle.dumps(selector))) if name[-1] == "_")
    return recorded(case, selector) | {"graph": weights, "attributes": fitted}


def offered_names():
    """Each public name and member, with its arguments if it can be called."""
    graph = dfs.Graph.from_scipy([[0, 1], [1, 0]])
    items = {
        f"{package.__name__}.{name}": getattr(package, name)
        for package in (dfs, dfs.evaluation, dfs.plot)
        for name in package.__all__
    }
    items["GraphOperator"] = type(graph.transition())
    items["Neighbors"] = type(dfs.nearest_neighbors(np.arange(6.0).reshape(3, 2), 1))
    offered = {}
    for name, item in items.items():
        # Functions make the other classes' objects, so their constructors are private.
        is_called = inspect.isfunction(item) or name.endswith("Selector")
        offered[name] = arguments_of(item) if is_called else None
        if inspect.isclass(item):
            offered |= {f"{name}.{member}": found for member, found in members_of(item)}
    return offered


def members_of(kind):
    """Not those of the libraries' classes, which differ from release to release."""
    for owner in kind.__mro__:
        if owner.__module__.startswith("dfs."):
            fields = (*getattr(owner, "__dataclass_fields__", ()), *getattr(owner, "_fields", ()))
            for name in (*vars(owner), *fields):
                member = getattr(kind, name, None)
                is_constant = member is None and name not in fields
                if not name.startswith("_") and not is_constant:
                    yield name, arguments_of(member) if inspect.isroutine(member) else None


def arguments_of(function):
    found = {"positional": [], "keyword": []}
    for it in inspect.signature(function).parameters.values():
        name = {it.VAR_POSITIONAL: "*", it.VAR_KEYWORD: "**"}.get(it.kind, it.name)
        text = name if it.default is it.empty else f"{name}={it.default!r}"
        found["keyword" if it.kind >= it.KEYWORD_ONLY else "positional"].append(text)
    return found


def offered_flags():
    """Each command's operands and flags, with how many values each takes, and which."""
    program = build_parser()
    (commands,) = (action.choices for action in program._actions if action.dest == "command")
    offered = {}
    for parser in (program, *commands.values()):
        operands = [action for action in parser._actions if not action.option_strings]
        for action in parser._actions:
            for flag in action.option_strings or [f"operand {operands.index(action) + 1}"]:
                offered[f"{parser.prog.split()[-1]} {flag}"] = {
                    "values": 1 if action.nargs is None else action.nargs,
                    "required": action.required,
                    "choices": list(action.choices or ()),
                }
    return offered


def read(name):
    return json.loads((RELEASE / f"{name}.json").read_text("utf-8"))


def write(name, entries):
    """One entry on each line."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    (RELEASE / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def title(case):
    usual = {"n_features_to_select": 4, **K}
    options = [
        f"{name}={value}" if isinstance(value, str | float) else name
        for name, value in case["options"].items()
        if usual.get(name) != value
    ]
    blocks = ["in-blocks"] if case["settings"] else []
    return "-".join([case["selector"].removesuffix("Selector"), case["data"], *options, *blocks])


if __name__ == "__main__":
    warnings.simplefilter("ignore", dfs.SelectionWarning)
    (RELEASE / "pickles").mkdir(parents=True)
    np.savez_compressed(RELEASE / "inputs.npz", **make_inputs())
    write("pickles", {name: freeze_pickle(name, case) for name, case in PICKLES.items()})
    write("work", {name: freeze_work_dir(name, case) for name, case in WORK_DIRS.items()})
    write("picks", {title(case): recorded(case, fit(case)) for case in PICKS})
    write("names", offered_names())
    write("flags", offered_flags())
