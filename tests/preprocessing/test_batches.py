"""A fit with `batch` is the fit on values that were centred by hand, less the batch's columns."""

import tracemalloc
from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dfs
from dfs.preprocessing.steps import CompressTails
from tests.oracles.batches import without_shifts
from tests.preprocessing import dirt
from tests.preprocessing.dirt import SIGNAL, fitted

KINDS = {
    "bsfs": partial(dfs.BalancedSpectralSelector, n_clusters=5, n_neighbors=6),
    "laplacian": partial(dfs.LaplacianSelector, n_neighbors=6),
    "markov": dfs.MarkovSelector,
    "manhattan": partial(dfs.MarkovSelector, similarity="manhattan"),
    "spec": partial(dfs.SPECSelector, n_clusters=5, n_neighbors=6, criterion="phi3"),
    "udfs": partial(dfs.UDFSSelector, n_clusters=5, n_neighbors=6),
    "variance": dfs.VarianceSelector,
    "fisher": dfs.FisherSelector,
}


def shifted(n=240, width=40):
    """Columns 10 to 19 differ between three batches."""
    X, labels = dirt.groups(n)
    rng = np.random.default_rng(2)
    batch = rng.integers(3, size=n)
    X[:, 10:20] += 4 * (batch[:, None] + np.arange(10)) % 3 * 4
    X[np.abs(X) < 0.7] = 0
    extra = rng.normal(size=(n, width - 40)) * (rng.random((n, width - 40)) < 0.05)
    return np.c_[X, extra], labels, batch


def centred(X, batch):
    return X - pd.DataFrame(X).groupby(batch).transform("mean").to_numpy() + X.mean(axis=0)


def in_blocks(X, stored):
    return da.from_array(X, chunks=(70, -1)).map_blocks(stored, meta=stored(X[:0, :0]))


@pytest.mark.parametrize("lazy", [False, True], ids=["in memory", "lazy"])
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_centring_is_that_done_by_hand(kind, stored, lazy):
    X, labels, batch = shifted()
    scale = "zscore" if kind().selection == "cover" or hasattr(kind(), "graph") else "auto"
    found = kind(6, scale=scale, max_batch_variance=1)
    found.fit(in_blocks(X, stored) if lazy else stored(X), labels, batch=batch)
    by_hand = without_shifts(X, labels, batch) if kind is dfs.FisherSelector else centred(X, batch)
    expected = kind(6).fit(by_hand, labels)
    assert found.selected_.tolist() == expected.selected_.tolist()
    np.testing.assert_allclose(found.scores_, expected.scores_, atol=1e-3 * expected.scores_.max())


@pytest.mark.parametrize("name", ["bsfs", "markov"])
def test_also_where_the_products_of_all_columns_are_not_held(name, monkeypatch):
    # Centred by hand, a nearly empty column has a tiny spread, and so a tail.
    monkeypatch.setattr(CompressTails, "after_seeing", lambda self, low, high: self)
    X, _, batch = shifted(90, 4200)
    found = KINDS[name](6, scale="center", max_batch_variance=1, neighbors="exact")
    expected = KINDS[name](6, scale="center", neighbors="exact")
    fitted(found, sparse.csr_array(X), batch=batch)
    fitted(expected, centred(X, batch))
    assert found.selected_.tolist() == expected.selected_.tolist()


def test_rows_are_scaled_before_they_are_centred(stored):
    X, _, batch = shifted()
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    expected = KINDS["laplacian"](6, scale="center").fit(centred(unit, batch))
    found = KINDS["laplacian"](6, scale="l2", max_batch_variance=1).fit(stored(X), batch=batch)
    np.testing.assert_allclose(found.scores_, expected.scores_, atol=1e-9)


def test_on_workers_with_the_batch_named(client, tmp_path):
    X, _, batch = shifted()
    table = pd.DataFrame(X).add_prefix("x").assign(donor=np.array(list("abc"))[batch])
    table.to_parquet(tmp_path / "table.parquet", row_group_size=60)
    selector, warned = fitted(KINDS["bsfs"](6), tmp_path / "table.parquet", batch="donor")
    assert set(selector.selected_) <= SIGNAL
    assert "Columns that the batch explains: 10" in warned
    assert selector.result_.diagnostics["batch_columns"] == list(range(10, 20))


@pytest.mark.parametrize("selection", ["top", "cover"])
def test_the_batchs_columns_are_picked_only_when_no_others_remain(selection):
    X, _, batch = shifted()
    X[:, 10:20] *= 10
    selector, _ = fitted(dfs.VarianceSelector(32, selection=selection), X, batch=batch)
    assert set(selector.selected_[:30]).isdisjoint(range(10, 20))
    assert len(set(selector.selected_)) == 32


def test_many_small_batches_explain_nothing_by_chance():
    X, labels = dirt.groups(4000)
    assert not fitted(dfs.FisherSelector(6), X, labels, batch=np.arange(4000) % 1000)[1]


def test_a_shift_that_dwarfs_the_spread_costs_float32_no_digits():
    X, _, batch = shifted()
    expected = dfs.MarkovSelector(6).fit(centred(X, batch))
    X[:, :8] += 1e4 * batch[:, None]
    found = dfs.MarkovSelector(6, max_batch_variance=1).fit(X.astype(np.float32), batch=batch)
    np.testing.assert_allclose(found.scores_, expected.scores_, atol=1e-3)


def test_a_thousand_batches_take_no_further_pass():
    reads = []
    X = da.from_array(dirt.groups(4000)[0], chunks=(1000, -1))
    X = X.map_blocks(lambda block: reads.append(1) or block, meta=X)
    with dask.config.set(scheduler="sync"):
        dfs.MarkovSelector(6).fit(X)
        plain = len(reads)
        dfs.MarkovSelector(6).fit(X, batch=np.arange(4000) % 1000)
    assert len(reads) == 2 * plain > 0


def test_sparse_data_stays_sparse(shrink):
    shrink(FEWEST_CANDIDATES=100)  # or their covariance, of a fixed size, would be the peak
    n, d = 4000, 9000
    X = sparse.random_array((n, d), density=0.001, format="csr", rng=0)
    selector = dfs.LaplacianSelector(6, selection="top")
    tracemalloc.start()
    try:
        fitted(selector, X, batch=np.arange(n) % 4)
        assert tracemalloc.get_traced_memory()[1] < 8 * n * d / 2
    finally:
        tracemalloc.stop()


def test_other_batches_do_not_resume_a_checkpoint(work_dir):
    X, _, batch = shifted()
    selector = dfs.MarkovSelector(6, max_batch_variance=1)
    assert not selector.fit(X, batch=batch).result_.diagnostics["resumed"]
    assert "moments" in selector.fit(X, batch=batch).result_.diagnostics["resumed"]
    assert not selector.fit(X, batch=batch[::-1]).result_.diagnostics["resumed"]


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (np.zeros(239), "batch must have one label for each of the 240 rows"),
        (np.arange(240), "batch has 240 different values in 240 rows"),
        ("donor", "no label column 'donor'"),
    ],
)
def test_a_bad_batch_is_refused(batch, message):
    with pytest.raises(dfs.InputError, match=message):
        dfs.MarkovSelector(6).fit(shifted()[0], batch=batch)
