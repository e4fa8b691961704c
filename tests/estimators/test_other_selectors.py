"""What SPEC, MCFS, UDFS, NDFS and the baselines owe their users alike."""

from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import estimator_checks

import dfs
from tests import planted
from tests.blocks.test_passes import Log, logged

X, LABELS, INFORMATIVE = planted.clusters(60, 10)
X = X - X.min(axis=0)

ON_A_GRAPH = {
    "spec": partial(dfs.SPECSelector, criterion="phi3", n_clusters=3),
    "mcfs": partial(dfs.MCFSSelector, n_clusters=2),
    "udfs": partial(dfs.UDFSSelector, n_clusters=3),
    "ndfs": partial(dfs.NDFSSelector, n_clusters=3),
}
SELECTORS = ON_A_GRAPH | {
    "variance": partial(dfs.VarianceSelector),
    "fisher": partial(dfs.FisherSelector),
    "chi2": partial(dfs.ChiSquaredSelector),
    "random": partial(dfs.RandomSelector),
}


@pytest.mark.filterwarnings("ignore:criterion is not")  # the checks set n_clusters
@estimator_checks.parametrize_with_checks([make.func() for make in SELECTORS.values()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.parametrize("selection", ["top", "cover", "threshold"])
def test_keep_exclude_and_constants_under_each_rule(name, selection):
    options = {"selection": selection, "keep": [9], "exclude": [0, 1]}
    options |= {"max_redundancy": 0.9} if selection == "threshold" else {}
    fitted = SELECTORS[name](4, **options).fit(np.c_[X, np.ones(len(X))], LABELS)
    assert fitted.selected_[0] == 9
    assert sorted(fitted.ranking_[[0, 1, 10]]) == [9, 10, 11]
    assert fitted.scores_[10] == fitted.scores_.min()
    assert np.isfinite(fitted.scores_).all()


@pytest.mark.parametrize("name", ["spec", "udfs", "ndfs", "fisher"])
def test_planted_columns_come_first(name):
    for data, labels, informative in (planted.clusters(), planted.documents()):
        assert sorted(SELECTORS[name](6).fit(data, labels).selected_) == list(informative)


@pytest.mark.parametrize("name", sorted(SELECTORS.keys() - {"random"}))
def test_equal_columns_tie_and_the_first_win(name):
    assert list(SELECTORS[name](2).fit(np.tile(X[:, :1], 5), LABELS).selected_) == [0, 1]


@pytest.mark.parametrize("name", ON_A_GRAPH)
def test_one_graph_serves_without_being_built_again(name):
    graph, alone = dfs.LaplacianSelector(4).fit(X).graph_, SELECTORS[name](4).fit(X)
    given = SELECTORS[name](4, graph=graph).fit(X)
    assert_allclose(given.scores_, alone.scores_)
    assert alone.result_.stage_seconds.keys() - given.result_.stage_seconds.keys() == {"graph"}


@pytest.mark.parametrize("name", ON_A_GRAPH)
def test_workers_give_the_same_answer_and_resume_it(client, tmp_path, name):
    make = partial(SELECTORS[name], 4, **({"tol": 0.01} if name == "ndfs" else {}))
    expected = make().fit(X)
    with dask.config.set({"dfs.gather-limit": 0, "dfs.work-dir": str(tmp_path)}):
        for _ in range(2):
            fitted = make().fit(da.from_array(X, chunks=(35, -1)))
            assert_allclose(fitted.scores_, expected.scores_, atol=1e-4)
            assert_array_equal(fitted.selected_, expected.selected_)
    assert name == "spec" or name in fitted.result_.diagnostics["resumed"]


@pytest.mark.parametrize("name", SELECTORS)
def test_the_plan_counts_the_passes(tmp_path, name):
    log, selector = Log(tmp_path / "reads"), SELECTORS[name](4)
    lazy = da.from_array(X, chunks=(20, -1)).map_blocks(logged, log, meta=np.empty((0, 0)))
    stages = selector.plan(lazy).to_frame()
    assert log.passes() == 0
    rounds = np.where(stages["each_round"], selector.fit(lazy, LABELS).n_iter_, 1)
    # An iteration takes one pass to start.
    assert log.passes() == stages["passes"] @ rounds + stages["each_round"].sum()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("spec", {"criterion": 2}),
        ("mcfs", {"n_clusters": 61}),
        ("mcfs", {"n_clusters": 0}),
        ("udfs", {"ridge": 0}),
        ("udfs", {"max_neighborhoods": 0}),
        ("ndfs", {"beta": 1}),
    ],
)
def test_a_bad_parameter_is_named(name, options):
    with pytest.raises(dfs.InputError, match=next(iter(options))):
        SELECTORS[name](4, **options).fit(X)
