"""A result in plain words: its picks one by one, and what deserves a second look."""

from __future__ import annotations

import math
from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dfs.parameters import listed
from dfs.result.groups import NO_GROUP, NOT_MEASURED, Groups, groups_of, has_groups
from dfs.result.record import explanation_of, summary_of
from dfs.selection.base_panel import has_base
from dfs.selection.explanation import STATUSES, are_compared
from dfs.selection.greedy import Picks
from dfs.selection.verdict import FEWEST_ROWS
from dfs.types import Array

if TYPE_CHECKING:
    from dfs.result.result import Result

ROWS_SHOWN = 20
NAMES_SHOWN = 3
MARKERS_SHOWN = 5
EXTREMES_SHOWN = 5

STATUS_WORDS = {
    "batch": "passed over for the batch",
    "not_candidate": "not among the candidates",
    "too_low": "below min_expression",
    "too_high": "above max_expression",
}

CONFUSED = 0.05
NEAR_COPY = 0.95
LOW_RECALL = 0.8
TINY_CLUSTER = 0.05
"""As a share of the size that equal clusters would have."""


class Member(NamedTuple):
    column: int
    name: str
    correlation: float


class Pick(NamedTuple):
    rank: int
    column: int
    name: str
    score: float
    n_members: int | None
    """None for a pick that was not compared with the other columns."""
    members: list[Member]
    """The closest few, closest first."""
    gain: float
    explained: float
    """With the earlier picks. Like the gain, it is NaN where the result does not know."""
    marks: str


def listed_places(result: Result) -> range:
    """Return the places of the picks that a table lists. A base panel would bury the new ones."""
    count = len(result.selected)
    if not has_groups(result) or not has_base(asked := summary_of(result).eligibility):
        return range(count)
    return range(asked.is_kept.sum(), count) or range(ROWS_SHOWN)


def picks_of(result: Result, places: range) -> list[Pick]:
    names, found = result.feature_names, result.diagnostics.get("stands_for")
    picks = []
    for place in places:
        column, count, members = int(result.selected[place]), None, []
        if found is not None and place < len(found["counts"]):
            closest = zip(found["columns"][place], found["correlations"][place], strict=True)
            count = found["counts"][place]
            members = [Member(other, str(names[other]), r) for other, r in closest]
        score = float(result.scores[column])
        why: tuple[float, float, str] = math.nan, math.nan, ""
        if (known := result._explanation) is not None:
            marks = None if known.marks is None else known.marks[place]
            why = known.gain[place], known.explained[place], "" if marks is None else str(marks)
        picks.append(Pick(place + 1, column, str(names[column]), score, count, members, *why))
    return picks


def headline(result: Result) -> str:
    return (
        f"{len(result.selected):,} of {len(result.scores):,} columns by {result.method}, "
        f"from {result.n_samples:,} rows in {sum(result.stage_seconds.values()):.1f} s"
    )


def notebook_view(result: Result) -> str:
    picks = picks_of(result, listed_places(result)[:ROWS_SHOWN])
    others = group_profiles(result) or extremes(result)
    rest = len(result.selected) - len(picks)
    call = "to_frame" if result._explanation is None else "explain"
    notes = "".join(f"<li>{escape(note)}</li>" for note in findings(result))
    # These classes keep MathJax from typesetting a name with dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(headline(result))}</b></p>'
        + (f"<p>{escape(result._record.auto)}</p>" if result._record.auto else "")
        + _table([_cells(pick, result) for pick in picks])
        + (f"<p>and {rest:,} more: see <code>{call}()</code></p>" if rest else "")
        + "".join(f"<p>{escape(line)}</p>" for line in remarks(result))
        + (_table(others) if others else "")
        + (f"<p><b>Worth a second look</b></p><ul>{notes}</ul>" if notes else "")
        + "</div>"
    )


def _table(rows: list[dict[str, str]]) -> str:
    header = "".join(f"<th>{word}</th>" for word in rows[0])
    body = "".join(
        f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row.values())}</tr>" for row in rows
    )
    return f"<table><tr>{header}</tr>{body}</table>"


def _cells(pick: Pick, result: Result) -> dict[str, str]:
    shown = [f"{member.name} ({member.correlation:.2f})" for member in pick.members[:NAMES_SHOWN]]
    rest = (pick.n_members or 0) - len(shown)
    members = ", ".join(shown) + (f" and {rest:,} more" if rest else "")
    known = {"score": f"{pick.score:#.4g}", "stands for": members}
    return {"rank": str(pick.rank), "name": pick.name} | reasons(pick, result) | known


