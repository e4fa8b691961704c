"""The report's tables, which sort and filter. Whatever comes from a result is escaped."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from dfs.result.groups import NO_GROUP, Groups
from dfs.result.record import explanation_of
from dfs.result.result import Result
from dfs.result.views import Pick, listed_places, named_figure, picks_of
from dfs.selection.explanation import NO_PICK
from dfs.types import Array

MOST_ROWS = 5000
MOST_MARKERS = 10
LETTERS_IN_A_LINE = 26


@dataclass(frozen=True)
class Column:
    heading: str
    kind: str
    """How it sorts: as a "number", as "text", or as a "list" not at all."""
    cells: list[str]
    letters: int = 0
    """Its least width. A browser would break names anywhere to make room."""

    @property
    def header(self) -> str:
        title = self.heading if self.kind == "list" else f"<button>{self.heading}</button>"
        return f'<th class="{self.kind}" style="min-width: {self.letters}ch">{title}</th>'


def of_picks(result: Result) -> str:
    places = listed_places(result)
    picks = picks_of(result, places[:MOST_ROWS])
    columns = [
        _numbers("Rank", (pick.rank for pick in picks), ","),
        _names("Name", (pick.name for pick in picks), "name"),
    ]
    if (known := result._explanation) is not None:
        columns.append(_numbers("Gain", (pick.gain for pick in picks), "#.4g"))
        explained = named_figure("Explained", result)
        columns.append(_numbers(explained, (pick.explained for pick in picks), ".1%"))
        if known.marks is not None:
            columns.append(_names("Marks", (pick.marks for pick in picks)))
    columns.append(_numbers("Score", (pick.score for pick in picks), "#.4g"))
    columns.append(_numbers("Column", (pick.column for pick in picks), "d"))
    if any(pick.n_members for pick in picks):
        counts = (math.nan if pick.n_members is None else pick.n_members for pick in picks)
        columns.append(_numbers("Stands for", counts, ","))
        columns.append(_lists("Closest of those", map(_members, picks)))
    return _table("picks", "picks", columns, len(places))


def of_groups(result: Result, groups: Groups) -> str:
    """Return the table of groups, the least recalled first."""
    order = groups.worst_first()
    markers = (_markers(result.feature_names[groups.high_in(group)]) for group in order)
    columns = [*_figures_of_groups(groups, order), _lists("Markers", markers)]
    return _table("groups", "groups", columns, len(order))


def of_worst_groups(groups: Groups, order: Array) -> str:
    return _short_table("The groups that are recalled least", _figures_of_groups(groups, order))


def _figures_of_groups(groups: Groups, order: Array) -> list[Column]:
    names = groups.names
    others = ("" if other == NO_GROUP else names[other] for other in groups.confused_with[order])
    return [
        _names("Group", (names[group] for group in order), "name"),
        _numbers("Rows", groups.sizes[order], ","),
        _numbers("Recall", groups.recall[order], ".0%"),
        _numbers("Precision", groups.precision[order], ".0%"),
        _names("Most often taken for", others),
    ]


def of_worst_columns(result: Result, order: Array) -> str:
    return _short_table("The columns that are rebuilt worst", _figures_of_columns(result, order))


def of_left_out(result: Result, status: str, left_out: Array) -> str:
    shown = left_out[:MOST_ROWS]
    columns = [*_figures_of_columns(result, shown), _numbers("Column", shown, "d")]
    return _table(status, "columns", columns, len(left_out))


def _figures_of_columns(result: Result, shown: Array) -> list[Column]:
    known, names = explanation_of(result), result.feature_names
    closest = ("" if pick == NO_PICK else names[pick] for pick in known.closest_pick[shown])
    return [
        _names("Name", names[shown], "name"),
        _numbers(named_figure("R²", result), known.r2[shown], ".3f"),
        *([] if known.error is None else [_numbers("Error", known.error[shown], ".3g")]),
        _names("Closest pick", closest),
    ]


def _short_table(caption: str, columns: Sequence[Column]) -> str:
    header = "".join(f'<th class="{it.kind}">{it.heading}</th>' for it in columns)
    rows = (f"<tr>{''.join(row)}</tr>" for row in zip(*(it.cells for it in columns), strict=True))
    return f"<table><caption>{caption}</caption><tr>{header}</tr>{''.join(rows)}</table>"


def _table(name: str, things: str, columns: Sequence[Column], count: int) -> str:
    header = "".join(column.header for column in columns)
    rows = [f"<tr>{''.join(row)}</tr>\n" for row in zip(*(it.cells for it in columns), strict=True)]
    more = f" These are the first of {count:,}; Result.to_csv lists all." * (len(rows) < count)
    return (
        f'<div id="{name}" class="listing" data-things="{things}"><p><input type="search" '
        f'placeholder="Filter by name" aria-label="Filter by name"> <output></output>{more}</p>'
        f'<div class="scroll"><table><thead><tr>{header}</tr></thead>'
        f"<tbody>{''.join(rows)}</tbody></table></div></div>"
    )


def _numbers(heading: str, values: Iterable[float], style: str) -> Column:
    cells = [
        '<td class="number">–</td>'
        if math.isnan(value)
        else f'<td class="number" data-value="{value:.10g}">{value:{style}}</td>'
        for value in values
    ]
    return Column(heading, "number", cells)


def _names(heading: str, names: Iterable[str], style: str = "text") -> Column:
    texts = list(map(str, names))
    cells = [f'<td class="{style}">{_name(text)}</td>' for text in texts]
    return Column(heading, "text", cells, min(max(map(len, texts)) + 2, LETTERS_IN_A_LINE))


def _lists(heading: str, lists: Iterable[list[str]]) -> Column:
    spans = ("".join(f'<span class="member">{item}</span>' for item in items) for items in lists)
    return Column(heading, "list", [f'<td class="list">{cell}</td>' for cell in spans])


def _members(pick: Pick) -> list[str]:
    """Return as many members as fill a line or two."""
    lengths = np.cumsum([len(it.name) + 5 for it in pick.members])
    shown = pick.members[: max(int((lengths <= 2 * LETTERS_IN_A_LINE).sum()), 1)]
    return [f"{_name(it.name)} <small>{it.correlation:.2f}</small>" for it in shown]


def _markers(names: Array) -> list[str]:
    rest = [f"<small>{len(names) - MOST_MARKERS:,} more</small>"] * (len(names) > MOST_MARKERS)
    return [*map(_name, names[:MOST_MARKERS]), *rest]


def _name(name: str) -> str:
    return f"<bdi>{escape(str(name))}</bdi>"
