"""The report's HTML. Whatever comes from a result passes through `escape`."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files
from typing import Any

from dfs.blocks.folder import Location
from dfs.errors import warn
from dfs.io.files import File, MissingExtraError, explained
from dfs.parameters import listed
from dfs.report import repeat
from dfs.report.pictures import Picture, pictures_of
from dfs.result.result import Result, result_of
from dfs.result.views import Pick, findings, joins_columns, mean_redundancy, picks_of

SIGNATURE = "<!doctype html>\n<!-- dfs-report -->\n"
"""How every report starts, by which an earlier one is told from other files."""

MOST_ROWS = 5000
HEADINGS = {
    "Rank": "number",
    "Name": "text",
    "Column": "number",
    "Score": "number",
    "Stands for": "number",
    "Closest of those, with their correlation": None,
}


def write_report(
    result: Any,
    path: Location,
    *,
    image_shape: Sequence[int] | None = None,
    overwrite: bool = False,
) -> None:
    """Write one HTML page about a selection, which needs no other file and no network.

    It has the picks in a table that sorts and filters, what each stands for, warnings, pictures,
    and how to repeat the run. Without Matplotlib it warns, and leaves the pictures out.

    Parameters
    ----------
    result : Result or fitted selector
    path : path or URL
    image_shape : (height, width) or (height, width, channels), optional
        If each row is an image, show the picks on it.
    overwrite : bool, default False
        Replace an earlier report, and nothing else.

    Examples
    --------
    >>> import dfs, sklearn.datasets, tempfile
    >>> selector = dfs.MarkovSelector(4).fit(sklearn.datasets.load_wine(as_frame=True).data)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     dfs.write_report(selector, f"{folder}/wine.html")
    """
    result, file = result_of(result), File.at(path)
    file.check_replaceable(SIGNATURE.encode(), "a report", overwrite)
    content = page(result, image_shape).encode(errors="backslashreplace")
    with explained(f"write {file}"):
        file.write(content)


def page(result: Result, image_shape: Sequence[int] | None) -> str:
    style, script = (
        files("dfs.report").joinpath(name).read_text("utf-8") for name in ("page.css", "table.js")
    )
    # The browser itself then refuses any other script, and any request.
    policy = (
        "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
        f"script-src 'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'"
    )
    paths = result.diagnostics.get("input", {}).get("paths", [])
    source = f" from {listed([path.rpartition('/')[2] for path in paths], 3)}" if paths else ""
    title = escape(f"Columns selected{source}")
    return f"""{SIGNATURE}<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<h1>{title}</h1>
