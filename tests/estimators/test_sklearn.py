import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import dfs
from tests import planted

X, LABELS, INFORMATIVE = planted.clusters()
FRAME = pd.DataFrame(X, index=range(500, 620)).add_prefix("gene ")


@estimator_checks.parametrize_with_checks(
    [
        dfs.BalancedSpectralSelector(),
        dfs.LaplacianSelector(),
        dfs.MarkovSelector(),
        dfs.ReconstructionSelector(0.5),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_the_checks_of_names_and_output(make_selector, check):
    check(make_selector.func.__name__, make_selector())


def test_a_pipeline_carries_names_through_two_selectors(make_selector):
    steps = StandardScaler(), make_selector(10), SelectKBest(k=3), LogisticRegression()
    pipeline = make_pipeline(*steps).set_output(transform="pandas").fit(FRAME, LABELS)
    assert set(pipeline[-1].feature_names_in_) <= set(FRAME.columns[INFORMATIVE])
    assert pipeline.score(FRAME, LABELS) > 0.9


def test_a_grid_search_tunes_the_count(make_selector):
    pipeline = Pipeline([("select", make_selector()), ("classify", LogisticRegression())])
    grid = {"select__n_features_to_select": np.array([1, 6])}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, LABELS)
    assert search.best_params_ == {"select__n_features_to_select": 6}


def test_a_pipeline_of_dask_ml_steps_stays_lazy(make_selector):
    scalers = pytest.importorskip("dask_ml.preprocessing")
    clusterers = pytest.importorskip("dask_ml.cluster")
    lazy = da.from_array(X, chunks=(60, -1))
    kmeans = clusterers.KMeans(3, oversampling_factor=20, init_max_iter=1, random_state=0)
    pipeline = make_pipeline(scalers.StandardScaler(), make_selector(6), kmeans).fit(lazy)
    assert isinstance(pipeline[:2].transform(lazy), da.Array)
    assert adjusted_rand_score(LABELS, pipeline.predict(lazy).compute()) > 0.9


def test_pandas_output_names_the_columns_of_an_array(make_selector):
    selector = clone(make_selector(3).set_output(transform="pandas"))
    assert list(selector.fit_transform(X)) == [f"x{j}" for j in sorted(selector.selected_)]


def test_global_pandas_output_leaves_lazy_input_lazy(make_selector):
    with sklearn.config_context(transform_output="pandas"):
        assert isinstance(make_selector(3).fit_transform(da.from_array(X)), da.Array)


def test_a_graph_passes_from_one_selector_to_a_clone_of_another(placement):
    first = dfs.BalancedSpectralSelector(6, n_clusters=3, subspace=True).fit(X)
    second = clone(dfs.LaplacianSelector(6, graph=first.graph_)).fit(X)
    assert_array_equal(second.ranking_, dfs.LaplacianSelector(6).fit(X).ranking_)


def test_a_refit_forgets_the_earlier_data():
    selector = dfs.MarkovSelector(3).fit(FRAME).fit(da.from_array(X[:, :5]))
    assert selector.n_features_in_ == 5
    assert not hasattr(selector, "feature_names_in_")
    with pytest.raises(ValueError, match="NaN"):
        selector.fit(X * np.nan)
    with pytest.raises(NotFittedError):
        selector.transform(X)
