"""Every warning points at the user's line, however deep it arises."""

import numpy as np
import pytest
import zarr
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import dfs
from tests import planted

X, LABELS, _ = planted.clusters()


def unconverged():
    return dfs.MarkovSelector(4, max_iter=1)


def pipeline():
    return make_pipeline(unconverged(), KNeighborsClassifier())


CALLS = {
    "fit": lambda: unconverged().fit(X),
    "fit_transform": lambda: unconverged().fit_transform(X),
    "pipeline": lambda: pipeline().fit(X, LABELS),
    "cross-validation": lambda: cross_val_score(pipeline(), X, LABELS, cv=2),
    "constant columns": lambda: dfs.VarianceSelector(4).fit(X * (np.arange(16) < 2)),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_fit(call):
    with pytest.warns((ConvergenceWarning, dfs.SelectionWarning)) as heard:
        call()
    places = {(each.filename, each.lineno) for each in heard}
    assert places == {(__file__, call.__code__.co_firstlineno)}


@pytest.mark.parametrize("function", [dfs.open_dataset, dfs.correlation])
def test_a_function(tmp_path, function):
    zarr.create_array(tmp_path, shape=X.shape, chunks=(60, 16), dtype=X.dtype)[:60] = X[:60]
    with pytest.warns(dfs.SelectionWarning, match="missing") as heard:
        function(tmp_path)
    assert {each.filename for each in heard} == {__file__}
