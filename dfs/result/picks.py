"""The picks one by one, each with the columns that it stands for."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

from dfs.result.findings import findings

if TYPE_CHECKING:
    from dfs.result.result import Result

ROWS_SHOWN = 20
NAMES_SHOWN = 3


@dataclass(frozen=True)
class Member:
    column: int
    name: str
    correlation: float


@dataclass(frozen=True)
class Pick:
    rank: int
    column: int
    name: str
    score: float
    n_members: int | None
    """None for a pick that was not compared with the other columns."""
    members: list[Member]
    """The closest few, closest first."""


def picks_of(result: Result, most: int | None = None) -> list[Pick]:
    names, found = result.feature_names, result.diagnostics.get("stands_for")
    picks = []
    for place, column in enumerate(result.selected[:most].tolist()):
        count, members = None, []
        if found is not None and place < len(found["counts"]):
            closest = zip(found["columns"][place], found["correlations"][place], strict=True)
            count = found["counts"][place]
            members = [Member(other, str(names[other]), r) for other, r in closest]
        score = float(result.scores[column])
        picks.append(Pick(place + 1, column, str(names[column]), score, count, members))
    return picks


def headline(result: Result) -> str:
    return (
        f"{len(result.selected):,} of {len(result.scores):,} columns by {result.method}, "
        f"from {result.n_samples:,} rows in {sum(result.stage_seconds.values()):.1f} s"
    )


def notebook_view(result: Result) -> str:
    picks = picks_of(result, ROWS_SHOWN)
    header = "".join(f"<th>{word}</th>" for word in ("rank", "name", "score", "stands for"))
    rest = len(result.selected) - len(picks)
    notes = "".join(f"<li>{escape(note)}</li>" for note in findings(result))
    # These classes keep MathJax from typesetting a name with dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(headline(result))}</b></p>'
        f"<table><tr>{header}</tr>{''.join(map(_row, picks))}</table>"
        + (f"<p>and {rest:,} more: see <code>to_frame()</code></p>" if rest else "")
        + (f"<p><b>Worth a second look</b></p><ul>{notes}</ul>" if notes else "")
        + "</div>"
    )


def _row(pick: Pick) -> str:
    shown = [f"{member.name} ({member.correlation:.2f})" for member in pick.members[:NAMES_SHOWN]]
    rest = (pick.n_members or 0) - len(shown)
    members = ", ".join(shown) + (f" and {rest:,} more" if rest else "")
    cells = (str(pick.rank), pick.name, f"{pick.score:#.4g}", members)
    return f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>"
