"""`partial_fit` counts no row twice, and takes wild rows as one fit does."""

import pickle
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import dfs
from dfs.kernels.screening import RowSketch
from dfs.selection.summary import SeenRows

SELECTORS = {
    "reconstruction": dfs.ReconstructionSelector,
    "markov": dfs.MarkovSelector,
    "ranks": partial(dfs.MarkovSelector, scale="rank"),
    "variance": dfs.VarianceSelector,
    "fisher": dfs.FisherSelector,
    "chi2": dfs.ChiSquaredSelector,
    "recoded": dfs.SeparationSelector,
    "means": partial(dfs.SeparationSelector, scale="zscore"),
    "counts": partial(dfs.SeparationSelector, normalize="counts"),
}
every_method = pytest.mark.parametrize("make", SELECTORS.values(), ids=SELECTORS)


def groups(n_rows=1500):
    """Five groups, which the first columns tell apart, each less well than the one before."""
    random = np.random.default_rng(0)
    labels, values = random.integers(5, size=n_rows), random.normal(size=(n_rows, 16))
    values[:, :8] += random.normal(size=(5, 8))[labels] * np.geomspace(3, 0.3, 8)
    return (5 * values + 60).astype(np.float32).astype(float), labels


X, Y = groups()


@every_method
def test_known_rows_are_refused_and_change_nothing(make):
    selector = make(3).fit(X[:1000], Y[:1000]).partial_fit(X[1000:1200], Y[1000:1200])
    result = selector.result_
    shuffled = np.random.default_rng(0).permutation(1000)
    for rows in (shuffled, slice(1000, 1200), slice(1200), slice(None), slice(1100, 1300)):
        with pytest.raises(dfs.InputError, match=r"already has.*Give only the rows that it lacks"):
            selector.partial_fit(X[rows], Y[rows])
    assert selector.result_ is result
    selector = pickle.loads(pickle.dumps(selector))
    with pytest.raises(dfs.InputError, match="these same 1,000 rows"):
        selector.partial_fit(da.from_array(X[:1000].astype("f4"), chunks=(300, -1)), Y[:1000])
    assert selector.partial_fit(X[1200:], Y[1200:]).result_.n_samples == 1500


def test_categories_repeat_by_chance_but_not_exactly():
    def sample(seed, size=1000):
        levels = np.random.default_rng(seed).choice(["a", "b", "c"], (size, 4))
        return pd.DataFrame(levels, columns=["u", "v", "w", "kind"])

    selector = dfs.AutoSelector(2).fit(first := sample(0), "kind")
    for more in (sample(1), first[:1], first[:1], first[:3]):
        selector.partial_fit(more, "kind")
    assert selector.result_.n_samples == 2005
    with pytest.raises(dfs.InputError, match="these same 1,000 rows"):
        selector.partial_fit(first[::-1], "kind")


def test_a_piece_in_which_a_category_is_all_question_marks_is_known(tmp_path):
    table = pd.DataFrame(X).add_prefix("c").assign(payer=["?"] * 500 + ["own", "state"] * 500, y=Y)
    table.to_csv(tmp_path / "all.csv", index=False)
    table[:500].to_csv(tmp_path / "first.csv", index=False)
    selector = dfs.AutoSelector(3).fit(tmp_path / "all.csv", "y")
    with pytest.raises(dfs.InputError, match="about 100% of these 500 rows"):
        selector.partial_fit(tmp_path / "first.csv", "y")


def test_the_very_rows_of_a_tiny_fit_count_once():
    selector = dfs.VarianceSelector(3).fit(X[:30])
    with pytest.warns(dfs.SelectionWarning, match="not added again"):
        assert selector.partial_fit(X[:30]).result_.n_samples == 30


def test_fresh_samples_raise_no_alarm_however_often_rows_repeat():
    random = np.random.default_rng(0)
    for _ in range(500):
        n_old, n_new, n_levels = np.exp(random.uniform(0, [9, 9, 12])).astype(int)
        draws = random.zipf(random.uniform(1.05, 2), n_old + n_new) % n_levels
        old, new = map(RowSketch.of, np.split(draws[:, None].astype(float), [n_old]))
        seen = SeenRows.of(old, None)
        assert (seen.has_exactly(new), seen.share_of(new)) == (False, 0)


def test_a_sketch_depends_on_neither_chunks_nor_order_nor_storage():
    values = np.random.default_rng(0).choice([0, -0.0, 0.1, np.nan, -3], (80_000, 6))
    whole = RowSketch.of(values)
    parts = RowSketch.of(sparse.csr_array(values[5000:])) + RowSketch.of(
        values[4999::-1].astype("f4")
    )
    for name, expected in vars(whole).items():
        assert_array_equal(getattr(parts, name), expected)
    distinct = np.unique(np.nan_to_num(values[:1000], nan=7) + 0, axis=0, return_counts=True)[1]
    assert sorted(RowSketch.of(values[:1000]).counts) == sorted(distinct)


@every_method
@pytest.mark.parametrize("wild", [9999, 7777, 1e30, 400, "scattered"])
def test_a_few_wild_rows_give_the_picks_of_one_fit(make, wild):
    values = X.copy()
    values[-10:] = np.random.default_rng(1).integers(10**7, size=(10, 16))
    if wild != "scattered":
        values[-10:] = wild
    updated = make(3).fit(values[:-10], Y[:-10]).partial_fit(values[-10:], Y[-10:])
    assert set(updated.selected_) == set(make(3).fit(values, Y).selected_)
