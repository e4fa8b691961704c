import runpy

import dfs
from tests.docs.pages import ROOT

REFERENCE = ROOT / "docs/reference.md"


def test_the_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs/write_reference.py"))["reference"]()
    assert REFERENCE.read_text(encoding="utf-8") == written, "Run: python docs/write_reference.py"


def test_the_reference_has_every_public_name():
    text = REFERENCE.read_text(encoding="utf-8")
    names = [f"dfs.{name}" for name in dfs.__all__]
    for package in (dfs.evaluation, dfs.plot):
        names += [f"{package.__name__}.{name}" for name in package.__all__]
    assert [name for name in names if name not in text] == []
