"""The page as a whole, and writing it."""

from __future__ import annotations

import warnings
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files
from typing import Any

from dfs.blocks.folder import Location
from dfs.errors import SelectionWarning
from dfs.io.files import File, MissingExtraError, explained
from dfs.parameters import listed
from dfs.report import sections
from dfs.report.pictures import pictures_of
from dfs.result.result import Result, result_of

MARK = "<!doctype html>\n<!-- dfs-report -->\n"
"""How every report starts, by which an earlier one is told from other files."""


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
    file.check_replaceable(MARK.encode(), "a report", overwrite)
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
    return f"""{MARK}<html lang="en">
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
{sections.summary(result)}
<h2>Worth a second look</h2>
{sections.cautions(result)}
<h2>The picks</h2>
{sections.table(result)}
<h2>Pictures</h2>
{_pictures(result, image_shape)}
<h2>How to repeat the run</h2>
{sections.repetition(result)}
<script>{script}</script>
</body>
</html>
"""


def _pictures(result: Result, image_shape: Sequence[int] | None) -> str:
    try:
        return sections.gallery(pictures_of(result, image_shape))
    except MissingExtraError as error:
        message = f"The report has no pictures. {error}"
        warnings.warn(message, SelectionWarning, stacklevel=4)
        return f"<p>{escape(message)}</p>"
