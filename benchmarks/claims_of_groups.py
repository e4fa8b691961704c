"""What a run says of its groups, beside what new rows show. Even rows fit, and odd ones score."""

import warnings
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd

import dfs
from benchmarks.data import existing_folder
from benchmarks.tables import print_header, print_row
from dfs.estimators.checking import promises_of_groups

CELLS = ("pbmc_facs", "bladder", "baron", "zeisel", "kang")
FEWEST_ROWS, DRAWS = 50, 100


def labelled_sets(folder: Path) -> Iterator[tuple[str, Any, np.ndarray, int]]:
    kdd = pd.read_parquet(folder / "kdd.parquet").drop_duplicates()
    kdd = kdd.iloc[np.random.default_rng(0).permutation(len(kdd))].reset_index(drop=True)
    yield "kdd", kdd, kdd["label"].to_numpy(str), 8
    for name in CELLS:
        cells = anndata.read_h5ad(folder / f"{name}.h5ad")
        cells.obs["label"] = cells.obs["label"].astype(str)
        yield name, cells, cells.obs["label"].to_numpy(str), 50


def rows_of(data: Any, rows: Any) -> Any:
    return getattr(data, "iloc", data)[rows].copy()


def false_alarms(result: dfs.Result, new: Any) -> float:
    """Return the share of draws of 20 to 300 sound rows on which a recall is called broken."""
    random, alarms = np.random.default_rng(0), 0
    new = new[[*result.names, "label"]] if isinstance(new, pd.DataFrame) else new[:, result.names]
    for count in np.resize([20, 30, 100, 300], DRAWS):
        rows = dfs.open_dataset(rows_of(new, random.choice(len(new), count, replace=False)))
        alarms += any(it.broken for it in promises_of_groups(result, rows, "label", 0.05))
    return alarms / DRAWS


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=existing_folder, metavar="FOLDER")
    warnings.simplefilter("ignore", dfs.SelectionWarning)
    titles = "set", "groups", "stated recall", "on new rows", "mean gap", "false alarms of check"
    print_header(f"Groups of {FEWEST_ROWS} rows or more", titles)
    for name, data, labels, count in labelled_sets(parser.parse_args().folder):
        result = dfs.AutoSelector(count).fit(rows_of(data, slice(0, None, 2)), "label").result_
        new, truth = rows_of(data, slice(1, None, 2)), labels[1::2]
        stated = result.groups().query(f"size >= {FEWEST_ROWS}")["recall"]
        found = pd.Series(result.predict(new) == truth).groupby(truth).mean()[stated.index]
        figures = stated.mean(), found.mean(), (stated - found).abs().mean()
        alarms = f"{false_alarms(result, new):.0%}"
        print_row(name, str(len(stated)), *(f"{it:.3f}" for it in figures), alarms)


if __name__ == "__main__":
    main()
