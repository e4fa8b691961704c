"""The manual's pages and notebooks, as Markdown tokens."""

import json
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def for_each(paths):
    return pytest.mark.parametrize("page", paths, ids=[path.name for path in paths])


def blocks(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        cells = (cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown")
        text = "\n\n".join("".join(cell["source"]) for cell in cells)
    return MarkdownIt().enable("table").parse(text)


def spans(page):
    return [span for block in blocks(page) for span in block.children or ()]


def fences(page, language):
    return [block for block in blocks(page) if block.type == "fence" and block.info == language]
