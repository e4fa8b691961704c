"""Labels choose the candidate genes, and a batch's shift is estimated within each label."""

import dask.array as da
import numpy as np
import pytest
from anndata import AnnData
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dfs
from dfs.methods import separation
from tests.oracles.batches import without_shifts
from tests.preprocessing.dirt import fitted

KINDS = [dfs.SeparationSelector, dfs.FisherSelector]
OF_THE_TYPE, OF_THE_DONOR = set(range(15, 20)), set(range(20, 30))


def bursty_counts(seed):
    """The last five of 6,000 genes mark 20 of 1,500 cells. Most others are bursty noise."""
    random, types = np.random.default_rng(seed), np.repeat([0, 1, 2], [780, 700, 20])
    bursts = sparse.random_array((1500, 6000), density=0.04, rng=random).toarray()
    rates = 20 * bursts
    rates[:, -25:] = np.repeat([[4, 0, 0], [0, 4, 0], [0, 4, 2]], [10, 10, 5], axis=1)[types]
    return AnnData(sparse.csr_array(random.poisson(rates).astype(np.float32))), types


def donors(seed, width=60, share=0.5):
    """Four types with five markers each. Only the last of three donors has the last type."""
    random, donor = np.random.default_rng(seed), np.repeat([0, 1, 2], 200)
    types = np.where((donor == 2) & (random.random(600) < share), 3, random.integers(3, size=600))
    rates = np.full((600, width), 0.5 if width < 100 else 0.05)
    rates[:, :20] += 6 * (types[:, None] == np.arange(20) // 5)
    rates[:, 20:30] += 9 * (donor == 2)[:, None]
    return random.poisson(rates).astype(float), types, donor


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_labels_markers_are_candidates(seed):
    cells, types = bursty_counts(seed)
    assert dfs.SeparationSelector(6).fit(cells, types).selected_.max() >= 5995


@pytest.mark.parametrize("batch", [None, np.arange(1500) % 2])
def test_the_sums_of_many_labels_choose_the_same_candidates(batch, monkeypatch):
    cells, types = bursty_counts(0)
    expected = dfs.SeparationSelector(6).fit(cells, types, batch=batch)
    monkeypatch.setattr(separation, "LARGEST_TABLE", 1000)
    found = dfs.SeparationSelector(6).fit(cells, types, batch=batch)
    assert_allclose(found.scores_, expected.scores_, atol=1e-7)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("seed", "share"), [(0, 0.1), (1, 0.5), (2, 0.9)])
@pytest.mark.parametrize("normalize", [None, "counts"])
def test_a_type_in_one_batch_keeps_its_markers(kind, seed, share, normalize, stored):
    X, types, donor = donors(seed, share=share)
    X[:, 30:] *= 20  # so that a few genes do not decide a cell's total
    selector = kind(18, normalize=normalize)
    _, warned = fitted(selector, stored(X), types, batch=donor)
    assert OF_THE_TYPE & set(selector.selected_)
    assert not OF_THE_DONOR & set(selector.selected_)
    assert not OF_THE_TYPE & set(selector.result_.diagnostics["batch_columns"])
    assert "coincides" not in warned
    assert "real markers" not in warned


@pytest.mark.parametrize("kind", [*KINDS, dfs.MarkovSelector])
@pytest.mark.parametrize("width", [60, 4200])
@pytest.mark.usefixtures("tails_as_they_are")
def test_the_shifts_are_those_of_least_squares(kind, width, stored):
    X, types, donor = (rows[::3] for rows in donors(0, width))
    options = {"scale": "zscore", "max_batch_variance": 1}
    if kind is dfs.MarkovSelector:
        options |= {"prior": "f_stat", "neighbors": "exact"}
    blocks = da.from_array(X, (70, -1)).map_blocks(stored, meta=stored(X[:0, :0]))
    found, _ = fitted(kind(6, **options), blocks, types, batch=donor)
    expected, _ = fitted(kind(6, **options), without_shifts(X, types, donor), types)
    assert_array_equal(found.selected_, expected.selected_)
    assert_allclose(found.scores_[:30], expected.scores_[:30], rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.usefixtures("tails_as_they_are")
def test_a_donor_may_come_later(kind, order, stored, tmp_path):
    X, types, donor = (rows[::order] for rows in donors(3))
    whole, _ = fitted(kind(18), stored(X), types, batch=donor)
    selector = kind(18).fit(stored(X[:200]), types[:200], batch=donor[:200])
    selector.result_.save(tmp_path / "run")
    selector.result_ = dfs.load_result(tmp_path / "run")
    selector.partial_fit(stored(X[200:]), types[200:], batch=donor[200:])
    assert set(selector.result_.diagnostics["batch_columns"]) == OF_THE_DONOR
    assert_array_equal(selector.selected_, whole.selected_)
    assert_allclose(selector.scores_, whole.scores_, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_shared", [0, 1])
def test_a_shift_that_cannot_be_estimated_is_left_to_the_labels(kind, n_shared):
    X, types, donor = donors(0, share=1)
    X[:, 20:30], types[600 - n_shared :] = X[:, 30:40], 0
    selector, warned = fitted(kind(18), X, types, batch=donor)
    assert OF_THE_TYPE & set(selector.selected_)
    assert selector.selected_.max() < 20
    assert "coincides with the labels" in warned
