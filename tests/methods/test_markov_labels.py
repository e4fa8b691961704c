"""Priors from labels, and model feedback."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import f_classif, r_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mutual_info_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import ExtraTreeClassifier

import dfs
from tests import planted
from tests.oracles import graphs, spectra
from tests.oracles.draws import sample_rows
from tests.oracles.similarities import bins

X, LABELS, _ = planted.clusters()
X = planted.with_zeros(X)
KNOWN = np.arange(len(X)) % 3 > 0
PARTLY = np.where(KNOWN, LABELS, np.nan)
PRIORS = {
    "f_stat": f_classif(X[KNOWN], LABELS[KNOWN])[0],
    "mutual_info": np.array([mutual_info_score(bins(x)[KNOWN], LABELS[KNOWN]) for x in X.T]),
    "correlation": np.abs(r_regression(X[KNOWN], LABELS[KNOWN])),
}


def shares(values):
    return values / values.sum()


@pytest.mark.parametrize("name", PRIORS)
def test_unlabelled_rows_count_in_the_graph_and_not_in_the_prior(placement, stored, name):
    selector = dfs.MarkovSelector(3, prior=name, missing_label=-1, n_neighbors=4, scale="zscore")
    selector.fit(stored(X), np.where(KNOWN, LABELS, -1))
    assert_allclose(selector.prior_, shares(PRIORS[name]))
    expected = spectra.stationary(graphs.feature_graph(X, 4), 0.85, PRIORS[name])
    assert_allclose(selector.scores_, expected, atol=1e-8)


@pytest.mark.parametrize("name", PRIORS)
def test_labels_follow_any_chunks_and_a_sample(name):
    rows, lazy = sample_rows(len(X), 50, 0), da.from_array(X, chunks=(17, -1))
    sampled = dfs.MarkovSelector(3, prior=name, max_samples=50)
    expected = dfs.MarkovSelector(3, prior=name).fit(X[rows], PARTLY[rows]).prior_
    for values, y in [
        (lazy, PARTLY),
        (lazy, da.from_array(PARTLY, 50)),
        (X, da.from_array(PARTLY)),
    ]:
        assert_allclose(sampled.fit(values, y).prior_, expected)


def test_labels_by_the_name_of_their_column(tmp_path):
    kinds = np.where(KNOWN, np.array(["a", "b", "c"])[LABELS], "")
    pd.DataFrame(X).add_prefix("c").assign(kind=kinds).to_csv(tmp_path / "x.csv", index=False)
    data = dfs.open_dataset(tmp_path / "x.csv", labels="kind")
    selector = dfs.MarkovSelector(3, prior="f_stat")
    assert_allclose(selector.fit(data, "kind").prior_, shares(PRIORS["f_stat"]), rtol=1e-4)
    with pytest.raises(dfs.InputError, match="no label column 'sort'"):
        selector.fit(data, "sort")


@pytest.mark.parametrize("name", PRIORS)
def test_a_column_that_is_the_label_and_one_that_is_constant_where_labelled(name):
    more = np.column_stack([LABELS, np.where(KNOWN, 0.1, X[:, 0]), X])
    prior = dfs.MarkovSelector(3, prior=name).fit(more, PARTLY).prior_
    assert (prior.argmax(), prior[1]) == (0, 0)


def test_correlation_with_two_classes_of_text():
    selector = dfs.MarkovSelector(3, prior="correlation").fit(X, np.where(LABELS, "yes", "no"))
    assert_allclose(selector.prior_, shares(np.abs(r_regression(X, LABELS > 0))))


def two_topics():
    """Twelve columns follow one factor, and six the factor that y follows."""
    random = np.random.default_rng(0)
    factors = random.standard_normal((300, 2))
    return factors[:, [0] * 12 + [1] * 6] + random.standard_normal((300, 18)), factors[:, 1]


@pytest.mark.parametrize(
    "model",
    [LogisticRegression(), make_pipeline(ExtraTreeClassifier(max_depth=3, max_features=None))],
)
def test_feedback_moves_the_picks_to_what_the_model_uses(model):
    values, factor = two_topics()
    y = np.where(np.arange(300) % 4, np.where(factor > 0, "high", "low"), None)
    before = dfs.MarkovSelector(4).fit(values).selected_
    fitted = dfs.MarkovSelector(4, feedback=model).fit(values, y)
    assert (fitted.selected_ >= 12).sum() > (before >= 12).sum()
    assert fitted.result_.diagnostics["feedback"]["changed_picks"][0] > 0


def test_one_round_of_feedback_blends_standardised_coefficients(placement, stored):
    values, y = two_topics()
    picks = np.sort(dfs.MarkovSelector(4).fit(values).selected_)
    weights = np.abs(Ridge().fit((values / values.std(axis=0))[:, picks], y).coef_)
    expected = np.full(18, 0.3 / 18)
    expected[picks] += 0.7 * shares(weights)
    options = {"feedback_weight": 0.7, "feedback_rounds": 1, "scale": "zscore"}
    with pytest.warns(ConvergenceWarning, match="feedback_rounds"):
        fitted = dfs.MarkovSelector(4, feedback=Ridge(), **options).fit(stored(values), y)
    assert_allclose(fitted.prior_, expected)


@pytest.mark.parametrize(
    ("options", "y", "words"),
    [
        ({"prior": "f_stat"}, None, "requires y"),
        ({"prior": "anova"}, LABELS, "prior must be one of"),
        ({"prior": "correlation"}, np.ones(120), "fewer than 2"),
        ({"prior": "correlation"}, LABELS.astype(str), "numbers or two classes"),
        ({"feedback": "forest"}, LABELS, "scikit-learn model"),
        ({"feedback": KNeighborsClassifier()}, LABELS, "has no coef_"),
        ({"feedback": Ridge()}, np.full(120, np.nan), "no labelled rows"),
    ],
)
def test_refusals(options, y, words):
    with pytest.raises(dfs.InputError, match=words):
        dfs.MarkovSelector(3, **options).fit(X, y)


def test_a_model_that_does_not_suit_the_labels_is_named():
    with pytest.raises(dfs.InputError, match=r"Ridge.*classifier"):
        dfs.MarkovSelector(3, feedback=Ridge()).fit(X, np.array(list("abc"))[LABELS])


def test_a_prior_is_resumed_only_for_the_same_labels_and_statistic(work_dir):
    def resumes(prior, y):
        fitted = dfs.MarkovSelector(3, prior=prior).fit(X, y)
        return "prior" in fitted.result_.diagnostics["resumed"]

    texts = np.array(list("aab"))[LABELS]
    fits = ("f_stat", LABELS), ("f_stat", PARTLY), ("f_stat", texts), ("mutual_info", texts)
    assert not any(resumes(*fit) for fit in fits)
    assert all(resumes(*fit) for fit in fits)
