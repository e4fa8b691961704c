"""A `python` fence must run as it stands. A `py` fence needs a cluster or a reader's file."""

import re
from copy import deepcopy
from unittest import mock

import dask
import matplotlib.pyplot as plt
import pytest

from tests.docs.pages import PAGES, fences, for_each

ADDRESS = re.compile(r"\b(?!memory:|file:)\w+://[^\s\"']*")


def compiled(fence, page):
    """With the page's own line numbers, so that a traceback quotes the page."""
    return compile("\n" * (fence.map[0] + 1) + fence.content, page, "exec")


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    with mock.patch.dict(dask.config.config, deepcopy(dask.config.config)):
        yield
    plt.close("all")


@for_each([page for page in PAGES if fences(page, "python")])
@pytest.mark.usefixtures("empty_folder")
def test_examples_run_from_top_to_bottom(page):
    examples, names = fences(page, "python"), {"__name__": "__main__"}
    remote = [address for fence in examples for address in ADDRESS.findall(fence.content)]
    assert not remote, "An example that reaches out belongs in a py fence, which is not run."
    for fence in examples:
        exec(compiled(fence, page), names)


@for_each([page for page in PAGES if fences(page, "py")])
def test_fragments_are_python(page):
    for fence in fences(page, "py"):
        compiled(fence, page)
