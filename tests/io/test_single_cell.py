"""10x, Matrix Market and the parts of AnnData, against scanpy's and SciPy's own readers."""

import gzip

import anndata
import dask
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import zarr
from scipy import io, sparse

import dfs
from tests.io.formats import annotated, values_of, write_10x, write_10x_h5, write_anndata, write_mtx

COUNTS = np.random.default_rng(0).poisson(0.7, (40, 8)).astype(np.int32)
GENES = ["CD3E", "TBCE", "MT-CO1", "TBCE", "LYZ", "CD4", "CD4_TotalSeq", "CD8_TotalSeq"]
TYPES = ["Gene Expression"] * 6 + ["Antibody Capture"] * 2
BANNER = "%%MatrixMarket matrix coordinate integer general\n"


def assert_same(data, adata):
    np.testing.assert_array_equal(values_of(data), sparse.csr_array(adata.X).toarray())
    assert data.feature_names.tolist() == adata.var_names.tolist()
    assert data.labels("obs_names").compute().tolist() == adata.obs_names.tolist()
    for name in adata.obs:
        assert data.labels(name).compute().tolist() == adata.obs[name].tolist()


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("prefix", ["", "GSM1_"])
def test_a_10x_folder_reads_as_in_scanpy(is_old, prefix, tmp_path):
    folder = write_10x(COUNTS, tmp_path / "run", GENES, TYPES, prefix, is_old)
    expected = sc.read_10x_mtx(folder, prefix=prefix)
    assert_same(dfs.open_dataset(folder), expected)
    assert_same(dfs.open_dataset(next(folder.glob("*.mtx*"))), expected)


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize("genome", [None, "hg19"])
def test_a_10x_h5_file_reads_and_converts_as_in_scanpy(genome, tmp_path):
    path = write_10x_h5(COUNTS, tmp_path / "run.h5", GENES, TYPES, genome)
    expected = sc.read_10x_h5(path)
    expected.var_names_make_unique()
    assert_same(dfs.open_dataset(path), expected)
    with pytest.warns(match="Antibody") if genome is None else dask.config.set():
        dfs.convert(path, tmp_path / "run.zarr")
    converted = anndata.read_zarr(tmp_path / "run.zarr")
    assert converted.var.to_dict() == expected.var.to_dict()


def test_a_key_chooses_the_type_of_feature_or_the_genome(tmp_path):
    folder = write_10x(COUNTS, tmp_path / "run", GENES, TYPES)
    antibodies = dfs.open_dataset(folder, key="Antibody Capture")
    assert antibodies.feature_names.tolist() == GENES[6:]
    np.testing.assert_array_equal(values_of(antibodies), COUNTS[:, 6:])

    write_10x_h5(COUNTS, tmp_path / "two.h5", genome="hg19")
    path = write_10x_h5(COUNTS[:9], tmp_path / "two.h5", genome="mm10")
    with pytest.raises(dfs.InputError, match=r"key=.*hg19, mm10"):
        dfs.open_dataset(path)
    assert_same(dfs.open_dataset(path, key="mm10"), sc.read_10x_h5(path, genome="mm10"))


def test_what_is_not_one_whole_10x_matrix_is_refused(tmp_path):
    for name in ("raw", "filtered"):
        folder = write_10x(COUNTS, tmp_path / "outs" / name, is_old=True)
    with pytest.raises(dfs.InputError, match=r"holds 10x folders: .*filtered.*Name one"):
        dfs.open_dataset(tmp_path / "outs")
    (folder / "barcodes.tsv").write_text("AAAC-1\n")
    with pytest.raises(dfs.InputError, match=r"40 columns, .* 1 barcodes"):
        dfs.open_dataset(folder)
    (folder / "genes.tsv").unlink()
    with pytest.raises(dfs.InputError, match=r"no features\.tsv or genes\.tsv"):
        dfs.open_dataset(folder)
    write_anndata(annotated(COUNTS), tmp_path / "cells.h5ad").rename(tmp_path / "cells.h5")
    with pytest.raises(dfs.InputError, match=r"format=.*h5ad"):
        dfs.open_dataset(tmp_path / "cells.h5")


@pytest.mark.parametrize("block_size", [40, 400, 2**20])
@pytest.mark.parametrize(
    "options", [{"symmetry": "general"}, {"symmetry": "symmetric"}, {"field": "pattern"}]
)
def test_matrix_market_reads_as_in_scipy(options, block_size, tmp_path):
    square = COUNTS[:8] + COUNTS[:8].T
    square[[0, 3, 7]] = square[:, [0, 3, 7]] = 0
    write_mtx(square, tmp_path / "a.mtx", **options)
    with dask.config.set({"dfs.block-size": block_size}):
        data = dfs.open_dataset(tmp_path / "a.mtx")
    expected = io.mmread(tmp_path / "a.mtx", spmatrix=False)
    np.testing.assert_array_equal(values_of(data), expected.toarray())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("2 3 2\r\n\r\n1 1 1e+05\r\n  \r\n2 3 4", [[100_000, 0, 0], [0, 0, 4]]),
        ("2 3 3\n2 1 1\n1 1 2.5\n2 1 3\n", [[2.5, 0, 0], [4, 0, 0]]),
        ("2 3 0\n", [[0, 0, 0], [0, 0, 0]]),
        ('%metadata_json: {"software_version": "cellranger-7"}\n1 2 1\n1 2 7\n', [[0], [7]]),
    ],
)
def test_matrix_market_as_other_programs_write_it(body, expected, tmp_path):
    (tmp_path / "a.mtx").write_bytes((BANNER + body).encode())
    assert values_of(dfs.open_dataset(tmp_path / "a.mtx")).tolist() == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("2 3 3\n1 1 1\n2 2 2\n", "declares 3 entries, and holds 2"),
        ("2 3 2\n1 1 1\n2 2 2,5\n", "Line 4 .* '2 2 2,5'"),
        ("% by me\n2 3 2\n1 1 1\n3 2 2\n", r"Line 5 .* '3 2 2'.* shape \(2, 3\)"),
    ],
)
def test_damaged_matrix_market_is_refused_with_the_place(body, message, tmp_path):
    (tmp_path / "a.mtx").write_text(BANNER + body)
    with pytest.raises(dfs.InputError, match=message):
        dfs.open_dataset(tmp_path / "a.mtx")


