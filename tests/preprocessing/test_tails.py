"""Codes and long tails decide no pick, and what only looks like them is left alone."""

import re

import anndata
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import dfs
from dfs.preprocessing.steps import CompressTails
from dfs.registry import SELECTORS, selector_class
from dfs.result.views import remarks
from tests.preprocessing import dirt
from tests.preprocessing.dirt import SIGNAL, fitted

KINDS = [dfs.BalancedSpectralSelector, dfs.MarkovSelector, dfs.SeparationSelector]
N = 1000


def in_a_run(code, n_rows, columns):
    def spoil(X, random):
        X[np.ix_(random.choice(len(X), n_rows, replace=False), columns)] = code

    return spoil


def in_cells(share, draw):
    def spoil(X, random):
        cells = random.random(X.shape) < share
        X[cells] = draw(random, cells.sum())

    return spoil


def log_normal(X, random):
    X[:, 8:] = np.exp(2 * X[:, 8:])


def other_units(X, random):
    X[:3] *= 1000


DIRT = {
    "a run of 9999": in_a_run(9999, 20, [20, 21]),
    "a long run of -9999": in_a_run(-9999, 100, [3, 20, 21]),
    "a code of its own": in_a_run(7777, 20, range(20, 30)),
    "NetCDF's code": in_a_run(9.97e36, 1, range(40)),
    "cells of 9999": in_cells(0.002, lambda random, count: 9999),
    "wild cells": in_cells(0.002, lambda random, count: random.uniform(1e3, 1e5, count)),
    "log-normal noise": log_normal,
    "rows in other units": other_units,
}


def spoilt(name, seed=0):
    X, _ = dirt.groups(N, seed)
    DIRT[name](X, np.random.default_rng(seed + 10))
    return X


def told(selector):
    return " ".join(remarks(selector.result_))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", DIRT)
def test_far_values_decide_no_pick_and_the_result_says_what_was_done(kind, name):
    for seed in range(3):
        selector = kind(6).fit(spoilt(name, seed))
        assert set(selector.selected_) <= SIGNAL
        assert re.search("taken as missing|were compressed|cut into bins", told(selector))


@pytest.mark.parametrize("name", DIRT)
def test_the_form_of_the_input_does_not_matter(name):
    X, selector = spoilt(name), dfs.MarkovSelector(6, scale="zscore")
    expected = selector.fit(X).scores_
    for form in (sparse.csr_array(X), da.from_array(X.astype("f4"), chunks=(333, -1))):
        np.testing.assert_allclose(selector.fit(form).scores_, expected, rtol=1e-3)


def test_the_step_is_the_formula():
    X = np.random.default_rng(0).standard_cauchy((501, 3))
    distances = np.abs(X - (median := np.median(X, axis=0)))
    spread = np.sort(distances, axis=0)[1 + int(0.75 * 499)] / 1.15034938
    z = distances / spread
    z = np.minimum(z, 4) + np.log1p(np.log1p(np.maximum(z - 4, 0)))
    step = CompressTails.of(X)
    np.testing.assert_allclose(step(X), median + np.sign(X - median) * z * spread, atol=1e-7)
    np.testing.assert_array_equal(step(bad := np.array([[np.nan, np.inf, -np.inf]])), bad)


def test_a_code_is_filled_with_the_median_and_so_is_a_missing_value_beside_it():
    X, labels = dirt.groups(301)
    X[:30, 2], X[30:40, 2] = 9999, np.nan
    found = dfs.FisherSelector(6, nan_policy="mean").fit(X, labels)
    X[:40, 2] = np.nanmedian(X[:, 2])
    np.testing.assert_allclose(found.scores_, dfs.FisherSelector(6).fit(X, labels).scores_)


def test_a_column_that_varies_only_by_a_code_is_constant_but_a_flag_is_not():
    X, labels = dirt.groups(N)
    X[:, 20:23] = 0
    X[:20, 20], X[:3, 21], X[:1, 22] = 9999, 5000, 1
    selector = dfs.FisherSelector(6).fit(X, labels)
    assert selector.result_.diagnostics["constant_columns"] == [20]


