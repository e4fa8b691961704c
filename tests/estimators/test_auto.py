import pickle

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.utils import estimator_checks

import dfs
from tests.tables import TELLING, mixed_table

RANDOM = np.random.default_rng(0)
GROUPS = np.arange(300) % 3
X = RANDOM.normal(size=(300, 10))
X[:, :3] += 5 * np.eye(3)[GROUPS]
COUNTS = RANDOM.poisson(np.exp(X / 2)).astype(np.float32)
GAP = np.where(np.arange(300)[:, None] == 7, np.nan, X)


@pytest.mark.parametrize(
    ("data", "y", "options", "method", "why"),
    [
        (X, None, {}, "bsfs", "plain numbers"),
        (sparse.csr_array(COUNTS), None, {}, "bsfs", "plain numbers"),
        (X, GROUPS, {}, "separation", "y is the target"),
        (X, None, {"min_r2": 0.5}, "reconstruction", "min_r2"),
        (X, GROUPS, {"min_r2": 0.5}, "reconstruction", "reads no labels"),
        (anndata.AnnData(COUNTS), None, {}, "separation", "counts"),
        (anndata.AnnData(sparse.csr_matrix(COUNTS)), None, {}, "separation", "counts"),
        (GAP, None, {}, "separation", "missing values"),
        (GAP, None, {"nan_policy": "mean"}, "bsfs", "plain numbers"),
        (np.exp(3 * X), None, {}, "separation", "long tails"),
        (mixed_table(300), None, {}, "separation", "categories .city, colour, kind"),
    ],
)
def test_it_takes_the_method_that_suits_and_says_why(data, y, options, method, why):
    count = None if "min_r2" in options else 3
    selector = dfs.AutoSelector(count, **options).fit(data, y)
    assert selector.result_.method == method
    assert pd.Series([selector.reason_]).str.fullmatch(f"Selecting by {method}, .*{why}.*").all()
    same = type(selector.selector_)(count, **options).fit(data, y)
    assert_array_equal(selector.selected_, same.selected_)
    assert selector.result_.diagnostics["auto"] == selector.reason_


def test_a_missing_value_far_down_changes_the_method(shrink):
    shrink(FIRST_ROWS=5)
    selector = dfs.AutoSelector(3).fit(da.from_array(GAP, chunks=(100, -1)))
    assert selector.reason_ == "Selecting by separation, because there are missing values."
    assert set(selector.selected_[:2]) < {0, 1, 2}


def test_a_grid_is_rebuilt_in_its_own_unit_without_its_empty_cells():
    values = RANDOM.normal(size=(60, 3, 4))
    values[:, 0, 0] = np.nan
    values[:, 2, 1] *= 20
    field = xarray.DataArray(values, dims=("time", "y", "x"), name="t2m")
    result = dfs.AutoSelector(1).fit(dfs.open_dataset(field, sample_dim="time")).result_
    assert (result.method, list(result.selected)) == ("reconstruction", [9])


def test_a_fit_forgets_the_attributes_of_another_method():
    selector = dfs.AutoSelector(3).fit(X)
    assert hasattr(selector, "weights_")
    assert not hasattr(selector, "partial_fit")
    assert not hasattr(selector.fit(X, GROUPS), "weights_")


def test_it_transforms_scores_plans_and_takes_more_rows(tmp_path):
    table = mixed_table()
    table[:700].to_csv(tmp_path / "t.csv", index=False)
    selector = dfs.AutoSelector(4).partial_fit(tmp_path / "t.csv", "kind")
    selector = pickle.loads(pickle.dumps(selector)).partial_fit(table[700:], "kind")
    assert selector.result_.n_samples == len(table)
    assert selector.result_.diagnostics["auto"] == selector.reason_
    assert set(selector.transform(table)) == TELLING
    assert 0.3 < selector.score(table) < 0.7
    assert set(dfs.AutoSelector(4).fit_transform(tmp_path / "t.csv", "kind").columns) == TELLING
    assert "separation" in str(dfs.AutoSelector(4).plan(table, "kind"))
    assert dfs.AutoSelector(3).partial_fit(X).partial_fit(X).result_.n_samples == 600


def test_identifiers_are_left_out_for_every_method():
    frame = pd.DataFrame(X).add_prefix("c").assign(customer_no=RANDOM.permutation(10**5)[:300])
    for options in ({}, {"min_r2": 0.9}):
        with pytest.warns(dfs.SelectionWarning, match="customer_no"):
            assert "customer_no" not in dfs.AutoSelector(**options).fit(frame).result_.feature_names


@pytest.mark.filterwarnings("ignore::dfs.SelectionWarning")
@estimator_checks.parametrize_with_checks([dfs.AutoSelector()])
def test_it_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)
