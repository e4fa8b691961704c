"""`partial_fit` and `score`."""

import pickle
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.model_selection import GridSearchCV

import dfs
from tests import planted
from tests.oracles import columns
from tests.oracles import reconstruction as oracle

# The later rows have other means and scales, a class of their own, and a column that wakes up.
X = planted.with_zeros(np.abs(planted.factors(150, 14, n_factors=4)))
X[90:] *= np.linspace(0.5, 2, 14)
X[:90, 3] = 0
X[:90, 5] = 7
Y = np.array([*"ab" * 45, *"c" * 30, *"ac" * 15])
PARTS = [slice(90), slice(90, 120), slice(120, 149), slice(149, None)]
SELECTORS = {
    "reconstruction": dfs.ReconstructionSelector,
    "lossless": lambda _, **given: dfs.ReconstructionSelector(min_r2=0.3, scale="center", **given),
    "markov": partial(dfs.MarkovSelector, scale="zscore", n_neighbors=5),
    "variance": dfs.VarianceSelector,
    "fisher": dfs.FisherSelector,
    "chi2": partial(dfs.ChiSquaredSelector, selection="cover", scale="center"),
}


def in_parts(selector, values, labels=Y):
    for part in PARTS:
        selector = pickle.loads(pickle.dumps(selector.partial_fit(values[part], labels[part])))
    return selector


def assert_same_fit(actual, expected):
    np.testing.assert_allclose(actual.scores_, expected.scores_, atol=1e-7)
    assert list(actual.selected_) == list(expected.selected_)
    assert_frame_equal(actual.result_.explain(), expected.result_.explain())
    assert actual.result_.n_samples == expected.result_.n_samples


@pytest.mark.parametrize("make", SELECTORS.values(), ids=SELECTORS)
def test_parts_equal_one_fit(make, stored):
    assert_same_fit(in_parts(make(5, exclude=1), stored(X)), make(5, exclude=1).fit(stored(X), Y))


@pytest.mark.parametrize("kind", [dfs.MarkovSelector, dfs.VarianceSelector, dfs.FisherSelector])
@pytest.mark.parametrize("options", [{"scale": "l2"}, {"normalize": "counts"}], ids=str)
def test_scaled_rows_merge_too(kind, options):
    values, make = np.delete(X, 5, axis=1), partial(kind, 5, selection="cover", **options)
    assert_same_fit(in_parts(make(), values), make().fit(values, Y))


def test_only_the_new_rows_are_read_and_only_once():
    reads = []

    def lazy(values):
        array = da.from_array(values, chunks=(30, -1))
        return array.map_blocks(lambda block: reads.append(len(block)) or block, meta=array._meta)

    selector = dfs.ReconstructionSelector(5).fit(lazy(X[:90]))
    reads.clear()
    selector.partial_fit(lazy(X[90:]))
    assert sum(reads) == 60


@pytest.mark.usefixtures("tails_as_they_are")
def test_rows_are_added_on_workers_and_a_checkpoint_knows_the_earlier_ones(client, work_dir):
    make, new = SELECTORS["markov"], da.from_array(X[90:], chunks=(30, -1))
    for first in (0, 40):
        selector = make(5).fit(X[first:90]).partial_fit(new)
        assert_same_fit(selector, make(5).fit(X[first:]))


def test_new_rows_that_have_only_moved_are_no_tail():
    values = planted.factors(400, 14)
    values[200:, 3] += 60
    updated = dfs.MarkovSelector(5).fit(values[:200]).partial_fit(values[200:])
    assert_same_fit(updated, dfs.MarkovSelector(5).fit(values))


def test_wide_data_keeps_its_candidates():
    values = planted.factors(150, 4200, n_factors=4)
    selector = in_parts(dfs.VarianceSelector(5), values)
    assert list(selector.selected_) == list(np.argsort(-values.var(axis=0))[:5])
    selector = dfs.ReconstructionSelector(5).fit(values[:90]).partial_fit(values[90:])
    table, Z = selector.result_.explain(), columns.design(values, "zscore")
    known = table["r2"].notna()
    assert known.sum() >= 2000
    np.testing.assert_allclose(
        table["r2"][known], oracle.held_out_r2(Z, selector.selected_)[known], atol=1e-7
    )
    with pytest.raises(dfs.InputError, match="only up to 4,096 columns"):
        dfs.MarkovSelector(5, selection="top").fit(values[:20]).partial_fit(values[20:30])


def test_new_rows_may_be_a_batch_of_their_own(stored):
    values, batch = planted.factors(150, 14), np.repeat([0, 1, 2], 50)
    values[100:, 2] += 9
    with pytest.warns(dfs.SelectionWarning, match="batch explains"):
        whole = dfs.ReconstructionSelector(5).fit(stored(values), batch=batch)
    selector = dfs.ReconstructionSelector(5).fit(stored(values[:100]), batch=batch[:100])
    with pytest.raises(dfs.InputError, match="earlier rows had batch"):
        selector.partial_fit(values[100:])
    assert_same_fit(selector.partial_fit(stored(values[100:]), batch=batch[100:]), whole)


