"""Selectors as steps of other libraries' parameter searches."""

import dask.array as da
import pytest
from sklearn import model_selection
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

import dfs
from tests import planted

X, LABELS, INFORMATIVE = planted.clusters()
GRID = {"second__n_features_to_select": [1, 6]}


def two_stages(first):
    steps = {"first": first, "second": dfs.FisherSelector(), "classify": LogisticRegression()}
    return Pipeline(list(steps.items()))


def check(search):
    assert search.best_params_ == {"second__n_features_to_select": 6}
    assert search.best_score_ > 0.9
    names = search.best_estimator_[:2].get_feature_names_out()
    assert len({*names} & {f"x{column}" for column in INFORMATIVE}) >= 3


def test_scikit_learn_tunes_two_stages(make_selector):
    pipeline = two_stages(make_selector(10))
    check(model_selection.GridSearchCV(pipeline, GRID, cv=2, error_score="raise").fit(X, LABELS))


@pytest.mark.parametrize("on_workers", [False, True])
def test_dask_ml_tunes_two_stages(make_selector, on_workers, request):
    from dask_ml.model_selection import GridSearchCV

    if on_workers:
        request.getfixturevalue("client")
    search = GridSearchCV(two_stages(make_selector(10)), GRID, cv=2)
    check(search.fit(da.from_array(X, chunks=(60, -1)), da.from_array(LABELS, chunks=60)))