def reasons(pick: Pick, result: Result) -> dict[str, str]:
    """Return why a column was picked, as the cells of a table."""
    if result._explanation is None:
        return {}
    cells = {
        "gain": "-" if math.isnan(pick.gain) else f"{pick.gain:#.4g}",
        named_figure("explained", result): percent(pick.explained, 1),
    }
    return cells if result._explanation.marks is None else cells | {"marks": pick.marks}


def remarks(result: Result) -> Iterator[str]:
    """Yield the lines below the table of picks, about the values, groups and other columns."""
    yield from preparation(result)
    yield from ending_limit(result)
    if (groups := groups_of(result)) is not None:
        yield from confused_groups(groups)
        yield from base_panel(result, groups)
    if columns := left_out(result):
        counts = (f"{len(it):,} {STATUS_WORDS.get(name, name)}" for name, it in columns.items())
        yield f"Left out: {', '.join(counts)}."
    yield from errors_of_columns(result)
    yield from limits_of_figures(result)


def base_panel(result: Result, groups: Groups) -> Iterator[str]:
    """Yield how much of a long `keep` is listed, and how many picks the figures rest on."""
    if unlisted := len(result.selected) - len(listed_places(result)):
        yield f"The table of picks leaves out {unlisted:,} kept columns; --picks lists all."
    asked, count = summary_of(result).eligibility, len(result.selected)
    read = groups.verdict.picks if groups.verdict else _compared(result)
    readers = "The figures and predict" if groups.verdict else "R² and the explained share"
    if has_base(asked):
        n_kept, stand_ins = asked.is_kept.sum(), asked.is_kept[read].sum()
        new, n_new = len(read) - stand_ins, count - n_kept
        which = f"{new:,} of the {n_new:,}" if new < n_new else "the"
        yield (
            f"{stand_ins:,} of the {n_kept:,} kept columns stand for all of them. "
            f"{readers} read those and {which} new picks."
        )
    elif len(read) < count:
        yield f"{readers} read {len(read):,} of the {count:,} picks."


def _compared(result: Result) -> Array:
    picks = Picks(result.selected, explanation_of(result).gain)
    return result.selected[are_compared(summary_of(result), picks)]


def ending_limit(result: Result) -> Iterator[str]:
    """Yield which limit ended the selection, where a count was given beside another."""
    name = next((it for it in ("budget", "min_r2") if result.parameters.get(it) is not None), None)
    if name and result._summary and (asked := summary_of(result).eligibility).count is not None:
        count, other = f"the count of {asked.count:,}", f"{name}={result.parameters[name]:g}"
        if asked.n_picks(result.selected) < asked.count:
            yield f"The selection was ended by {other}, short of {count}."
        else:
            yield f"The selection was ended by {count}."


def preparation(result: Result) -> Iterator[str]:
    """Yield what the fit did to the values of its own accord, or did not do."""
    found, names = result.diagnostics, result.feature_names
    if found.get("recoded"):
        categories = result._record.categories
        yield (
            "Each column was cut into bins and scored, so missing values and any shape count."
            + (f" Categories: {listed(categories, NAMES_SHOWN)}." if categories else "")
            + (" The groups are ranges of the target." if result._record.target_edges else "")
        )
        return
    if result._record.normalize:
        yield (
            "The values were normalised as raw counts: each row to a total of 10,000, and then "
            "log1p. normalize=None (--normalize none) leaves them as they are."
        )
    elif "largest_raw_count" in found:
        why = "this selector has normalize=None"
        if result.parameters.get("normalize"):
            why = f"none is above {found['largest_raw_count']}, as with genotypes"
        yield (
            f"The values are whole numbers, but were not normalised as counts, because {why}. "
            "normalize='counts' (--normalize counts) does that."
        )
    if coded := found.get("coded_columns"):
        yield (
            "Codes such as 9999, far from all usual values, were taken as missing and filled with "
            f"the median in these columns: {listed(names[coded], NAMES_SHOWN)}."
        )
    if compressed := found.get("compressed_columns"):
        yield (
            "Long tails were compressed, so that a few values do not decide the picks, in these "
            f"columns: {listed(names[compressed], NAMES_SHOWN)}."
        )


def named_figure(name: str, result: Result) -> str:
    """Return the title of a figure about columns, which says so if it is not held out."""
    return name if explanation_of(result).is_held_out else f"{name} in sample"