<p>Chosen by dfs, with the method <code>{escape(result.method)}</code>.</p>
{summary(result)}
<h2>Worth a second look</h2>
{warning_list(result)}
<h2>The picks</h2>
{table(result)}
<h2>Pictures</h2>
{_pictures(result, image_shape)}
<h2>How to repeat the run</h2>
{repetition(result)}
<script>{script}</script>
</body>
</html>
"""


def _pictures(result: Result, image_shape: Sequence[int] | None) -> str:
    try:
        return gallery(pictures_of(result, image_shape))
    except MissingExtraError as error:
        message = f"The report has no pictures. {error}"
        warn(message)
        return f"<p>{escape(message)}</p>"


def summary(result: Result) -> str:
    found = result.diagnostics
    figures = {f"of {len(result.scores):,} columns picked": f"{len(result.selected):,}"}
    figures["rows read"] = f"{result.n_samples:,}"
    if "stands_for" in found:
        figures["other columns closely follow a pick"] = f"{sum(found['stands_for']['counts']):,}"
        among = found["redundancy"]["among_picks"]
        which = "picks" if len(among) == len(result.selected) else f"first {len(among)} picks"
        figures[f"mean absolute correlation among the {which}"] = f"{mean_redundancy(among):.2f}"
    cards = "".join(f"<li><b>{value}</b>{words}</li>" for words, value in figures.items())
    return f'<ul class="figures">{cards}</ul>'


def warning_list(result: Result) -> str:
    notes = "".join(f"<li>{escape(note)}</li>" for note in findings(result))
    if not notes:
        return "<p>The checks found nothing to warn of.</p>"
    return f'<ul class="warnings">{notes}</ul>'


def table(result: Result) -> str:
    picks = picks_of(result, MOST_ROWS)
    words = ["The picks are in order, so the first few are a selection too."]
    if found := result.diagnostics.get("stands_for"):
        words.append(
            "A column that was left out is counted under the pick that it follows most closely, if "
            f"their correlation is at least {found['least_correlation']:.2f} in size. At 1 they "
            "rise together, and at −1 one falls as the other rises."
        )
        if len(found["counts"]) < len(picks):
            words.append(f"Only the first {len(found['counts']):,} picks were compared.")
    if len(picks) < len(result.selected):
        words.append(f"These are the first {len(picks):,} picks; Result.to_csv lists all.")
    header = "".join(
        f'<th class="{kind}"><button>{name}</button></th>' if kind else f"<th>{name}</th>"
        for name, kind in HEADINGS.items()
    )
    return (
        f"<p>{' '.join(words)}</p>"
        '<p><input id="filter" type="search" placeholder="Filter by name" aria-label="Filter by '
        'name"> <output id="shown"></output></p>'
        f'<div class="scroll"><table id="picks"><thead><tr>{header}</tr></thead>'
        f"<tbody>{''.join(map(_row, picks))}</tbody></table></div>"
    )


def _row(pick: Pick) -> str:
    members = "".join(
        f'<span class="member">{_name(member.name)} <small>{member.correlation:.2f}</small></span>'
        for member in pick.members
    )
    count = -1 if pick.n_members is None else pick.n_members
    return (
        f"<tr>{_number(pick.rank, str(pick.rank))}<td>{_name(pick.name)}</td>"
        f"{_number(pick.column, str(pick.column))}{_number(pick.score, f'{pick.score:#.4g}')}"
        f"{_number(count, '–' if count < 0 else f'{count:,}')}<td>{members}</td></tr>\n"
    )


def _name(name: str) -> str:
    return f"<bdi>{escape(name)}</bdi>"


def _number(value: float, shown: str) -> str:
    return f'<td class="number" data-value="{escape(str(value))}">{shown}</td>'


def gallery(pictures: Iterable[Picture]) -> str:
    figures = "".join(
        f'<figure><img src="{picture.url}" alt="{escape(picture.title)}">'
        f"<figcaption>{escape(picture.caption)}</figcaption></figure>\n"
        for picture in pictures
    )
    return f'<div class="gallery">{figures}</div>'


def repetition(result: Result) -> str:
    command = repeat.command(result)
    shell = "" if command is None else f'<pre id="command">{escape(command)}</pre>'
    details = {"The fit": dict(_facts(result)), "Parameters": result.parameters}
    details["Versions"] = result.versions
    return f'{shell}<pre id="python">{escape(repeat.python(result))}</pre>' + "".join(
        f"<details><summary>{title}</summary>{_definitions(values)}</details>"
        for title, values in details.items()
    )


def _facts(result: Result) -> Iterator[tuple[str, Any]]:
    found = result.diagnostics
    yield "scaling", found.get("scale")
    if graph := found.get("graph"):
        nodes = "columns" if joins_columns(result) else "rows"
        yield "graph", f"{graph['nodes']:,} {nodes}, of which {graph['isolated']:,} are isolated"
        if degrees := graph.get("degree_deciles"):
            yield "degrees", "least {:.3g}, median {:.3g}, most {:.3g}".format(*degrees[::5])
        if "component_sizes" in graph:
            yield "sizes of the largest components", graph["component_sizes"]
        if "recall" in graph:
            yield "recall of the neighbour search", f"{graph['recall']:.0%}"
    if "cluster_sizes" in found:
        yield "cluster sizes", found["cluster_sizes"]
    yield "time", f"{sum(result.stage_seconds.values()):,.1f} s"


def _definitions(values: dict[str, Any]) -> str:
    texts = {
        name: listed(value, 30) if isinstance(value, list) else str(value)
        for name, value in values.items()
    }
    items = (f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in texts.items())
    return f"<dl>{''.join(items)}</dl>"
