"""Bad input gets an error that names the cause."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import dfs
from tests import planted

X = planted.factors(20, 6)
NAMES = list("abcdef")
eager_and_lazy = pytest.mark.parametrize("form", [np.asarray, da.from_array], ids=["numpy", "dask"])


def unread(shape):
    """A Dask array that fails the test if any of it is computed."""
    return da.empty(shape, chunks=(10, -1)).map_blocks(
        lambda block: pytest.fail("X was read"), meta=np.empty((0, 0))
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_bad_values_name_their_columns(make_selector, placement, stored, value):
    bad = X.copy()
    bad[0, 1] = bad[19, 4] = value
    with pytest.raises(dfs.InputError, match=r"x1, x4\..*nan_policy"):
        make_selector(2).fit(stored(bad))


def test_bad_values_on_workers_name_their_columns(client):
    bad = da.from_array(np.where(np.eye(20, 6, k=5), np.nan, X), chunks=5)
    with pytest.raises(dfs.InputError, match=r"x5\..*nan_policy"):
        dfs.MarkovSelector(2).fit(bad)


def test_infinity_is_never_filled():
    frame = pd.DataFrame(X, columns=NAMES).assign(c=np.inf)
    with pytest.raises(dfs.InputError, match=r"infinity.*: c\."):
        dfs.MarkovSelector(2, nan_policy="mean").fit(frame)


@pytest.mark.parametrize("block", [dfs.correlation, dfs.sample_graph, dfs.feature_graph])
def test_building_blocks_refuse_bad_values(block):
    with pytest.raises(dfs.InputError, match=r"NaN.*: b\."):
        block(pd.DataFrame(X, columns=NAMES).assign(b=np.nan))


@pytest.mark.parametrize("count", [7, 0, -1, 1.5, True, "3", None, np.nan])
def test_an_impossible_count_gives_both_numbers(make_selector, count):
    with pytest.raises(dfs.InputError, match=rf"n_features=6.*got {count!r}"):
        make_selector(count).fit(unread((20, 6)))


@pytest.mark.parametrize(
    "call",
    [
        lambda X: dfs.nearest_neighbors(X, 25),
        lambda X: dfs.sample_graph(X, 25),
        dfs.LaplacianSelector(2, n_neighbors=25).fit,
        dfs.BalancedSpectralSelector(2, n_neighbors=25).fit,
        dfs.BalancedSpectralSelector(2, n_clusters=25).fit,
    ],
)
def test_more_neighbours_or_clusters_than_rows(call):
    with pytest.raises(dfs.InputError, match=r"=25.*n_samples=20"):
        call(unread((20, 6)))


def test_more_neighbours_than_columns():
    with pytest.raises(dfs.InputError, match=r"n_neighbors=9.*n_features=6"):
        dfs.MarkovSelector(2, n_neighbors=9).fit(unread((20, 6)))


@eager_and_lazy
@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (X[:, 0], r"1D|\(20,\)"),
        (X.reshape(20, 3, 2), r"dim 3|\(20, 3, 2\)"),
        (X[:0], r"\(0, 6\)"),
        (X[:, :0], r"\(20, 0\)"),
        (X + 1j, "(?i)complex"),
        (np.full((20, 6), "text"), "string|<U4"),
    ],
    ids=["1-D", "3-D", "no rows", "no columns", "complex", "text"],
)
def test_other_shapes_and_types(form, values, cause):
    for call in (dfs.LaplacianSelector(2).fit, dfs.correlation):
        with pytest.raises(ValueError, match=cause):
            call(form(values))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda A: A[1:, 1:], "wrong size"),
        (lambda A: A[1:], "square"),
        (lambda A: -A, "negative"),
        (lambda A: A * np.nan, "NaN"),
    ],
)
def test_a_bad_own_graph(make_selector, spoil, cause):
    with pytest.raises(dfs.InputError, match=cause):
        make_selector(2, graph=spoil(planted.path(6))).fit(unread((6, 6)))


@pytest.mark.parametrize("kind", [dfs.LaplacianSelector, dfs.BalancedSpectralSelector])
def test_an_asymmetric_graph_of_samples(kind):
    with pytest.raises(dfs.InputError, match="asymmetric"):
        kind(2, graph=sparse.triu(planted.path(20))).fit(unread((20, 6)))


@pytest.mark.parametrize("kind", [dfs.LaplacianSelector, dfs.BalancedSpectralSelector])
def test_a_radius_that_joins_nothing(kind):
    with pytest.raises(dfs.InputError, match="radius"):
        kind(2, radius=1e-6).fit(X)


@eager_and_lazy
def test_transform_with_another_width(make_selector, form):
    with pytest.raises(ValueError, match=r"X has 5 features.*expecting 6"):
        make_selector(2).fit(X).transform(form(X[:, :5]))


def test_transform_with_other_names(tmp_path):
    fitted = dfs.MarkovSelector(2).fit(pd.DataFrame(X, columns=NAMES))
    zarr.create_array(tmp_path / "other", data=X, attributes={"feature_names": NAMES[::-1]})
    with pytest.raises(ValueError, match="feature names should match"):  # as scikit-learn demands
        fitted.transform(pd.DataFrame(X, columns=NAMES[::-1]))
    np.testing.assert_array_equal(
        fitted.transform(tmp_path / "other"), X[:, ::-1][:, fitted.get_support()]
    )


def test_a_dense_result_that_cannot_fit():
    with pytest.raises(dfs.TooLargeError, match=r"TiB.*feature_graph"):
        dfs.correlation(unread((20, 1_000_000)))


def test_distances_that_overflow_float32():
    with pytest.raises(dfs.InputError, match="float64"):
        dfs.nearest_neighbors((X * 1e19).astype(np.float32), 3)


def test_a_column_too_faint_to_square():
    with pytest.raises(dfs.InputError, match=r"too little.*: x2\."):
        dfs.correlation(X * [1, 1, 1e-160, 1, 1, 1])


def test_a_mistyped_path_creates_nothing(make_selector, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"mistyped\.zarr"):
        make_selector(2).fit(tmp_path / "mistyped.zarr")
    assert not list(tmp_path.iterdir())


def test_a_group_with_several_arrays(tmp_path):
    group = zarr.create_group(tmp_path / "group.zarr")
    for name in ("counts", "levels"):
        group.create_array(name, data=X)
    with pytest.raises(dfs.InputError, match="key") as refusal:
        dfs.MarkovSelector(2).fit(tmp_path / "group.zarr")
    refusal.match("counts.*levels")


def test_nothing_but_constants(make_selector):
    with pytest.raises(dfs.InputError, match="constant"):
        make_selector(2).fit(np.ones((20, 6)))


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (dfs.MarkovSelector, "selection", "best"),
        (dfs.MarkovSelector, "scale", "minmax"),
        (dfs.MarkovSelector, "nan_policy", "omit"),
        (dfs.MarkovSelector, "max_samples", 0.5),
        (dfs.MarkovSelector, "max_redundancy", 2),
        (dfs.MarkovSelector, "random_state", -1),
        (dfs.MarkovSelector, "random_state", 1.5),
        (dfs.MarkovSelector, "damping", 1.1),
        (dfs.MarkovSelector, "threshold", -0.1),
        (dfs.MarkovSelector, "quantile", 90),
        (dfs.MarkovSelector, "prior", [1, 2]),
        (dfs.MarkovSelector, "prior", [0] * 6),
        (dfs.MarkovSelector, "prior", [1, 1, 1, 1, 1, -1]),
        (dfs.LaplacianSelector, "metric", "hamming"),
        (dfs.LaplacianSelector, "neighbors", 5),
        (dfs.LaplacianSelector, "bandwidth", 0),
        (dfs.LaplacianSelector, "radius", np.inf),
        (dfs.LaplacianSelector, "radius", 1e200),
        (dfs.BalancedSpectralSelector, "alpha", 1e200),
        (dfs.BalancedSpectralSelector, "beta", 1),
        (dfs.BalancedSpectralSelector, "n_clusters", 2.5),
        (dfs.BalancedSpectralSelector, "subspace", "yes"),
        (dfs.BalancedSpectralSelector, "max_iter", 0),
    ],
)
def test_a_bad_parameter_is_named_before_anything_is_read(kind, name, value):
    with pytest.raises(dfs.InputError, match=name):
        kind(2, **{name: value}).fit(unread((20, 6)))