def test_a_long_tail_that_passes_through_999_has_no_code():
    X = np.random.default_rng(0).lognormal(1, 2, (N, 4)).round()
    X[:4, 0] = 99, 99, 999, 2500
    assert "coded_columns" not in dfs.MarkovSelector(2).fit(X).result_.diagnostics


def test_a_group_that_lies_far_out_is_no_tail():
    X, _ = dirt.groups(N)
    X[:20, 20:23] += 40
    assert "compressed_columns" not in dfs.MarkovSelector(6).fit(X).result_.diagnostics


@pytest.mark.parametrize("shift", [30, 3000])
def test_a_rare_class_is_not_taken_for_dirt(shift):
    for seed in range(3):
        X, labels = dirt.groups(2000, seed)
        X[:8, 10:], labels[:8] = X[:8, 10:] + shift, 5
        selector = dfs.SeparationSelector(6).fit(X, labels)
        assert selector.selected_.max() >= 10
        assert (selector.labels_[:8] == 5).all()


def test_variance_and_chi_squared_take_the_values_as_given():
    X, labels = np.abs(spoilt("wild cells")), np.arange(N) % 2
    X[:9, 5] = 9999
    np.testing.assert_allclose(dfs.VarianceSelector(3).fit(X).scores_, X.var(axis=0))
    sums = np.array([X[labels == label].sum(axis=0) for label in (0, 1)])
    expected = ((sums - sums.mean(axis=0)) ** 2 / sums.mean(axis=0)).sum(axis=0)
    np.testing.assert_allclose(dfs.ChiSquaredSelector(3).fit(X, labels).scores_, expected)


@pytest.mark.filterwarnings("ignore:BSFS selects")
def test_few_rows_are_enough_with_the_default_number_of_clusters():
    fits = [dfs.BalancedSpectralSelector(6).fit(dirt.groups(200, seed)[0]) for seed in range(10)]
    assert sum(set(fit.selected_) <= SIGNAL for fit in fits) >= 9


@pytest.mark.parametrize("far", ["9999", "scattered", "a group"])
@pytest.mark.parametrize("is_wide", [False, True])
def test_shared_far_values_make_no_column_redundant(far, is_wide, shrink):
    if is_wide:
        shrink(WIDEST_HELD_GRAM=45, MOST_CANDIDATES=45, FEWEST_CANDIDATES=20, LEAST_RANK=8)
    random = np.random.default_rng(0)
    X = np.pad(random.normal(size=(2000, 40)), ((0, 0), (0, 10)))
    X[:40, :10] += {"scattered": random.uniform(1e3, 1e4, (40, 1))}.get(far, 80)
    if far == "9999":
        X[:40, :10] = 9999
    result = dfs.ReconstructionSelector(min_r2=0.95).fit(X).result_
    assert sorted(result.selected) == list(range(40))


def test_of_sparse_columns_that_share_a_large_value_only_a_true_copy_goes(stored):
    random = np.random.default_rng(0)
    X = random.uniform(1, 2, (1000, 6)) * (random.random((1000, 6)) < 0.03)
    X[7, :2] = 5000
    X[:, 2] = X[:, 1]
    picks = dfs.ReconstructionSelector(min_r2=0.95).fit(stored(X)).selected_
    assert sorted(picks) == [0, 1, 3, 4, 5]


def test_an_exact_sum_of_long_tailed_columns_still_goes_and_is_rebuilt():
    X = np.random.default_rng(0).lognormal(0, 2, (N, 4))
    X[:, 3] = X[:, 0] + X[:, 1]
    selector = dfs.ReconstructionSelector(min_r2=0.9999).fit(X)
    assert len(selector.selected_) == 3
    np.testing.assert_allclose(selector.result_.reconstruct(selector.transform(X)), X, atol=1e-6)


