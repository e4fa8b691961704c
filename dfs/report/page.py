"""The report's HTML. Whatever comes from a result passes through `escape`."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np

from dfs.errors import MissingExtraError, explained, warn
from dfs.files import File, Location
from dfs.parameters import listed
from dfs.report import repeat, tables
from dfs.report.pictures import pictures_of
from dfs.result import views
from dfs.result.groups import Groups, groups_of
from dfs.result.record import NO_SUMMARY, explanation_of
from dfs.result.result import Result, result_of
from dfs.selection.explanation import REDUNDANT_R2

SIGNATURE = "<!doctype html>\n<!-- dfs-report -->\n"
"""How every report starts, by which an earlier one is told from other files."""

LEFT_OUT = {
    "unexplained": (
        "Unexplained columns",
        "Their R² is below {least}, so some of what they hold is lost. That may be noise, or "
        "something that no other column has.",
    ),
    "batch": (
        "Columns passed over for the batch",
        "The batch explains too much of their variance (max_batch_variance). If the batches hold "
        "different groups, these may be real markers.",
    ),
    "redundant": ("Redundant columns", "The picks rebuild them with an R² of at least {least}."),
    "constant": ("Constant columns", "They are empty, or have one value in nearly all rows."),
    "excluded": ("Excluded columns", "They were barred by exclude."),
    "too_low": ("Genes that are too low", "Their mean count is below min_expression everywhere."),
    "too_high": ("Genes that are too high", "Their mean count is above max_expression in a group."),
    "not_candidate": (
        "Columns that were no candidates",
        "On wide data, only the most promising few thousand columns are compared with each other.",
    ),
}
TABULATED = ("unexplained", "batch", "redundant")
MOST_LISTED, WORST_SHOWN = 100, 5
WELL_RECALLED = 0.8


def write_report(
    result: Any,
    path: Location,
    *,
    image_shape: Sequence[int] | None = None,
    overwrite: bool = False,
) -> None:
    """Write one HTML page about a selection, which needs no other file and no network.

    It has warnings; the picks, any groups of rows and the columns left out, in tables that sort and
    filter; pictures; and how to repeat the run. Without Matplotlib it warns, and has no pictures.

    Parameters
    ----------
    result : Result or fitted selector
    path : path or URL
    image_shape : (height, width) or (height, width, channels), optional
        If each row is an image, show the picks on it. Gridded input needs none.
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
        file.write(content, overwrite)


