"""Write results of the current format version, and what is read back from them, to a zip file.

Run it once for a version: `python -m tests.release.freeze_results tests/fixtures/result-vN.zip`.
"""

import json
import shutil
import sys
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path

import anndata
import fsspec
import numpy as np
import pandas as pd

import dfs
from tests.release.common import data_of, exported, plain, reselected, run

RUNS = {
    "recoded.parquet": "--labels kind -k 3",
    "panel.h5ad": "--labels kind --batch donor --names symbol --max-expression 500 -k 4",
    "sensors.npy": "--method reconstruction --noise 0.5 -k 4",
}


def input_of(name, later=False):
    """Return the URL of an input, since a result would record a folder of this machine."""
    file = "later-" * later + name
    if name == "recoded.parquet":
        data_of("table", later)[0].drop(columns=["v", "note"]).to_parquet(file)
    elif name == "panel.h5ad":
        cells = data_of("counts", later)[0]
        cells.var["symbol"] = pd.Index([f"G{gene}" for gene in range(16)], object)
        with anndata.settings.override(allow_write_nullable_strings=True):
            cells.write_h5ad(file)
    else:
        values = data_of("dense", later)[0]
        values[3, 2], values[::40, 15] = 9999, 700 + np.arange(3)
        np.save(file, values)
    fsspec.filesystem("memory").pipe(file, Path(file).read_bytes())
    return f"memory://{file}"


def read_back(name):
    """Return what the saved run in the current folder says, alone and of later rows."""
    result, later = dfs.load_result(f"run-{name}"), input_of(name, later=True)
    found = {"explain": plain(result.explain()), "reselected": reselected(result).names}
    found["check"] = exported("check", f"run-{name}", later)
    if result.method == "separation":
        found["groups"], found["confusions"] = plain(result.groups()), plain(result.confusions())
        run("predict", f"run-{name}", later, "--out", f"{name}.csv")
        found["predicted"] = plain(pd.read_csv(f"{name}.csv"))
    run("update", f"run-{name}", later, "--out", f"updated-{name}")
    found["updated"] = plain(dfs.load_result(f"updated-{name}").explain())
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", dfs.SelectionWarning)
    target = Path(sys.argv[1]).resolve().with_suffix("")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, options in RUNS.items():
            run("select", input_of(name), *options.split(), "--out", f"run-{name}")
            shutil.copytree(f"run-{name}", f"kept/run-{name}")
        Path("kept/recorded.json").write_text(json.dumps({it: read_back(it) for it in RUNS}))
        shutil.make_archive(target, "zip", "kept")
