"""Every measure of every selection, in as few passes as they allow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dfs.blocks.job import expect, stage
from dfs.errors import InputError
from dfs.evaluation.explained import explained_variance, grams_of, redundancy, redundancy_of_all
from dfs.evaluation.labelled import LABELLED_MEASURES, Exam
from dfs.evaluation.neighbors import neighbors_preserved
from dfs.parameters import check_choice
from dfs.plan.costs import Cost, Shape, gram_among_cost, moments_cost, stats_bytes
from dfs.preprocessing.data import PreparedData
from dfs.types import Array

LABEL_FREE_MEASURES = ("explained_variance", "neighbors_preserved", "redundancy")
MEASURES = (*LABEL_FREE_MEASURES, *LABELLED_MEASURES)

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Entry:
    """Columns in the order picked, and the lengths of the prefixes to measure."""

    method: str
    order: Array
    counts: list[int]
    in_folds: list[Array] | None = None
    """The order that each fold's training rows gave, if the method reads labels."""


def checked_measures(measures: Any, has_labels: bool) -> list[str]:
    if measures is None:
        return list(MEASURES if has_labels else LABEL_FREE_MEASURES)
    wanted = list(measures) if isinstance(measures, list | tuple) and measures else [measures]
    for name in wanted:
        check_choice("Each measure", name, MEASURES)
        if name in LABELLED_MEASURES and not has_labels:
            raise InputError(f"The measure {name} needs labels. Give labels= (--labels NAME).")
    return list(dict.fromkeys(wanted))


def costs(shape: Shape, n_orders: int, count: int) -> list[Cost]:
    """Each order has its own G, and a basis of the same size."""
    among_picks = gram_among_cost(shape, "evaluation", min(shape.d, n_orders * count), 8)
    own = stats_bytes(shape) + 16 * n_orders * count**2
    return [moments_cost(shape), among_picks.beside(client=own)]


def measure(
    data: PreparedData,
    entries: list[Entry],
    everything: Entry,
    exam: Exam | None,
    wanted: list[str],
    seed: int,
) -> list[Row]:
    """A row for each prefix of each entry, and a last one for `everything`."""
    with stage("measures without labels"):
        columns = _label_free(data, entries, wanted, seed)
    entries = [*entries, everything]
    rows: list[Row] = [{"method": it.method, "m": count} for it in entries for count in it.counts]
    for name, values in columns.items():
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    if exam is None:
        return rows
    with stage("measures with labels"):
        expect(sum(len(entry.counts) * (1 + len(entry.in_folds or ())) for entry in entries))
        marks = [mark for entry in entries for mark in _labelled(data, entry, exam, wanted)]
    return [row | mark for row, mark in zip(rows, marks, strict=True)]


def _label_free(
    data: PreparedData, entries: list[Entry], wanted: list[str], seed: int
) -> dict[str, list[float]]:
    """For each measure, its value at every prefix and then for all columns."""

    def at_counts(curves: list[Array]) -> list[float]:
        pairs = zip(entries, curves, strict=True)
        return [curve[count - 1] for entry, curve in pairs for count in entry.counts]

    columns, orders = {}, [entry.order for entry in entries]
    grams = grams_of(data, orders) if {"explained_variance", "redundancy"} & set(wanted) else []
    if "explained_variance" in wanted:
        columns["explained_variance"] = [*at_counts(explained_variance(data, orders, grams)), 1.0]
    if "redundancy" in wanted:
        curves = [redundancy(gram) for gram in grams]
        columns["redundancy"] = [*at_counts(curves), redundancy_of_all(data, seed)]
    if "neighbors_preserved" in wanted:
        prefixes = [entry.order[:count] for entry in entries for count in entry.counts]
        columns["neighbors_preserved"] = [*neighbors_preserved(data, prefixes, seed), 1.0]
    return columns


def _labelled(data: PreparedData, entry: Entry, exam: Exam, wanted: list[str]) -> list[Row]:
    if entry.in_folds is None:
        return exam.marks(data, entry.order, entry.counts, wanted)
    marks = exam.marks(data, entry.order, entry.counts, set(wanted) - {"accuracy"})
    refitted = exam.refitted_accuracy(data, entry.in_folds, entry.counts)
    return [mark | {"accuracy": value} for mark, value in zip(marks, refitted, strict=True)]