def page(result: Result, image_shape: Sequence[int] | None) -> str:
    style, script = (
        files("dfs.report").joinpath(name).read_text("utf-8") for name in ("page.css", "table.js")
    )
    # The browser itself then refuses any other script, and any request.
    policy = (
        "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
        f"script-src 'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'"
    )
    paths = result._record.input.paths if result._record.input else []
    source = f" from {listed([path.rpartition('/')[2] for path in paths], 3)}" if paths else ""
    title = escape(f"Columns selected{source}")
    why = (result._record.auto or "").replace(f"Selecting by {result.method},", "It was taken")
    groups = groups_of(result)
    try:
        pictures = pictures_of(result, image_shape)
    except MissingExtraError as error:
        warn(message := f"The report has no pictures. {error}")
        pictures = {"fit": _paragraphs(message)}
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
<p>Chosen by dfs, with the method <code>{escape(result.method)}</code>. {escape(why)}</p>
<h2>What the picks can do on new rows</h2>
{verdict(result, groups)}
<h2>Worth a second look</h2>
{warning_list(result)}
<h2>The picks</h2>
{pictures.get("picks", "")}
{picks(result)}
{"" if groups is None else groups_of_rows(result, groups, pictures.get("groups", ""))}
{other_columns(result)}
<h2>More pictures</h2>
{pictures["fit"]}
<h2>How to repeat the run</h2>
{repetition(result)}
<script>{script}</script>
</body>
</html>
"""


def _paragraphs(*texts: str) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)


def verdict(result: Result, groups: Groups | None) -> str:
    """Return the opening: what the picks can and cannot do on new rows, with the worst first."""
    if result._explanation is None:
        figures, body = dict[str, str](), _paragraphs(NO_SUMMARY)
    else:
        figures, body = _on_groups(result, groups) if groups else _on_columns(result)
    picked = {f"of {len(result.scores):,} columns picked": f"{len(result.selected):,}"}
    figures = picked | figures | {"rows read": f"{result.n_samples:,}"}
    cards = "".join(f"<li><b>{value}</b>{escape(words)}</li>" for words, value in figures.items())
    return f'<section id="verdict"><ul class="figures">{cards}</ul>{body}</section>'


def _on_groups(result: Result, groups: Groups) -> tuple[dict[str, str], str]:
    """Return the figures by their titles, and the HTML below them."""
    recall = groups.recall
    sentences = [" ".join([*views.confused_groups(groups), *views.base_panel(result, groups)])]
    if not (known := ~np.isnan(recall)).any():
        return {}, _paragraphs(*sentences)
    order = groups.worst_first()[: min(WORST_SHOWN, known.sum())]
    n_poor = int((recall < WELL_RECALLED).sum())
    figures = {
        "of a group's held-out rows recalled, on average": views.percent(recall[known].mean()),
        f"in the worst group, {groups.names[order[0]]}": views.percent(recall[order[0]]),
    }
    lead = (
        f"The picks recognise {known.sum() - n_poor:,} of the {len(recall):,} groups in at least "
        f"{WELL_RECALLED:.0%} of their new rows"
    )
    lead += f". They fall short of that for {n_poor:,}." if n_poor else "."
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
    return figures, _paragraphs(lead, *sentences) + tables.of_worst_groups(groups, order)


def _on_columns(result: Result) -> tuple[dict[str, str], str]:
    known, sentences = explanation_of(result), list(views.limits_of_figures(result))
    others = np.setdiff1d(np.flatnonzero(~np.isnan(known.r2)), result.selected)
    shares = known.explained[~np.isnan(known.explained)]
    if not len(shares) or len(result.selected) > (known.most_testable_picks or np.inf):
        return {}, _paragraphs(*sentences)
    figures = {views.named_figure("of all variance explained", result): f"{shares[-1]:.1%}"}
    if not len(others):
        return figures, _paragraphs(*sentences, "No column that varies was left out.")
    order = others[np.argsort(known.r2[others], kind="stable")][:WORST_SHOWN]
    least, worst = result.parameters.get("min_r2") or REDUNDANT_R2, result.feature_names[order[0]]
    title = f"{views.named_figure('R²', result)} of the worst column, {worst}"
    figures[title] = f"{known.r2[order[0]]:.2f}"
    n_rebuilt = len(known.columns_that_are("redundant"))
    rows = "held-out rows" if known.is_held_out else "the fit's own rows"
    lead = (
        f"On {rows}, the picks rebuild {n_rebuilt:,} of the other columns with an R² of at least "
        f"{least:g}"
    )
    n_lost = len(known.columns_that_are("unexplained"))
    lead += f". They fall short of that for {n_lost:,}." if n_lost else "."
    words = _paragraphs(lead, *views.errors_of_columns(result), *sentences)
    return figures, words + tables.of_worst_columns(result, order)


def warning_list(result: Result) -> str:
    notes = "".join(f"<li>{escape(note)}</li>" for note in views.findings(result))
    told = _paragraphs(*views.preparation(result))
    if not notes:
        return f"{told}<p>The checks found nothing to warn of.</p>"
    return f'{told}<ul class="warnings">{notes}</ul>'


def picks(result: Result) -> str:
    words = ["The picks are in order, so the first few are a selection too."]
    if (known := result._explanation) is not None:
        words.append(
            "<em>Gain</em> is what a pick adds to the method's objective, on the fit's own rows. "
            "<em>Explained</em> is the share of all variance that it and the earlier picks rebuild."
        )
        if known.marks is not None:
            words.append(
                "The aim here is to tell groups apart, so a low share is no fault. A pick "
                "<em>marks</em> the group in which its mean is highest"
                + (", if it is specific to few groups." if known.levels else ".")
            )
    if (found := result.diagnostics.get("stands_for")) and any(found["counts"]):
        words.append(
            "A pick <em>stands for</em> the other columns that follow it most closely, with a "
            f"correlation of at least {found['least_correlation']:.2f} in size on the fit's rows."
        )
        if len(found["counts"]) < len(result.selected):
            words.append(f"Only the first {len(found['counts']):,} picks were compared.")
    return f"<p>{' '.join(words)}</p>{tables.of_picks(result)}"


def groups_of_rows(result: Result, groups: Groups, pictures: str) -> str:
    words = (
        "<em>Recall</em> is the share of a group's held-out rows that the picks give to it. "
        "<em>Precision</em> is the share of the rows given to it that are its own."
    )
    return f"<h2>The groups</h2><p>{words}</p>{pictures}{tables.of_groups(result, groups)}"


def other_columns(result: Result) -> str:
    heading = "<h2>The columns left out</h2>"
    if result._explanation is None:
        return heading + _paragraphs(NO_SUMMARY)
    if not (columns := views.left_out(result)):
        return ""
    least = result.parameters.get("min_r2") or REDUNDANT_R2
    parts = [
        "<p>R² is the share of a column's variance that least squares on the picks rebuilds.</p>"
    ]
    for status, (title, meaning) in LEFT_OUT.items():
        if (some := columns.get(status)) is None:
            continue
        if status in TABULATED:
            body = tables.of_left_out(result, status, some)
        else:
            body = _paragraphs(listed(result.feature_names[some], MOST_LISTED))
        parts.append(
            f"<details{' open' * (status in TABULATED)}><summary><b>{title}: {len(some):,}</b>"
            f"</summary><p>{escape(meaning.format(least=least))}</p>{body}</details>"
        )
    return heading + "".join(parts)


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
    if len(among := found.get("redundancy", {}).get("among_picks", ())) > 1:
        yield f"mean |r| among the first {len(among)} picks", f"{views.mean_redundancy(among):.2f}"
    if "normalize" in found:
        yield "normalization", found["normalize"]
    if graph := found.get("graph"):
        nodes = "columns" if views.joins_columns(result) else "rows"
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
