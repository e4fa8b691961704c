"""Several inputs, matched by the names of their features, against `anndata.concat`."""

import anndata
import numpy as np
import pytest
from scipy import sparse

import dfs
from tests.io.formats import annotated, values_of, write_10x, write_anndata

COUNTS = np.random.default_rng(0).poisson(2, (30, 8))


def batches(first_kind=sparse.csr_matrix, second_kind=sparse.csr_matrix):
    first = annotated(first_kind(COUNTS[:18].astype(np.int32)))[:, [5, 0, 1, 2, 3]].copy()
    second = annotated(second_kind(COUNTS[18:] / 2))[:, [7, 3, 2, 5, 6]].copy()
    second.obs_names = [f"other{row}" for row in range(12)]
    return first, second


@pytest.mark.parametrize("join", ["inner", "outer"])
@pytest.mark.parametrize(
    "kinds", [(), (np.asarray, np.asarray), (np.asarray, sparse.csc_matrix)], ids=str
)
def test_inputs_are_joined_as_anndata_joins_them(join, kinds, tmp_path):
    first, second = batches(*kinds)
    expected = anndata.concat(batches(), join=join)
    paths = [write_anndata(first, tmp_path / "a.h5ad"), write_anndata(second, tmp_path / "b.zarr")]
    for given, sources in [
        (paths, ["a.h5ad", "b.zarr"]),
        ([first, second], ["0", "1"]),
        ([paths[0], second], ["0", "1"]),
    ]:
        data = dfs.open_dataset(given, join=join)
        assert data.feature_names.tolist() == expected.var_names.tolist()
        np.testing.assert_array_equal(values_of(data), expected.X.toarray())
        assert data.labels("kind").compute().tolist() == expected.obs["kind"].tolist()
        assert data.labels("source").compute().tolist() == np.repeat(sources, [18, 12]).tolist()


def test_labels_that_differ_between_inputs_survive_a_conversion(tmp_path):
    first, second = batches()
    first.obs = first.obs.assign(donor=np.arange(18) % 2, age=40, note="new", source="lab")
    second.obs = second.obs.assign(donor=["1", "x"] * 6)
    first.obsm["own"] = first.obsm["place"] = np.ones((18, 2))
    second.obsm["place"] = np.zeros((12, 2))
    data = dfs.open_dataset([first, second], join="outer")
    with pytest.warns(dfs.SelectionWarning, match="left out: obsm/own"):
        store = dfs.convert(data, tmp_path / "all.zarr")
    for joined in (data, store):
        assert set(joined.labels("donor").compute()) == {"0", "1", "x"}
        np.testing.assert_array_equal(joined.labels("age"), [40] * 18 + [np.nan] * 12)
        assert joined.labels("note").compute().tolist() == ["new"] * 18 + [""] * 12
        assert joined.labels("source.1").compute().tolist() == ["lab"] * 18 + [""] * 12
        assert joined.labels("source").compute().tolist() == ["0"] * 18 + ["1"] * 12
    converted = anndata.read_zarr(tmp_path / "all.zarr")
    assert converted.var_names.tolist() == data.feature_names.tolist()
    assert list(converted.obsm) == ["place"]


def test_10x_runs_come_as_a_pattern_or_as_geo_names_them(tmp_path):
    for run, counts in (("p1", COUNTS[:18]), ("p2", COUNTS[18:])):
        write_10x(counts, tmp_path / run / "filtered")
        write_10x(counts, tmp_path / "geo", prefix=f"{run}_")
    for path, first in (("p*/filtered", "p1/filtered"), ("geo", "p1_matrix.mtx.gz")):
        data = dfs.open_dataset(tmp_path / path)
        np.testing.assert_array_equal(values_of(data), COUNTS)
        assert data.where(source=first).shape == (18, 8)


def test_a_fit_tells_of_the_features_that_were_left_out():
    with pytest.warns(dfs.SelectionWarning, match=r"Only the 3 features .* of 7.*join='outer'"):
        assert (
            dfs.FisherSelector(2, normalize=None).fit(list(batches()), "source").n_features_in_ == 3
        )


def test_an_error_tells_which_of_the_files_it_is_about(tmp_path):
    first, second = batches()
    write_anndata(first, tmp_path / "a.h5ad"), write_anndata(second[:0].copy(), tmp_path / "b.h5ad")
    with pytest.raises(dfs.InputError, match=r"b\.h5ad: The input is empty"):
        dfs.open_dataset(tmp_path)


def test_inputs_that_names_cannot_match_are_refused():
    first, second = batches()
    with pytest.raises(dfs.InputError, match=r"No feature's name .* 'c0' in 0, 'c7' in 1"):
        dfs.open_dataset([first[:, 1:3], second])
    with pytest.raises(dfs.InputError, match="0 has no names"):
        dfs.open_dataset([anndata.AnnData(COUNTS), anndata.AnnData(COUNTS[:, :5])])
    with pytest.raises(dfs.InputError, match="join must be one of"):
        dfs.open_dataset([first, second], join="left")
