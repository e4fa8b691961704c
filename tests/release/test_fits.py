"""Clean data keeps the picks of release 1, and that release's work directories are resumed."""

import shutil

import numpy as np
import pytest

from tests.release.freeze import RELEASE, fit, read

PICKS, WORK_DIRS = read("picks"), read("work")


def assert_as_released(selector, case):
    assert selector.selected_.tolist() == case["selected"]
    np.testing.assert_allclose(selector.scores_, case["scores"], atol=1e-4 * max(case["scores"]))


@pytest.mark.parametrize("case", PICKS.values(), ids=PICKS)
def test_the_picks_and_scores_are_those_of_the_release(case):
    assert_as_released(fit(case), case)


@pytest.mark.parametrize("name", WORK_DIRS)
def test_a_fit_resumes_from_the_releases_work_directory(name, work_dir):
    case = WORK_DIRS[name]
    shutil.copytree(RELEASE / "work" / name, work_dir)
    selector = fit(case)
    # The selection's key holds derived scores, whose last bit depends on the processor.
    assert set(selector.result_.diagnostics["resumed"]) >= set(case["stages"]) - {"selection"}
    assert_as_released(selector, case)
