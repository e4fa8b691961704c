import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse

import dfs
from tests import planted
from tests.oracles.columns import dense

X = planted.with_zeros(planted.factors(40, 8))
FRAME = pd.DataFrame(X, columns=list("abcdefgh"), index=range(100, 140)).astype({"b": np.int16})
SUPPORT = np.isin(np.arange(8), [1, 4, 6])
SPARSE_FORMS = [sparse.csr_array, sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix]


def fitted_on(data):
    return dfs.MarkovSelector(3, keep=[6, 1, 4]).fit(data)


@pytest.mark.parametrize("form", [np.array, *SPARSE_FORMS])
@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_an_array_comes_back_as_its_own_kind_with_columns_in_order(form, dtype):
    given = form(X.astype(dtype))
    reduced = fitted_on(X).transform(given)
    assert (type(reduced), reduced.dtype) == (type(given), dtype)
    assert_array_equal(dense(reduced), dense(given)[:, SUPPORT])
    assert_array_equal(dense(fitted_on(X).inverse_transform(reduced)), dense(given) * SUPPORT)


@pytest.mark.parametrize("form", [np.array, *SPARSE_FORMS[:3]])
@pytest.mark.parametrize("chunks", [(15, 8), (15, 3)], ids=["rows", "tiles"])
def test_a_dask_array_keeps_its_row_chunks_and_its_kind_of_block(form, chunks):
    fitted, lazy = fitted_on(X), da.from_array(form(X), chunks=chunks)
    reduced = fitted.transform(lazy)
    assert reduced.chunks == ((15, 15, 10), (3,))
    restored = fitted.inverse_transform(reduced)
    for array, expected in ((reduced, X[:, SUPPORT]), (restored, X * SUPPORT)):
        blocks = dask.compute(*array.to_delayed().ravel())
        assert {type(block) for block in blocks} == {type(form(X))}
        assert_array_equal(np.vstack([dense(block) for block in blocks]), expected)


def test_a_frame_keeps_its_index_and_types():
    assert_frame_equal(fitted_on(FRAME).transform(FRAME), FRAME[["b", "e", "g"]])


def test_a_dask_frame_stays_one():
    frames = pytest.importorskip("dask.dataframe", exc_type=ImportError)
    lazy = frames.from_pandas(FRAME, npartitions=3)
    fitted = fitted_on(lazy)
    reduced = fitted.transform(lazy)
    assert_frame_equal(reduced.compute(), FRAME[["b", "e", "g"]])
    assert_array_equal(fitted.inverse_transform(reduced).compute(), FRAME * SUPPORT)


def test_a_store_comes_back_as_a_dask_array(tmp_path):
    path = tmp_path / "X.zarr"
    array = zarr.create_array(path, data=X, attributes={"feature_names": list(FRAME)})
    for given in (path, str(path), array, dfs.open_dataset(path)):
        fitted = fitted_on(given)
        assert list(fitted.get_feature_names_out()) == ["b", "e", "g"]
        assert_array_equal(fitted.transform(given).compute(), X[:, SUPPORT])


def test_an_empty_lazy_batch_passes_through():
    assert fitted_on(X).transform(da.from_array(X)[:0]).compute().shape == (0, 3)


def test_a_pickle_keeps_the_fit_and_a_graph_that_is_in_this_process(make_selector, placement):
    fitted = make_selector(3).fit(X)
    restored = pickle.loads(pickle.dumps(fitted))
    assert_array_equal(restored.transform(X), fitted.transform(X))
    assert_array_equal(dense(restored.graph_.to_scipy()), dense(fitted.graph_.to_scipy()))


def test_selectors_outlive_their_cluster():
    few, options = X[:13], {"n_clusters": 3, "subspace": True, "tol": 0.01}
    expected = dfs.BalancedSpectralSelector(3, **options).fit(few).transform(X)
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster),
        dask.config.set({"dfs.gather-limit": 0}),
    ):
        first = dfs.BalancedSpectralSelector(3, **options).fit(few)
        second = dfs.BalancedSpectralSelector(3, graph=first.graph_, **options)
        pickled_early = pickle.dumps(second.fit(few))
    pickles = pickled_early, pickle.dumps(first), pickle.dumps(second)
    for selector in (first, second, *map(pickle.loads, pickles)):
        assert_array_equal(selector.transform(X), expected)
        assert_array_equal(selector.transform(da.from_array(X)).compute(), expected)
    with pytest.raises(dfs.ClusterError, match="closed"):
        first.graph_.to_scipy()
    assert_array_equal(pickle.loads(pickled_early).fit(few).transform(X), expected)
    with pytest.raises(dfs.InputError, match="whose cluster has closed"):
        pickle.loads(pickles[-1]).fit(few)


@pytest.mark.parametrize(
    "names", [range(400, 480, 10), np.arange(8) / 2, range(8), range(7, -1, -1)], ids=str
)
def test_names_that_are_numbers_are_matched_as_names(names):
    frame = FRAME.set_axis(names, axis=1)
    fitted = fitted_on(frame)
    assert_frame_equal(fitted.transform(frame.iloc[:, ::-1]), frame.loc[:, SUPPORT])
    assert_array_equal(fitted.transform(X), X[:, SUPPORT])
    if list(names) != list(range(8)):
        assert fitted.get_feature_names_out().tolist() == list(map(str, frame.columns[SUPPORT]))
        assert fitted.result_.names[0] == str(names[6])
        with pytest.raises(dfs.InputError, match=f"lacks 1 of the 3 picks: '{names[6]}'"):
            fitted.transform(frame.drop(columns=names[6]))


def test_a_dataset_is_matched_by_name():
    other = dfs.open_dataset(FRAME.iloc[:, :0:-1].assign(new=1.0))
    assert_array_equal(fitted_on(FRAME).transform(other), FRAME[["b", "e", "g"]])


def test_a_frames_labels_are_those_of_the_fit():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 4)), columns=list("abcy"))
    fitted = dfs.VarianceSelector(2).fit(dfs.open_dataset(frame, labels="y"))
    assert fitted.transform(frame).equals(frame[fitted.get_feature_names_out()])


def test_names_like_the_default_ones_cannot_trade_places():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=["x0", "x1", "x2"])
    fitted = dfs.VarianceSelector(1).fit(frame)
    with pytest.raises(dfs.InputError, match="Column 0 is 'x2'"):
        fitted.transform(frame.iloc[:, ::-1].assign(note="late"))


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("column", ["a", "e"], ids=["left out", "picked"])
@pytest.mark.parametrize("form", [pd.DataFrame.copy, pd.DataFrame.to_numpy], ids=["frame", "array"])
def test_infinity_gets_one_verdict_whatever_the_output(output, column, form):
    fitted = fitted_on(form(FRAME)).set_output(transform=output)
    later = form(FRAME.assign(**{column: np.inf}))
    with pytest.raises(ValueError, match="infinity"):
        fitted.transform(later)
    lenient = fitted.set_params(nan_policy="mean").transform(later)
    assert_array_equal(lenient, np.asarray(later)[:, SUPPORT])
