"""Results of format version 3 give the answers that they gave when they were saved."""

import json
import shutil
from pathlib import Path

import pytest

from tests.release.common import FIXTURES, assert_matches
from tests.release.freeze_results import RUNS, read_back


@pytest.mark.filterwarnings("ignore::dfs.SelectionWarning")
@pytest.mark.parametrize("name", RUNS)
def test_it_explains_predicts_and_takes_more_rows(name):
    shutil.unpack_archive(FIXTURES / "result-v3.zip")
    assert json.loads(Path(f"run-{name}/dfs.json").read_text())["version"] == 3
    assert_matches(read_back(name), json.loads(Path("recorded.json").read_text())[name])
