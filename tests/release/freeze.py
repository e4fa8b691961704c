"""Write what a release stores, and what it reads back from that, to one zip file.

Run it once: `PYTHONPATH=RELEASE_CHECKOUT:. python tests/release/freeze.py OUT.zip`.
The fixtures stand for what users have, so later code never writes them again.
"""

import json
import pickle
import sys
import tempfile
import warnings
import zipfile
from contextlib import chdir
from pathlib import Path

import dask
import fsspec
import numpy as np

import dfs
from tests.release.common import (
    data_of,
    described,
    exported,
    file_of,
    input_of,
    plain,
    reselected,
    run,
    typed_table,
)

BSFS, MARKOV, LAPLACIAN = "BalancedSpectralSelector", "MarkovSelector", "LaplacianSelector"
K = {"n_clusters": 3}
SELECTORS = {
    **dict.fromkeys([BSFS, "SPECSelector", "MCFSSelector", "UDFSSelector", "NDFSSelector"], K),
    **{kind: {} for kind in (MARKOV, LAPLACIAN, "SeparationSelector", "ReconstructionSelector")},
    **{f"{kind}Selector": {} for kind in ("Variance", "Fisher", "ChiSquared", "Random")},
}
IN_BLOCKS = {"dfs.gather-limit": 0, "dfs.block-size": "8KiB"}


def pickled(kind, data="dense", settings=None, labelled=True, **options):
    options = {"n_features_to_select": 4, **SELECTORS[kind], **options}
    case = {"selector": kind, "data": data, "options": options, "settings": settings or {}}
    return case | {"labelled": labelled}


PICKLES = {
    **{kind: pickled(kind) for kind in SELECTORS},
    "found-groups": pickled("SeparationSelector", labelled=False, n_clusters=3),
    "graph-in-blocks": pickled(BSFS, settings=IN_BLOCKS),
    "landmarks": pickled(LAPLACIAN, neighbors="landmarks"),
    "modalities": pickled(MARKOV, modalities=[list(range(0, 16, 2)), list(range(1, 16, 2))]),
    "given-graph": pickled(LAPLACIAN, graph="rows"),
    "grid": pickled("ReconstructionSelector", "grid", nan_policy="drop_empty"),
    "one-hot": pickled("FisherSelector", "table", keep=["city"]),
}
TABLE = "--labels kind --labels weight --as-features city --as-features v"
RESULTS = {
    "bsfs-cover": ("named", "--method bsfs --clusters 3 -k 4"),
    "top": ("sparse", "--method laplacian --selection top -k 4"),
    "threshold": ("dense", "--method laplacian --selection threshold --max-redundancy 0.3 -k 4"),
    "markov": ("dense", "--method markov -k 4 --keep 12 --exclude 9"),
    "unit-rows": ("constant", "--method markov --scale l2 -k 4"),
    "ranks": ("missing", "--method markov --scale rank --nan-policy mean -k 4"),
    "min-r2": ("named", "--method reconstruction --min-r2 0.3"),
    "separation": ("counts", "--method separation --labels kind --batch donor -k 4"),
    "found-groups": ("dense", "--method separation --clusters 3 --grouping kmeans -k 4"),
    "fisher": ("counts", "--method fisher --labels kind -k 4"),
    "table": ("table", f"--method reconstruction {TABLE} --keep city -k 4"),
    "costs": ("named", "--method markov --column-groups groups.csv --costs costs.csv --budget 5"),
    "grid": ("grid", "--method reconstruction --nan-policy drop_empty -k 4"),
    "repeated-names": ("repeated", "--method reconstruction -k 6"),
}
# The command, the form of its input, and its options.
EXPORTS = {
    "selection": ("select", "named", "--method reconstruction -k 4"),
    "check": ("check results/min-r2", "named", ""),
    "curves": ("evaluate", "table", "--labels kind --method variance -m 2,3,4"),
    "stability": ("evaluate", "named", "--method variance --stability -m 2,4"),
    "sweep": ("evaluate", "named", "--method markov -k 4 --sweep damping --values 0.5,0.8"),
    "inspection": ("inspect", "table", "--labels kind --method variance"),
}