def test_convert_decodes_a_10x_matrix_once(tmp_path, monkeypatch):
    counts = np.tile(COUNTS, (60, 1))
    with dask.config.set({"dfs.block-size": 8000}):
        data = dfs.open_dataset(write_10x(counts, tmp_path / "run"))
    starts, read_header = [], gzip._read_gzip_header
    monkeypatch.setattr(
        gzip, "_read_gzip_header", lambda file: starts.append(1) or read_header(file)
    )
    np.testing.assert_array_equal(values_of(dfs.convert(data, tmp_path / "a.zarr")), counts)
    assert data.X.numblocks[0] > 8
    assert len(starts) <= 4  # the matrix and the barcodes, each at its start and at its end


@pytest.fixture
def processed():
    """As after scanpy's usual steps: `raw` has more genes than X."""
    adata = annotated(sparse.csr_matrix(COUNTS))
    adata.raw = adata.copy()
    adata = adata[:, 2:].copy()
    adata.layers["counts"], adata.X = adata.X, adata.X * 2
    adata.obsm["place"] = np.arange(80.0).reshape(40, 2)
    return adata


def test_a_layer_or_the_raw_matrix_keeps_its_names_and_obs(processed, tmp_path):
    store = write_anndata(processed, tmp_path / "a.zarr")
    raw, counts = processed.raw.to_adata(), processed.copy()
    counts.X = counts.layers["counts"]
    backed = anndata.read_h5ad(write_anndata(processed, tmp_path / "a.h5ad"), backed="r")
    assert_same(dfs.open_dataset(store / "layers/counts"), counts)
    for given in (store / "raw/X", store / "raw", processed.raw, backed.raw):
        assert_same(dfs.open_dataset(given), raw)
    assert_same(dfs.open_dataset(processed[::-2].raw), raw[::-2])
    sliced = dfs.open_dataset(processed.raw[::-1, 1:3])
    assert (sliced.feature_names.tolist(), sliced.label_names) == (["c1", "c2"], ())
    selector = dfs.VarianceSelector(3, normalize="auto").fit(processed.raw)
    picks = selector.get_feature_names_out().tolist()
    assert selector.transform(processed.raw).var_names.tolist() == picks


@pytest.mark.parametrize(
    "index", [np.s_[COUNTS[:, 0] > 0], np.s_[30:3:-2, [4, 0, 1]], np.s_[[17, 2, 39, 5]]]
)
def test_a_view_of_a_backed_file_is_read_in_blocks(index, processed, tmp_path):
    view = anndata.read_h5ad(write_anndata(processed, tmp_path / "a.h5ad"), backed="r")[index]
    data, expected = dfs.open_dataset(view), processed[index]
    assert data.blocks.streamed
    assert_same(data, expected)
    assert_same(dfs.open_dataset(view, key="raw"), expected.raw.to_adata())
    dfs.convert(view, tmp_path / "view.zarr")
    converted = anndata.read_zarr(tmp_path / "view.zarr")
    np.testing.assert_array_equal(converted.obsm["place"], expected.obsm["place"])
    pd.testing.assert_series_equal(converted.obs["depth"], expected.obs["depth"], check_index=False)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix])
def test_a_backed_sparse_matrix_is_read_alone_or_in_another_anndata(form, tmp_path):
    values = np.random.default_rng(0).poisson([1, 30, 2], (20, 3))
    anndata.AnnData(form(values)).write_h5ad(tmp_path / "a.h5ad")
    group = zarr.open_group(tmp_path / "a.zarr", zarr_format=2)
    anndata.io.write_elem(group, "X", form(values))
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    for X in (backed.X, anndata.io.sparse_dataset(group["X"])):
        np.testing.assert_array_equal(dfs.open_dataset(X).X.compute().toarray(), values)
        selector = dfs.VarianceSelector(1)
        picked = selector.fit_transform(X)
        np.testing.assert_array_equal(picked.compute().toarray(), values[:, [1]])
        holder = anndata.AnnData(X, layers={"counts": X})
        dfs.apply(selector.result_, holder, tmp_path / "picked.h5ad", overwrite=True)
        written = anndata.read_h5ad(tmp_path / "picked.h5ad")
        for matrix in (written.X, written.layers["counts"]):
            np.testing.assert_array_equal(matrix.toarray(), values[:, [1]])
    own = anndata.read_h5ad(tmp_path / "picked.h5ad", backed="r").X
    result = dfs.VarianceSelector(1).fit(own).result_
    with pytest.raises(dfs.InputError, match="overlaps the input"):
        dfs.apply(result, own, tmp_path / "picked.h5ad", overwrite=True)
