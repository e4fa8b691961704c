"""The report's opening: what the picks can and cannot do on new rows, with the worst first."""

from __future__ import annotations

from html import escape

import numpy as np

from dfs.report import tables
from dfs.result.groups import Groups
from dfs.result.record import NO_SUMMARY, explanation_of
from dfs.result.result import Result
from dfs.result.views import (
    base_panel,
    confused_groups,
    errors_of_columns,
    limits_of_figures,
    named_figure,
    percent,
)
from dfs.selection.explanation import REDUNDANT_R2

WELL_RECALLED = 0.8
WORST_SHOWN = 5
Parts = tuple[dict[str, str], list[str], str]
"""The figures by their titles, the sentences, and the table of the worst."""


def verdict(result: Result, groups: Groups | None) -> str:
    if result._explanation is None:
        parts: Parts = {}, [NO_SUMMARY], ""
    else:
        parts = _of_groups(result, groups) if groups else _of_columns(result)
    figures, sentences, worst = parts
    figures = {
        f"of {len(result.scores):,} columns picked": f"{len(result.selected):,}",
        **figures,
        "rows read": f"{result.n_samples:,}",
    }
    cards = "".join(f"<li><b>{value}</b>{escape(words)}</li>" for words, value in figures.items())
    lines = "".join(f"<p>{escape(sentence)}</p>" for sentence in sentences)
    return f'<section id="verdict"><ul class="figures">{cards}</ul>{lines}{worst}</section>'


def _of_groups(result: Result, groups: Groups) -> Parts:
    recall, sentences = (
        groups.recall,
        [" ".join([*confused_groups(groups), *base_panel(result, groups)])],
    )
    if not (known := ~np.isnan(recall)).any():
        return {}, sentences, ""
    order = groups.worst_first()[: min(WORST_SHOWN, known.sum())]
    n_poor = int((recall < WELL_RECALLED).sum())
    figures = {
        "of a group's held-out rows recalled, on average": percent(recall[known].mean()),
        f"in the worst group, {groups.names[order[0]]}": percent(recall[order[0]]),
    }
    lead = (
        f"The picks recognise {known.sum() - n_poor:,} of the {len(recall):,} groups in at least "
        f"{WELL_RECALLED:.0%} of their new rows"
    )
    sentences.insert(
        0, f"{lead}. They fall short of that for {n_poor:,}." if n_poor else f"{lead}."
    )
    if result._record.target_edges:
        sentences.append(
            "The groups are ranges of the target, and neighbouring ranges are always confused. "
            "dfs evaluate measures the R² of a model on the picks."
        )
    elif not groups.are_labels:
        sentences.append(
            "The groups were found in the data. The search prefers too many to too few, so a "
            "confused pair may be two parts of one real group."
        )
    return figures, sentences, tables.of_worst_groups(groups, order)


def _of_columns(result: Result) -> Parts:
    known, sentences = explanation_of(result), list(limits_of_figures(result))
    left_out = np.setdiff1d(np.flatnonzero(~np.isnan(known.r2)), result.selected)
    shares = known.explained[~np.isnan(known.explained)]
    if not len(shares) or len(result.selected) > (known.most_testable_picks or np.inf):
        return {}, sentences, ""
    figures = {named_figure("of all variance explained", result): f"{shares[-1]:.1%}"}
    if not len(left_out):
        return figures, [*sentences, "No column that varies was left out."], ""
    order = left_out[np.argsort(known.r2[left_out], kind="stable")][:WORST_SHOWN]
    least, worst = result.parameters.get("min_r2") or REDUNDANT_R2, result.feature_names[order[0]]
    figures[f"{named_figure('R²', result)} of the worst column, {worst}"] = (
        f"{known.r2[order[0]]:.2f}"
    )
    n_rebuilt = len(known.columns_that_are("redundant"))
    rows = "held-out rows" if known.is_held_out else "the fit's own rows"
    lead = (
        f"On {rows}, the picks rebuild {n_rebuilt:,} of the other columns with an R² of at least "
        f"{least:g}"
    )
    n_lost = len(known.columns_that_are("unexplained"))
    lead += f". They fall short of that for {n_lost:,}." if n_lost else "."
    return (
        figures,
        [lead, *errors_of_columns(result), *sentences],
        tables.of_worst_columns(result, order),
    )
