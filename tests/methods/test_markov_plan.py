"""The options of the Markov selector keep to scikit-learn's rules, and to the plan's passes."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.utils import estimator_checks

import dfs
from tests import planted
from tests.blocks.test_passes import Log, logged

X, LABELS, _ = planted.clusters(80, 10)
OPTIONS = [
    {"similarity": "cosine"},
    {"similarity": "euclidean", "quantile": 0.5},
    {"similarity": "manhattan", "threshold": 0.3},
    {"similarity": "mutual_info", "prior": "mutual_info"},
    {"prior": "correlation", "modalities": [range(3)], "components": "largest"},
    {"prior": "f_stat", "feedback": Ridge()},
]


@estimator_checks.parametrize_with_checks(
    [dfs.MarkovSelector(similarity="mutual_info", prior="f_stat", components="largest")]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_plan_counts_the_passes(tmp_path, options):
    log, selector = Log(tmp_path / "reads"), dfs.MarkovSelector(3, **options)
    lazy = da.from_array(X, chunks=(20, -1)).map_blocks(logged, log, meta=np.empty((0, 0)))
    plan = selector.plan(lazy).to_frame()
    feedback = selector.fit(lazy, LABELS).result_.diagnostics.get("feedback")
    rounds = len(feedback["changed_picks"]) if feedback else 0
    assert log.passes() == (plan["passes"] * np.where(plan["each_round"], rounds, 1)).sum()


@pytest.mark.filterwarnings("ignore:Model feedback did not converge")
def test_all_options_together_on_workers(request):
    transitions = {
        "modalities": [range(3)],
        "domain_graph": planted.path(10),
        "components": "largest",
    }
    learning = {"prior": "f_stat", "feedback": Ridge(), "feedback_rounds": 1}
    selector = dfs.MarkovSelector(3, similarity="cosine", tol=0.5, **transitions, **learning)
    expected = selector.fit(sparse.csr_array(X), LABELS).scores_
    request.getfixturevalue("client")
    with dask.config.set({"dfs.gather-limit": 0}):
        assert_allclose(selector.fit(sparse.csr_array(X), LABELS).scores_, expected)