def in_memory(form):
    """Return the URL of an input file, since a result would record a folder of this machine."""
    name = file_of(form)
    fsspec.filesystem("memory").pipe(name, Path(name).read_bytes())
    return f"memory://{name}"


def weights_of(graph):
    return graph and {"nnz": graph.nnz, "sum": float(graph.to_scipy().sum())}


def freeze_pickle(name, case):
    (X, y), options = input_of(case["data"]), dict(case["options"])
    later, y = input_of(case["data"], later=True)[0], y if case["labelled"] else None
    with dask.config.set(case["settings"]):
        if "graph" in options:
            options["graph"] = dfs.sample_graph(X, 6)
        selector = getattr(dfs, case["selector"])(**options).fit(X, y)
    Path(f"pickles/{name}.pickle").write_bytes(stored := pickle.dumps(selector))
    selector = pickle.loads(stored)
    found = {
        "selected": selector.selected_.tolist(),
        "scores": selector.scores_.tolist(),
        "graph": weights_of(selector.graph_),
        "attributes": sorted(it for it in vars(selector) if it[-1] == "_" and it[0] != "_"),
        "result": described(selector.result_),
        "reselected": described(reselected(selector.result_)),
    }
    if hasattr(selector, "partial_fit") and "modalities" not in options:
        found["updated"] = described(selector.partial_fit(later, y).result_)
    return case | found


def freeze_result(name, form, options):
    path, later = f"results/{name}", file_of(form, later=True)
    run("select", in_memory(form), *options.split(), "--out", path)
    result = dfs.load_result(path)
    found = {"data": form, "options": options, "result": described(result)}
    found["reselected"] = described(reselected(result))
    found["check"] = exported("check", path, later)
    if result.method not in ("bsfs", "laplacian"):
        run("update", path, later, "--out", f"updated-{name}")
        found["updated"] = described(dfs.load_result(f"updated-{name}"))
    if result.method == "separation":
        found["confusions"] = plain(result.confusions())
    return found


def freeze_export(command, form, options):
    output = exported(*command.split(), in_memory(form), *options.split())
    return {"command": command, "data": form, "options": options, "output": output}


def freeze_outputs():
    typed = dfs.open_dataset(typed_table(), labels=list(typed_table())[2:])
    dfs.convert(typed, "outputs/typed.zarr")
    dfs.apply(dfs.VarianceSelector(2).fit(typed), typed, "outputs/typed.parquet")
    for suffix in ("zarr", "h5ad"):
        dfs.apply("results/separation", file_of("counts"), f"outputs/cells.{suffix}")
    dfs.apply("results/grid", file_of("grid"), "outputs/grid.zarr")


def freeze_alone():
    """Store a result and graphs that no selector holds."""
    X, _ = data_of("dense")
    Path("alone/result.pickle").write_bytes(pickle.dumps(dfs.load_result("results/table")))
    graphs = {name: dfs.sample_graph(X[:40], 3, neighbors=name) for name in ("exact", "landmarks")}
    for name, graph in graphs.items():
        Path(f"alone/{name}.pickle").write_bytes(pickle.dumps(graph))
        graph.save(f"alone/{name}")
        np.save(f"alone/{name}.npy", graph.to_scipy().toarray())


def freeze(target):
    folders = [Path(name) for name in ("pickles", "results", "outputs", "alone")]
    for folder in folders:
        folder.mkdir()
    Path("groups.csv").write_text("pair,gene 0\npair,gene 11\n")
    Path("costs.csv").write_text("pair,1.5\ngene 2,3\ngene 3,0.5\n")
    recorded = {
        "pickles": {name: freeze_pickle(name, case) for name, case in PICKLES.items()},
        "results": {name: freeze_result(name, *case) for name, case in RESULTS.items()},
        "exports": {name: freeze_export(*case) for name, case in EXPORTS.items()},
    }
    freeze_outputs()
    freeze_alone()
    with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        archive.writestr(
            zipfile.ZipInfo("recorded.json"), json.dumps(recorded), archive.compression
        )
        for path in sorted(it for folder in folders for it in folder.rglob("*") if it.is_file()):
            archive.writestr(zipfile.ZipInfo(str(path)), path.read_bytes(), archive.compression)


if __name__ == "__main__":
    warnings.simplefilter("ignore", dfs.SelectionWarning)
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        freeze(target)
