"""What several tests read through the public names."""

import html
import re

import dfs

SELECTORS = {name: getattr(dfs, name) for name in dfs.__all__ if re.fullmatch(r"\w+Selector", name)}


def findings(result):
    """The notes under a result in a notebook."""
    return [html.unescape(note) for note in re.findall("<li>(.*?)</li>", result._repr_html_())]