@pytest.mark.parametrize("code", [9999, -7777])
@pytest.mark.parametrize("kind", [dfs.ReconstructionSelector, dfs.MarkovSelector])
def test_new_rows_of_codes_give_the_picks_of_one_fit(kind, code):
    values = planted.factors(400, 14)
    values[390:] = code
    updated, whole = kind(5).fit(values[:390]).partial_fit(values[390:]), kind(5).fit(values)
    assert updated.selected_.tolist() == whole.selected_.tolist()
    assert updated.result_.diagnostics["coded_columns"] == list(range(14))
    np.testing.assert_allclose(updated.scores_, whole.scores_, atol=1e-3)


def test_missing_values_are_filled_with_the_means_of_the_first_fit():
    holed, filled = X.copy(), X.copy()
    holed[90:, 0], filled[90:, 0] = np.nan, X[:90, 0].mean()
    make = partial(dfs.ReconstructionSelector, 5, nan_policy="mean")
    assert_same_fit(make().fit(holed[:90]).partial_fit(holed[90:]), make().fit(filled))
    with pytest.raises(dfs.InputError, match=r"no value in these columns.*x0"):
        make(nan_policy="drop_empty").fit(holed[:90]).partial_fit(holed[90:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="c2"), "yet now missing:\n- c2"),
        (lambda frame: frame.rename(columns={"c2": "other"}), "unseen at fit time:\n- other"),
        (lambda frame: frame.assign(c2=np.nan), "NaN in these columns: c2"),
    ],
)
def test_refused_rows_leave_the_fit_as_it_was(change, message):
    frame = pd.DataFrame(X).add_prefix("c")
    selector = dfs.ReconstructionSelector(5).fit(frame[:90])
    for call in (selector.partial_fit, selector.score):
        with pytest.raises(dfs.InputError, match=message):
            call(change(frame[90:]))
    assert_same_fit(selector.partial_fit(X[90:]), dfs.ReconstructionSelector(5).fit(frame))
    assert list(selector.feature_names_in_) == list(frame)


def test_the_scale_cannot_change_between_parts():
    selector = dfs.ReconstructionSelector(5).fit(X[:90]).set_params(scale="center")
    with pytest.raises(dfs.InputError, match="earlier rows had scale='auto'"):
        selector.partial_fit(X[90:])


def test_other_selectors_lack_partial_fit():
    others = [
        dfs.BalancedSpectralSelector(),
        dfs.RandomSelector(),
        dfs.MarkovSelector(prior="f_stat"),
    ]
    others += [dfs.MarkovSelector(similarity="jaccard")]
    assert not any(hasattr(selector, "partial_fit") for selector in others)


@pytest.mark.parametrize("width", [14, 4200])
def test_score_is_the_share_that_the_fits_least_squares_rebuilds(width, stored):
    values = planted.factors(90, width, n_factors=4) * np.linspace(1, 3, width)
    first, later = values[:60], values[60:] + 0.5
    selector = dfs.VarianceSelector(5, selection="threshold", max_redundancy=1, scale="zscore")
    picks = selector.fit(stored(first)).selected_
    old, new = ((rows - first.mean(axis=0)) / first.std(axis=0) for rows in (first, later))
    errors = new - new[:, picks] @ np.linalg.lstsq(old[:, picks], old, rcond=None)[0]
    expected = 1 - np.square(errors).mean(axis=0).sum() / new.var(axis=0).sum()
    assert selector.score(stored(later)) == pytest.approx(expected)
    assert selector.score(first) == pytest.approx(oracle.explained(old, picks))


@pytest.mark.parametrize("names", [range(14), [f"x{j}" for j in range(14)], np.arange(14) / 2])
def test_new_rows_are_matched_by_name(names):
    frame = pd.DataFrame(X, columns=names)
    fitted = dfs.ReconstructionSelector(4).fit(frame[:90])
    turned = dfs.open_dataset(frame.iloc[90:, ::-1])
    assert fitted.score(turned) == pytest.approx(fitted.score(X[90:]))
    assert_same_fit(fitted.partial_fit(turned), dfs.ReconstructionSelector(4).fit(frame))


def test_sparse_rows_are_matched_by_name_and_only_score_passes_over_a_new_column():
    anndata = pytest.importorskip("anndata")
    cells = anndata.AnnData(sparse.csr_matrix(X))
    cells.var_names = list("abcdefghijklmn")
    fitted = dfs.ReconstructionSelector(4).fit(cells[:90, 1:].copy())
    turned = cells[90:, ::-1].copy()
    assert fitted.score(turned) == pytest.approx(fitted.score(X[90:, 1:]))
    with pytest.raises(dfs.InputError, match="that the earlier ones lack: a"):
        fitted.partial_fit(turned)
    fitted.partial_fit(turned[:, :-1].copy())
    assert_same_fit(fitted, dfs.ReconstructionSelector(4).fit(cells[:, 1:].copy()))


def test_a_grid_search_needs_no_labels():
    search = GridSearchCV(dfs.MarkovSelector(), {"n_features_to_select": [1, 6, 3]}, cv=2)
    assert search.fit(planted.factors(80, 12)).best_params_ == {"n_features_to_select": 6}