@pytest.mark.parametrize("name", ["a code of its own", "rows in other units"])
def test_far_values_do_not_decide_a_count_of_picks_for_reconstruction(name):
    assert set(dfs.ReconstructionSelector(3).fit(spoilt(name)).selected_) <= SIGNAL


@pytest.mark.parametrize("kind", [dfs.ReconstructionSelector, dfs.MarkovSelector])
@pytest.mark.parametrize("first", [N, 600])
def test_least_squares_and_the_score_are_of_the_real_values(kind, first, tmp_path):
    X = spoilt("log-normal noise")
    selector = kind(12).fit(X[:first])
    if first < N:
        selector.partial_fit(X[first:])
    selector.result_.save(tmp_path / "run")
    design = np.c_[selector.transform(X), np.ones(N)]
    expected = design @ np.linalg.lstsq(design, X, rcond=None)[0]
    rebuilt = dfs.load_result(tmp_path / "run").reconstruct(design[:, :-1])
    np.testing.assert_allclose(rebuilt, expected, atol=1e-6)
    assert selector.score(X) == pytest.approx(
        1 - ((X - expected).var(axis=0) / X.var(axis=0)).mean()
    )


def uneven_counts(seed):
    """Genes 0 to 19 mark four types. Genes 20 to 59 are high, and follow only the depth."""
    random = np.random.default_rng(seed)
    rates = np.tile(np.r_[np.full(20, 0.3), np.full(40, 40), np.full(140, 0.5)], (600, 1))
    rates[:, :20] += 6 * (np.arange(600)[:, None] % 4 == np.arange(20) // 5)
    return random.poisson(rates * random.lognormal(0, 0.6, (600, 1))).astype(np.float32)


@pytest.mark.parametrize("kind", KINDS)
def test_raw_counts_give_the_markers_and_not_the_depth(kind, stored):
    for seed in range(2):
        selector, _ = fitted(kind(6), anndata.AnnData(stored(uneven_counts(seed))))
        assert selector.selected_.max() < 20


@pytest.mark.parametrize("method", SELECTORS)
def test_each_selector_says_whether_it_normalised_counts(method):
    labels = np.arange(100) % 2 if method in ("fisher", "chi2") else None
    selector = selector_class(method)(10).fit(anndata.AnnData(dirt.counts(100)), labels)
    assert ("were normalised as raw counts" in told(selector)) == (method != "chi2")
    assert ("were not normalised" in told(selector)) == (method == "chi2")


def test_genotypes_are_left_as_they_are_but_counts_that_begin_low_are_not(stored):
    X = np.random.default_rng(0).integers(3, size=(300, 20)).astype(np.float32)
    selector = dfs.VarianceSelector(5).fit(anndata.AnnData(stored(X)))
    np.testing.assert_allclose(selector.scores_, X.var(axis=0), rtol=1e-5)
    assert "as with genotypes" in told(selector)
    X[299, 4] = 7
    assert "were normalised" in told(selector.fit(anndata.AnnData(stored(X))))


@pytest.mark.parametrize("row", [3, 250])
@pytest.mark.parametrize(
    ("value", "why"), [(-1, "negative values in these columns: 9"), (0.5, "not whole")]
)
def test_one_value_that_is_no_count_is_named_as_the_reason(row, value, why):
    X = dirt.counts(300).astype(np.float32)
    X[row, 9] = value
    selector, warned = fitted(dfs.MarkovSelector(5), anndata.AnnData(X))
    assert "was not normalised" in warned
    assert why in " ".join(selector.result_.diagnostics["warnings"])


@pytest.mark.parametrize("size", [50, 1000])
def test_wild_rows_decide_no_pick_among_ratings(size):
    random = np.random.default_rng(0)
    X = random.normal(size=(5000, 30))
    X[:, :6] += 2 * np.tile(np.eye(3), 2)[random.integers(3, size=5000)]
    X = np.round(0.7 * X) + 3
    X[::500] = np.round(size * random.normal(size=(10, 30)))
    assert sorted(dfs.BalancedSpectralSelector(6).fit(X).selected_) == list(range(6))