def errors_of_columns(result: Result) -> Iterator[str]:
    """Yield the error to expect on new rows, where reconstruction took all columns in one unit."""
    found, names = result._explanation, result.feature_names
    has_one_unit = result.method == "reconstruction" and result.diagnostics["scale"] == "center"
    if found is None or found.error is None or not has_one_unit or np.isnan(found.explained[-1]):
        return
    noise, worst = result.parameters.get("noise"), np.nanargmax(found.error)
    yield (
        f"Held-out error, in the columns' unit{f' and with noise of {noise:g}' if noise else ''}: "
        f"{np.sqrt(np.nanmean(found.error**2)):.3g} overall, and at worst "
        f"{found.error[worst]:.3g} in {names[worst]}."
    )


def limits_of_figures(result: Result) -> Iterator[str]:
    """Yield why the figures about columns are not held out, or are missing."""
    if (found := result._explanation) is None:
        return
    count = len(_compared(result) if has_groups(result) else result.selected)
    if found.most_testable_picks is None:
        yield (
            "This run began in an earlier release, so R² and the explained share are in sample, "
            "and new rows will do worse. Fit again for held-out figures."
        )
    elif count > found.most_testable_picks:
        yield (
            f"{result.n_samples:,} rows are too few to tell how well {count:,} "
            f"picks rebuild new rows: they can test at most {found.most_testable_picks:,}. So R² "
            "and the error are unknown, and no column is called redundant."
        )
    elif has_groups(result) and (stated := (~np.isnan(found.explained)).sum()) < count:
        yield (
            f"Past {stated:,} picks, least squares on half of {result.n_samples:,} rows mostly "
            "fits noise. So no explained share is given for those, and R² is too low."
        )


def group_profiles(result: Result) -> list[dict[str, str]]:
    """Return what a reader needs to recognise each group, as the cells of a table."""
    if (groups := groups_of(result)) is None:
        return []
    recall, precision = groups.recall, groups.precision
    return [
        {
            "group": name,
            "rows": f"{groups.sizes[group]:,}",
            "recall": percent(recall[group]),
            "precision": percent(precision[group]),
            "stands out in" if result._record.categories else "marked by": ", ".join(
                result.feature_names[groups.high_in(group)[:MARKERS_SHOWN]]
            ),
        }
        for group, name in enumerate(groups.names)
    ]


def extremes(result: Result) -> list[dict[str, str]]:
    """Return the few columns that the picks explain worst, and best, as the cells of a table."""
    if (found := result._explanation) is None:
        return []
    columns = np.union1d(*map(found.columns_that_are, ("unexplained", "redundant")))
    columns, names = columns[~np.isnan(found.r2[columns])], result.feature_names
    ascending = columns[np.argsort(found.r2[columns], kind="stable")]
    return [
        {
            "status": STATUSES[found.status[column]],
            named_figure("R²", result): f"{found.r2[column]:.3f}",
            "name": names[column],
            "closest pick": names[found.closest_pick[column]],
        }
        for column in (*ascending[:EXTREMES_SHOWN], *ascending[EXTREMES_SHOWN:][-EXTREMES_SHOWN:])
    ]


def left_out(result: Result) -> dict[str, Array]:
    """Return the columns of each status. Unexplained ones ascend in R², and the others descend."""
    if (found := result._explanation) is None:
        return {}
    columns = {}
    for status in dict.fromkeys(("unexplained", "redundant", *STATUSES[1:])):
        if len(some := found.columns_that_are(status)):
            sign = 1 if status == "unexplained" else -1
            columns[status] = some[np.argsort(sign * found.r2[some], kind="stable")]
    return columns


