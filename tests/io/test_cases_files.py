"""Files as other tools and their users leave them."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse

import dfs
from tests.io.formats import annotated, values_of, write_10x, write_10x_h5, write_anndata

COUNTS = np.random.default_rng(0).poisson(3, (12, 4))
X = np.random.default_rng(0).normal(size=(12, 4)).round(3)
READERS = {"out.h5ad": anndata.read_h5ad, "out.zarr": anndata.read_zarr}


def applied(data, path):
    dfs.apply(dfs.VarianceSelector(2, keep=[0, 1]).fit(data), data, path)
    return READERS[path.name](path)


@pytest.fixture
def text(tmp_path):
    def saved(content):
        (tmp_path / "table.csv").write_text(content)
        return tmp_path / "table.csv"

    return saved


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def test_a_geo_deposit_lists_its_genes_once(tmp_path):
    for prefix, counts in (("GSM11_left-", COUNTS[:7]), ("GSM12_right-", COUNTS[7:])):
        write_10x(counts, tmp_path, prefix=prefix)
        (tmp_path / f"{prefix}features.tsv.gz").replace(tmp_path / "GSE1_features.tsv.gz")
    one, both = dfs.open_dataset(tmp_path / "GSM11_left-matrix.mtx.gz"), dfs.open_dataset(tmp_path)
    assert one.feature_names.tolist() == both.feature_names.tolist() == ["c0", "c1", "c2", "c3"]
    assert_array_equal(values_of(one), COUNTS[:7])
    assert_array_equal(values_of(both), COUNTS)
    (tmp_path / "GSE1_features.tsv.gz").replace(tmp_path / "GSM12_right-features.tsv.gz")
    with pytest.raises(dfs.InputError, match=r"no features\.tsv"):
        dfs.open_dataset(tmp_path / "GSM11_left-matrix.mtx.gz", format="10x")


def test_a_label_that_a_slash_made_into_nested_groups(tmp_path):
    with h5py.File(write_anndata(annotated(X), tmp_path / "a.h5ad"), "a") as root:
        root["obs"].move("depth", "CD4/CD8")
        root["obs"].attrs["column-order"] = ["kind", "CD4/CD8"]
    store = dfs.convert(tmp_path / "a.h5ad", tmp_path / "out.zarr")
    assert store.labels("CD4/CD8").compute().tolist() == list(range(12))
    assert anndata.read_zarr(tmp_path / "out.zarr").obs["CD4/CD8"].tolist() == list(range(12))


@pytest.mark.parametrize("output", READERS)
def test_a_layer_with_a_slash_is_refused_by_its_name(output, tmp_path):
    with h5py.File(write_anndata(annotated(X), tmp_path / "a.h5ad"), "a") as root:
        root.copy("X", "layers/new/old")
    assert_array_equal(dfs.open_dataset(tmp_path / "a.h5ad", key="new/old").X, X)
    with pytest.raises(dfs.InputError, match="'new/old' in layers"):
        applied(tmp_path / "a.h5ad", tmp_path / output)
    assert not (tmp_path / output).exists()


@pytest.mark.parametrize("output", READERS)
def test_an_index_and_a_column_of_one_name_are_both_kept(output, tmp_path):
    adata = annotated(X)
    adata.var = pd.DataFrame(
        {"symbol": list("TTAB")}, pd.Index(["T", "T-1", "A", "B"], name="symbol")
    )
    var = applied(adata, tmp_path / output).var
    assert (var.index.tolist(), var["symbol"].tolist()) == (["T", "T-1"], ["T", "T"])


@pytest.mark.parametrize("output", READERS)
def test_mixed_labels_are_text_and_none_stays_missing(output, tmp_path):
    adata = annotated(X)
    adata.obs["mixed"] = np.array([4, 7, "doublet"] * 4, object)
    adata.obs["gaps"] = np.array(["B", "T", None] * 4, object)
    obs = applied(adata, tmp_path / output).obs
    assert obs["mixed"].tolist() == ["4", "7", "doublet"] * 4
    assert obs["gaps"].isna().tolist() == [False, False, True] * 4
    assert obs["gaps"].dropna().tolist() == ["B", "T"] * 4


def test_a_store_of_anndata_0_7(tmp_path):
    root = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    root["X"] = X
    for name, index in (("obs", [f"cell{row}" for row in range(12)]), ("var", list("ABCD"))):
        marks = {"encoding-type": "dataframe", "encoding-version": "0.1.0", "_index": "_index"}
        frame = root.create_group(name, attributes={**marks, "column-order": ["kind"]})
        frame.create_array("_index", shape=(len(index),), dtype=str)[:] = np.array(index, object)
        frame["kind"] = np.int8(np.arange(len(index)) % 3 - 1)
        frame["kind"].attrs["categories"] = "__categories/kind"
        frame.create_array("__categories/kind", shape=(2,), dtype=str)[:] = np.array(
            ["T", "B"], object
        )
    with pytest.warns(anndata.OldFormatWarning):
        expected = anndata.read_zarr(tmp_path / "a.zarr")
    data = dfs.open_dataset(tmp_path / "a.zarr")
    assert_array_equal(data.X, X)
    assert data.feature_names.tolist() == expected.var_names.tolist() == list("ABCD")
    assert data.labels("kind").compute().tolist() == ["", "T", "B"] * 4


def test_a_probe_matrix_has_the_var_that_scanpy_gives(tmp_path):
    with h5py.File(write_10x_h5(COUNTS, tmp_path / "raw_probe_bc_matrix.h5"), "a") as root:
        root["matrix/features/gene_id"] = np.array([b"G1", b"G1", b"G2", b"G3"])
        root["matrix/features/gene_name"] = np.array([b"A", b"A", b"B", b"C"])
        root["matrix/features/filtered_probes"] = np.array([True, False, True, True])
        root["matrix/features/target_sets/panel"] = np.arange(4)
        root["matrix/filtered_barcodes"] = np.arange(12) % 2 == 0
    data, expected = (
        read(tmp_path / "raw_probe_bc_matrix.h5") for read in (dfs.open_dataset, sc.read_10x_h5)
    )
    assert {"gene_ids", "probe_ids", "gene_name"} <= set(data.var)
    assert data.var.to_dict() == expected.var.to_dict()
    assert_array_equal(data.labels("filtered_barcodes"), expected.obs["filtered_barcodes"])


def test_a_modality_of_mudata(tmp_path):
    rna, adt = annotated(sparse.csr_matrix(COUNTS)), annotated(X[:9, :2])
    rna.layers["spliced"] = rna.X * 2
    with (
        h5py.File(tmp_path / "a.h5mu", "w") as root,
        anndata.settings.override(allow_write_nullable_strings=True),
    ):
        root.attrs["encoding-type"] = "MuData"
        for path, element in {
            "mod/rna": rna,
            "mod/adt": adt,
            "obs": rna.obs[[]],
            "var": rna.var[[]],
        }.items():
            anndata.io.write_elem(
                root.require_group(path.rpartition("/")[0] or "/"), path.rpartition("/")[2], element
            )
    with pytest.raises(dfs.InputError, match=r"key=.*adt, rna"):
        dfs.open_dataset(tmp_path / "a.h5mu")
    data = dfs.open_dataset(tmp_path / "a.h5mu", key="rna")
    assert_array_equal(values_of(data), COUNTS)
    assert data.labels("kind").compute().tolist() == rna.obs["kind"].tolist()
    assert_array_equal(
        values_of(dfs.open_dataset(tmp_path / "a.h5mu", key="rna/spliced")), 2 * COUNTS
    )
    assert dfs.open_dataset(tmp_path / "a.h5mu", key="adt").shape == (9, 2)


@pytest.mark.filterwarnings("ignore::dfs.SelectionWarning")
@pytest.mark.parametrize("names", [[f"s{row}" for row in range(12)], ["setosa", "virginica"] * 6])
def test_a_table_without_a_header_has_the_same_names_everywhere(names, text, tmp_path):
    path, expected = (
        text(lines([name, *row] for name, row in zip(names, X, strict=True))),
        ["x1", "x2", "x3", "x4"],
    )
    result = dfs.VarianceSelector(2, keep=["x1", "x4"]).fit(path).result_
    assert (
        dfs.open_dataset(path).feature_names.tolist() == result.feature_names.tolist() == expected
    )
    assert dfs.convert(path, tmp_path / "all.zarr").feature_names.tolist() == expected
    for output in ("out.zarr", "out.parquet", "out.h5ad"):
        out = dfs.apply(result, path, tmp_path / output)
        assert out.feature_names.tolist() == ["x1", "x4"]
        assert_array_equal(out.X, X[:, [0, 3]])
        assert out.labels("x0").compute().tolist() == names


@pytest.mark.parametrize("n_missing", [2, 10])
def test_a_question_mark_is_a_missing_number(n_missing, text):
    rows = [["?" if at < n_missing else row[0], row[1]] for at, row in enumerate(X)]
    expected = np.where((np.arange(12) < n_missing)[:, None] & [True, False], np.nan, X[:, :2])
    for header in ("a,b\n", ""):
        assert_array_equal(dfs.open_dataset(text(header + lines(rows))).X, expected)


@pytest.mark.parametrize("code", ["B/7 {}", "851{}A", "{}-B"])
@pytest.mark.parametrize("n_rows", [4, 400])
def test_a_column_of_numbers_and_codes_is_a_label_as_typed(n_rows, code, text):
    tickets = [code.format(row) if row % 4 == 3 else f"{row:03}" for row in range(n_rows)]
    data = dfs.open_dataset(
        text("ticket,fare\n" + lines(zip(tickets, np.resize(X, n_rows), strict=True)))
    )
    assert data.set_aside == {"ticket": "text"}
    assert data.labels("ticket").compute().tolist() == tickets


@pytest.mark.parametrize("cell", ["#DIV/0!", "12 kg", "O5"])
def test_a_slip_among_numbers_is_still_an_error(cell, text):
    with pytest.raises(dfs.InputError, match=f"Line 14 .* '{cell}'"):
        dfs.open_dataset(text("a,b\n" + lines([*X[:, :2], [cell, 1]])))


def test_headers_that_repeat_among_the_rows_are_no_codes(text):
    with pytest.raises(dfs.InputError, match=r"Line 5 .* 'x1'"):
        dfs.open_dataset(text(("x1,x2\n" + lines(X[:3, :2])) * 5))


@pytest.mark.parametrize("index", [False, True, "named"])
@pytest.mark.parametrize(
    "values", [np.hstack([X, -X]), np.random.default_rng(1).poisson(9, (12, 8))]
)
@pytest.mark.parametrize(
    "levels",
    [
        (["a", "b"], ["x", "y"], ["p", "q"]),
        (["a", "b"], [1, 2], [10, 20]),
        ([2020, 2021], ["x", "y"], [1, 2]),
        ([2020, 2021], [1, 2], ["p", "q"]),
        ([2020, 2021], [1, 2], [0.5, 1.5]),
    ],
    ids=str,
)
def test_no_row_of_a_header_of_three_is_a_sample(levels, values, index, text):
    frame = pd.DataFrame(values, columns=pd.MultiIndex.from_product(levels))
    path = text(frame.rename_axis("row" if index == "named" else None).to_csv(index=bool(index)))
    with pytest.raises(dfs.InputError, match="skip_rows=2, header=True"):
        dfs.open_dataset(path)
    assert_array_equal(dfs.open_dataset(path, skip_rows=2, header=True).X, values)


@pytest.mark.parametrize(
    "header", ["sample,400,410,420", "nm,400,410", "dose,0.5,0.25,1.5", "Stadt,2021,1990,2005,2000"]
)
@pytest.mark.parametrize("names", [[f"s{row}" for row in range(12)], list("ABCDEFGHIJKL")])
def test_one_word_above_numeric_names_is_no_sample(header, names, text):
    values = X[:, : header.count(",")]
    path = text(
        f"{header}\n" + lines([name, *row] for name, row in zip(names, values, strict=True))
    )
    if not header.startswith("sample"):
        with pytest.raises(dfs.InputError, match="header="):
            dfs.open_dataset(path)
    data = dfs.open_dataset(path, header=None if header.startswith("sample") else True)
    assert data.feature_names.tolist() == header.split(",")[1:]
    assert_array_equal(data.X, values)


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_an_r_table_whose_row_names_repeat(separator, text):
    rows = [['"a"', '"b"'], *([f'"g{at % 3}"', *row[:2]] for at, row in enumerate(X))]
    data = dfs.open_dataset(text(lines(rows, separator)))
    assert data.feature_names.tolist() == ["a", "b"]
    assert_array_equal(data.X, X[:, :2])


@pytest.mark.parametrize(("name", "values"), [('"{}"', COUNTS), ("{}", X)])
def test_an_r_table_whose_row_names_are_numbers_that_repeat(name, values, text):
    rows = ([name.format(at % 3), *row] for at, row in enumerate(values))
    assert_array_equal(dfs.open_dataset(text("a,b,c,d\n" + lines(rows))).X, values)


def test_a_word_that_is_none_of_the_classes_below_may_be_a_heading(text):
    rows = ([name, *row] for name, row in zip(["oak", "elm", "fir"] * 4, X, strict=True))
    with pytest.raises(dfs.InputError, match="header="):
        dfs.open_dataset(text("tree,0.5,-0.2,0.3,0.1\n" + lines(rows)))


@pytest.mark.parametrize("order", [1, -1])
def test_rows_that_double_are_no_totals(order, text):
    values = np.outer(2.0 ** np.arange(20), [1, 3, 0.7])[::order]
    assert_array_equal(dfs.open_dataset(text("a,b,c\n" + lines(values))).X, values)


def test_genes_as_rows_under_an_empty_corner_are_pointed_out(text):
    counts = pd.DataFrame(
        np.resize(COUNTS[:, :3], (2000, 6)) + np.arange(2000)[:, None], columns=list("abcdef")
    )
    path = text(counts.rename(index="ENSG{:011}".format).to_csv())
    with pytest.raises(dfs.InputError, match="sample_dim=1"):
        dfs.open_dataset(path)
    assert_array_equal(dfs.open_dataset(path, sample_dim=1).X, counts.T)
    assert_array_equal(dfs.open_dataset(path, sample_dim=0).X, counts)
    with pytest.warns(dfs.SelectionWarning) as heard:
        dfs.VarianceSelector(1).fit(text(counts.rename(index="Abc{}".format).to_csv()))
    assert any("sample_dim=1" in str(warning.message) for warning in heard)
