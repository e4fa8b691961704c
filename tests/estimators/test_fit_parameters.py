"""`batch=` is used, by whichever way it is passed."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

import dfs

BATCH, LABELS = np.arange(120) % 2, np.arange(120) // 60
# Column 0 has the most variance, but only between the batches.
X = (
    np.random.default_rng(0).normal(size=(120, 5)) * [1, 1, 4, 1, 1]
    + 50 * np.eye(5)[0] * np.c_[BATCH]
)

pytestmark = pytest.mark.filterwarnings("ignore:Columns that the batch explains")


def test_fit_transform_uses_it():
    assert_array_equal(dfs.VarianceSelector(1).fit_transform(X), X[:, [0]])
    assert_array_equal(dfs.VarianceSelector(1).fit_transform(X, batch=BATCH), X[:, [2]])


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("is_routed", [False, True])
def test_a_pipeline_passes_it_on(is_routed, is_last):
    with sklearn.config_context(enable_metadata_routing=is_routed):
        selector = dfs.VarianceSelector(1)
        if is_routed:
            selector.set_fit_request(batch=True)
        steps = [("select", selector), ("classify", LogisticRegression())]
        given = {"batch" if is_routed else "select__batch": BATCH}
        pipeline = Pipeline(steps[:1] if is_last else steps).fit(X, LABELS, **given)
    assert list(pipeline["select"].selected_) == [2]