def confused_groups(groups: Groups) -> Iterator[str]:
    """Yield the verdict on the groups, from held-out rows."""
    names, sizes, recall = groups.names, groups.sizes, groups.recall
    which = "groups" if groups.are_labels else "groups were found"
    span = " to ".join(f"{size:,}" for size in sorted({sizes.min(), sizes.max()}))
    yield f"{len(names):,} {which}, of {span} rows."
    if groups.verdict is None:
        yield NOT_MEASURED
        return
    if (known := ~np.isnan(recall)).any():
        worst = groups.worst_first()[0]
        line = f"On held-out rows, the picks recall {np.nanmean(recall):.0%} of a group on average"
        if (other := groups.confused_with[worst]) != NO_GROUP:
            line += f", and {recall[worst]:.0%} of the worst, {names[worst]}"
            line += f", which is most often taken for {names[other]}"
        yield f"{line}."
    a, b = groups.worst_pairs()
    shares = groups.confusion[a, b]
    if count := int((shares >= CONFUSED).sum()):
        first = range(min(count, NAMES_SHOWN))
        named = "; ".join(f"{names[a[i]]} and {names[b[i]]} ({shares[i]:.0%})" for i in first)
        yield (
            f"Pairs that the picks confuse in {CONFUSED:.0%} of held-out rows or more: "
            f"{count:,} of {len(shares):,}. The worst: {named}."
        )
    elif known.sum() > 1:
        yield f"The picks confuse the worst pair of them in {shares[0]:.1%} of its held-out rows."
    if not known.all():
        few = listed(groups.labels[~known], NAMES_SHOWN)
        yield f"These groups have too few rows to tell, under {FEWEST_ROWS}: {few}."


def percent(share: float, decimals: int = 0) -> str:
    return "-" if math.isnan(share) else f"{share:.{decimals}%}"


def findings(result: Result) -> list[str]:
    """Return the warnings that the fit gave, and then what its diagnostics show."""
    shown = *_of_columns(result), *_of_graph(result), *_of_solution(result)
    return [*result._record.warnings, *shown]


def mean_redundancy(correlations: list[list[float]]) -> float:
    """Return the mean |r| between different columns. It is 0 for a single one."""
    pairs = np.abs(correlations)[~np.eye(len(correlations), dtype=bool)]
    return float(pairs.mean()) if pairs.size else 0.0


def _of_columns(result: Result) -> Iterator[str]:
    found, names = result.diagnostics, result.feature_names
    expects_empty = result.parameters.get("nan_policy") == "drop_empty"
    if (constant := found.get("constant_columns")) and not expects_empty:
        yield f"Columns with one value in every row tell nothing: {listed(names[constant])}."
    if flat := found.get("nearly_constant_picks"):
        yield (
            f"Picks with nearly the same value in almost every row: {listed(names[flat])}. "
            "Check that what does differ is real, and exclude them if it is not."
        )
    if filled := found.get("filled_values"):
        yield f"Missing values were filled with their column's mean: {filled:,} in all."
    if "redundancy" in found:
        alike = np.triu(np.abs(found["redundancy"]["among_picks"]) >= NEAR_COPY, 1)
        if copies := np.flatnonzero(alike.any(axis=0)).tolist():
            yield (
                f"Picks that nearly repeat an earlier pick (correlation {NEAR_COPY} or more), and "
                f"so add little: {listed(names[result.selected[copies]])}."
            )


def _of_graph(result: Result) -> Iterator[str]:
    graph = result.diagnostics.get("graph")
    if graph is None:
        return
    nodes = "columns" if joins_columns(result) else "rows"
    # A column that takes no part is isolated by design.
    idle = result.diagnostics.get("idle_columns", 0) if joins_columns(result) else 0
    if (isolated := graph["isolated"] - idle) > 0:
        yield (
            f"The graph joins {isolated:,} of the {graph['nodes']:,} {nodes} to no other, so they "
            "have next to no say in the scores."
        )
    if (pieces := graph.get("connected_components", 1) - graph["isolated"]) > 1:
        yield (
            f"The {nodes} fall into {pieces:,} groups with no link between them; the largest has "
            f"{graph['component_sizes'][0]:,}. Clearly distinct groups do that, but so do batches "
            "and duplicates. More neighbours would join them."
        )
    if graph.get("recall", 1) < LOW_RECALL:
        yield (
            f"The quick search for similar {nodes} found only {graph['recall']:.0%} of the true "
            "neighbours. neighbors='exact' (--neighbors exact) finds all, and takes longer."
        )


def _of_solution(result: Result) -> Iterator[str]:
    if not result.converged:
        yield "The scores had not settled when the method stopped, so the picks may still change."
    sizes = result.diagnostics.get("cluster_sizes", [])
    if sizes and min(sizes) < TINY_CLUSTER * np.mean(sizes):
        yield (
            f"The smallest of the {len(sizes)} clusters has only {min(sizes):,} of the rows. "
            "There may be outliers, or fewer groups than n_clusters (--clusters)."
        )


def joins_columns(result: Result) -> bool:
    """Return whether the nodes of the result's graph are columns, and not rows."""
    return result.method == "markov"
