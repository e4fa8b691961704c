"""A fitted attribute with an entry for each row has one for each row of the input."""

from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import dfs

LABELS = np.arange(150) % 3
X = np.random.default_rng(0).normal(size=(150, 12)) + 4 * np.tile(np.eye(3), 4)[LABELS]
SELECTORS = [dfs.BalancedSpectralSelector, dfs.NDFSSelector, dfs.SeparationSelector]


@pytest.mark.parametrize("kind", SELECTORS)
@pytest.mark.parametrize("form", [np.asarray, partial(da.from_array, chunks=(40, -1))])
def test_rows_outside_the_sample_are_marked(kind, form):
    fitted = kind(4, n_clusters=3, max_samples=90).fit(form(X))
    used = fitted.labels_ != -1
    assert (len(used), used.sum()) == (150, 90)
    alone = kind(4, n_clusters=3).fit(form(X)[used])
    assert adjusted_rand_score(fitted.labels_[used], alone.labels_) == 1
    assert adjusted_rand_score(fitted.labels_[used], LABELS[used]) == 1
    if hasattr(alone, "embedding_"):
        found, expected = fitted.embedding_[used], alone.embedding_
        assert_allclose(found @ found.T, expected @ expected.T, atol=1e-4)  # up to a rotation
        assert not fitted.embedding_[~used].any()
        assert fitted.result_.diagnostics["embedding"]["rows"] == np.flatnonzero(used).tolist()


def test_a_sample_missing_labels_and_a_row_of_codes_together():
    y, values = np.where(np.arange(150) % 7, LABELS, np.nan), X.copy()
    sampled = dfs.SeparationSelector(4, max_samples=120).fit(X, LABELS).labels_ != -1
    used = sampled & ~np.isnan(y)
    values[np.flatnonzero(used)[50]] = 9999
    fitted = dfs.SeparationSelector(4, max_samples=120).fit(values, y)
    assert_array_equal(fitted.labels_, np.where(used, LABELS, -1))


def test_the_labels_of_a_large_input_are_lazy():
    selector = dfs.SeparationSelector(4, max_samples=90)
    expected = selector.fit(X, LABELS).labels_
    with dask.config.set({"dfs.gather-limit": 0}):
        labels = selector.fit(da.from_array(X, chunks=(40, -1)), LABELS).labels_
    assert isinstance(labels, da.Array)
    assert_array_equal(labels.compute(), expected)
