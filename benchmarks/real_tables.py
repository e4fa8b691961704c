"""Picks from two published tables, against LightGBM's gain, scored on rows that no fit saw.

FOLDER holds kdd.parquet (KDD Cup 1999, the 10% file; Stolfo et al., UCI) and diabetes.csv.gz
(Strack et al., 2014; UCI). Shuffled, the even rows select and train, and the odd ones score.
"""

import time
import warnings
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import f1_score, r2_score, roc_auc_score

import dfs
from benchmarks.data import existing_folder
from benchmarks.tables import print_header, print_row

BOOSTING = {"n_estimators": 100, "learning_rate": 0.05, "verbose": -1, "importance_type": "gain"}
RANDOM_DRAWS = 3


@dataclass(frozen=True)
class Task:
    name: str
    measure: str
    X: pd.DataFrame
    y: pd.Series
    counts: tuple[int, ...]

    @cached_property
    def coded(self) -> pd.DataFrame:
        """The table for the models, with a number for each level."""
        return self.X.apply(lambda it: it.cat.codes if it.dtype == "category" else it)

    def booster(self) -> Any:
        is_quantity = self.measure == "R²"
        return (lightgbm.LGBMRegressor if is_quantity else lightgbm.LGBMClassifier)(**BOOSTING)

    def score(self, names: Sequence[str]) -> float:
        X, y = self.coded[[name for name in self.X if name in names]], self.y
        if self.measure == "macro F1":
            trees = ExtraTreesClassifier(40, random_state=0).fit(X[::2], y[::2])
            return 100 * f1_score(y[1::2], trees.predict(X[1::2]), average="macro")
        model = self.booster().fit(X[::2], y[::2])
        if self.measure == "AUC":
            return 100 * roc_auc_score(y[1::2], model.predict_proba(X[1::2])[:, 1])
        return 100 * r2_score(y[1::2], model.predict(X[1::2]))


def shuffled(frame: pd.DataFrame) -> pd.DataFrame:
    texts = [name for name in frame if frame[name].dtype.kind == "O" or name.endswith("_id")]
    frame = frame.astype(dict.fromkeys(texts, "category"))
    return frame.iloc[np.random.default_rng(0).permutation(len(frame))].reset_index(drop=True)


def tasks(folder: Path) -> list[Task]:
    kdd = pd.read_parquet(folder / "kdd.parquet").drop_duplicates().astype({"label": str})
    kdd = shuffled(kdd[kdd.groupby("label")["label"].transform("size") >= 100])
    stays = pd.read_csv(
        folder / "diabetes.csv.gz", na_values="?", keep_default_na=False, low_memory=False
    )
    stays = shuffled(stays.drop(columns=["encounter_id", "patient_nbr"]))
    soon, days = stays["readmitted"] == "<30", stays["time_in_hospital"]
    return [
        Task("kdd", "macro F1", kdd.drop(columns="label"), kdd["label"], (5, 8)),
        Task("readmission", "AUC", stays.drop(columns="readmitted"), soon, (3, 5, 10)),
        Task("stay", "R²", stays.drop(columns="time_in_hospital"), days, (3, 5, 10)),
    ]


def by_gain(task: Task) -> list[str]:
    # Without a penalty, boosting diverges on rare classes, and its gains mean nothing.
    booster = task.booster().set_params(reg_lambda=float(task.measure == "macro F1"))
    gains = booster.fit(task.coded[::2], task.y[::2]).feature_importances_
    return list(task.X.columns[np.argsort(-gains, kind="stable")])


def by_dfs(task: Task, with_labels: bool = True, seed: int = 0) -> list[str]:
    selector = dfs.AutoSelector(max(task.counts), random_state=seed)
    return selector.fit(task.X[::2], task.y[::2] if with_labels else None).result_.names


def print_picks(task: Task, name: str, draws: Sequence[Callable[[], list[str]]]) -> None:
    """Print the mean figure of the draws at each count, and the time of the quickest."""
    figures, seconds = [], []
    for draw in draws:
        started = time.process_time()
        picks = draw()
        seconds.append(time.process_time() - started)
        figures.append([task.score(picks[:count]) for count in task.counts])
    means = " / ".join(f"{figure:.1f}" for figure in np.mean(figures, axis=0))
    print_row(name, means, f"{min(seconds):.1f}")


def print_task(task: Task) -> None:
    counts = " / ".join(map(str, task.counts))
    print_header(task.name, ("picks by", f"{task.measure} at {counts} picks", "CPU seconds"))
    print_row("all columns", f"{task.score(list(task.X)):.1f}", "")
    random = np.random.default_rng(0)
    print_picks(task, "chance", [lambda: list(random.permutation(task.X.columns))] * RANDOM_DRAWS)
    print_picks(task, "LightGBM's gain", [lambda: by_gain(task)])
    by_dfs(task)  # which loads the kernels
    print_picks(task, "dfs", [lambda: by_dfs(task)])
    if task.name == "kdd":
        for seed in range(3):
            draws = [lambda seed=seed: by_dfs(task, False, seed)]
            print_picks(task, f"dfs without labels, seed {seed}", draws)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=existing_folder, metavar="FOLDER")
    warnings.simplefilter("ignore", dfs.SelectionWarning)
    for task in tasks(parser.parse_args().folder):
        print_task(task)


if __name__ == "__main__":
    main()
