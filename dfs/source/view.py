"""What is known of a data set without reading it, for a terminal or a notebook."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from dask.utils import format_bytes
from scipy import sparse

from dfs.errors import redacted
from dfs.parameters import listed

if TYPE_CHECKING:
    from dfs.source.dataset import Dataset


def facts_of(data: Dataset) -> dict[str, str]:
    n_rows, width = data.shape
    facts = {
        "Source": listed([redacted(url) for url in data._origin.urls], 3) if data._origin else "",
        "Shape": f"{n_rows:,} rows × {width:,} columns",
        "Values": f"{data.X.dtype}, {_density(data)}",
        "Chunks": " × ".join(f"{side:,}" for side in data._chunks or ()),
        "Features": listed(data.feature_names) if data._named else "unnamed",
        "Labels": listed(data.label_names, most=30),
    }
    return {name: fact for name, fact in facts.items() if fact}


def as_html(data: Dataset) -> str:
    aside = listed([f"{name} ({reason})" for name, reason in data.set_aside.items()])
    facts = [
        *facts_of(data).items(),
        *([("Set aside", aside)] if aside else []),
        *(("Note", note) for note in data._notes),
        *(("Problem", problem) for problem in data._problems),
    ]
    left = 'style="text-align: left"'
    rows = (
        f"<tr><th {left}>{name}</th><td {left}>{escape(fact)}</td></tr>" for name, fact in facts
    )
    # These classes keep MathJax from typesetting a name with dollar signs.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<caption {left}><b>dfs.Dataset</b></caption>{''.join(rows)}</table>"
    )


def _density(data: Dataset) -> str:
    if not sparse.issparse(data.X._meta):
        return f"dense, {format_bytes(int(data.X.nbytes))}"
    if data._nnz is None:
        return "sparse"
    return f"sparse with {data._nnz:,} stored values ({100 * data._nnz / data.X.size:.2g}%)"
