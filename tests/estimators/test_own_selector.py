"""A user's subclass of `dfs.Selector`."""

import numpy as np
import pytest
import zarr
from distributed import get_task_stream
from scipy import sparse
from sklearn.base import clone

import dfs
from tests.docs.pages import ROOT, fences


class Covariance(dfs.Selector):
    """With a constructor of its own, as scikit-learn's estimators have."""

    def __init__(self, n_features_to_select=2, sign=1):
        self.n_features_to_select = n_features_to_select
        self.sign = sign

    def score_features(self, X, y):
        return self.sign * (X * y[:, None]).mean(axis=0)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class Spread(dfs.Selector):
    def score_features(self, X, y):
        assert y is None
        return abs(X).mean(axis=0)


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    return rng.normal(size=(300, 8)) * (rng.random((300, 8)) < np.linspace(0.2, 0.9, 8))


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_it_sees_dense_z_scores_without_the_excluded_columns(X, kind):
    selector = Spread(3, scale="zscore", exclude=[7], keep=[0], selection="top")
    selector.fit(kind(X), np.zeros((300, 2)))
    expected = np.abs((X - X.mean(axis=0)) / X.std(axis=0)).mean(axis=0)[:7]
    np.testing.assert_allclose(selector.scores_, [*expected, 0])
    assert selector.selected_.tolist() == [0, *np.argsort(-expected)[:2]]
    assert selector.result_.method == "Spread"
    assert selector.plan(X).fits


def test_it_gets_the_labels_that_its_tags_require(X):
    assert clone(Covariance(1, sign=-1)).fit(X, -X[:, 5]).selected_.tolist() == [5]
    with pytest.raises(dfs.InputError, match="requires y"):
        Covariance().fit(X)


@pytest.mark.parametrize("scores", [np.ones(3), np.full(8, np.nan)])
def test_wrong_scores_are_refused(X, scores):
    class Wrong(dfs.Selector):
        def score_features(self, X, y):
            return scores

    with pytest.raises(dfs.InputError, match="a finite number for each of the 8 columns"):
        Wrong().fit(X)


def test_its_report_offers_no_command(X, tmp_path):
    np.save(tmp_path / "X.npy", X)
    dfs.write_report(Spread(2).fit(tmp_path / "X.npy").result_, tmp_path / "report.html")
    assert "--method Spread" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_manuals_example_runs_on_workers(client, tmp_path):
    names = {"__name__": "__main__"}
    exec(fences(ROOT / "docs/extending.md", "python")[0].content, names)
    X, in_memory = names["X"], names["selector"]
    store = zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(250, 20))
    with get_task_stream(client) as stream:
        on_workers = clone(in_memory).fit(store)
    assert any("mean" in str(task["key"]) for task in stream.data)
    np.testing.assert_allclose(on_workers.scores_, in_memory.scores_)
    assert on_workers.selected_.tolist() == in_memory.selected_.tolist()
