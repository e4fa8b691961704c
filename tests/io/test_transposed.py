"""Text tables with a row for each feature."""

import gzip

import numpy as np
import pytest

import dfs

CLEAN = "gene\ts1\ts2\ts3\nCD4\t1.5\t20\t-3\nNA\t2.75\t\t4\nLYZ\t0.5\t40\t1e-3\n"
NAMES = ["CD4", "NA", "LYZ"]
VALUES = [[1.5, 2.75, 0.5], [20, np.nan, 40], [-3, 4, 0.001]]


@pytest.fixture
def read(tmp_path):
    def opened(content, sample_dim=1, **options):
        (tmp_path / "table.tsv").write_text(content)
        return dfs.open_dataset(tmp_path / "table.tsv", sample_dim=sample_dim, **options)

    return opened


SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace("\t", ";").replace(".", ","),
    "as R writes it": CLEAN.removeprefix("gene\t"),
    "as pandas writes it": CLEAN.removeprefix("gene"),
    "padded": CLEAN.replace("\t", " , "),
    "title and empty rows": "Counts\n" + CLEAN.replace("\n", "\n\n"),
    "blank margin": "".join(f"\t{line}\t\n" for line in CLEAN.splitlines()),
    "numbered rows": "".join(f"{at or ''}\t{row}\n" for at, row in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("variant", SAME)
def test_the_columns_are_the_samples(variant, read):
    data = read(SAME[variant])
    assert data.feature_names.tolist() == NAMES
    np.testing.assert_array_equal(data.X, VALUES)
    assert data.labels("sample").compute().tolist() == ["s1", "s2", "s3"]


@pytest.mark.parametrize("heading", ["gene", "Feature", "probe", "gene_id", "ID_REF"])
def test_a_fit_on_the_rows_of_such_a_table_names_the_option(heading, read):
    content = f"{heading},s1,s2\n7,1,2\n8,4,3\n9,0,7\n"
    with pytest.warns(dfs.SelectionWarning) as heard:
        dfs.VarianceSelector(1).fit(read(content, sample_dim=None))
    assert any("sample_dim=1" in str(warning.message) for warning in heard)
    assert read(content, sample_dim=0).notes == ()
    assert read(content).feature_names.tolist() == ["7", "8", "9"]


def test_a_geo_series_matrix(tmp_path):
    above = '!Series_title\t"A study, of 5\'-ends"\n\n' + '!Sample_title\t"a"\t"b"\n' * 300
    table = '"ID_REF"\t"GSM1"\t"GSM2"\n"1007_s_at"\t7.5\tnull\n7892501\t8\t9.25\n'
    content = f"{above}!series_matrix_table_begin\n{table}!series_matrix_table_end\n"
    path = tmp_path / "GSE1_series_matrix.txt.gz"
    path.write_bytes(gzip.compress(content.encode()))
    with pytest.raises(dfs.InputError, match="comment="):
        dfs.open_dataset(path, sample_dim=1)
    data = dfs.open_dataset(path, sample_dim=1, comment="!")
    assert data.feature_names.tolist() == ["1007_s_at", "7892501"]
    np.testing.assert_array_equal(data.X, [[7.5, 8], [np.nan, 9.25]])
    assert data.labels("sample").compute().tolist() == ["GSM1", "GSM2"]


def test_rows_are_set_aside_as_another_tables_columns_are(read):
    rows = 'tissue\tlung\t"a ""b"""\tNA\nid\t007\t8\t9\ndose\t1\t2\t3\n'
    data = read(CLEAN + rows, labels="dose")
    assert (data.feature_names.tolist(), list(data.set_aside)) == (NAMES, ["tissue", "id"])
    np.testing.assert_array_equal(data.X, VALUES)
    assert data.labels("tissue").compute().tolist() == ["lung", 'a "b"', "NA"]
    assert data.labels("id").compute().tolist() == ["007", "8", "9"]
    assert data.labels("dose").dtype == np.int64


@pytest.mark.parametrize(
    ("content", "note", "first_sample"),
    [
        ("Name,Description,a,b\nE1,CD4,1,2\nE2,LYZ,3,5\n", "not read: 'Description'", [1, 3]),
        ("nm,a,b\n400,1,2\n410,3,5\n", "'nm' was read as a sample", [400, 410]),
    ],
)
def test_a_fit_tells_which_columns_are_in_doubt(content, note, first_sample, read):
    data = read(content)
    assert data.X[0].compute().tolist() == first_sample
    with pytest.warns(dfs.SelectionWarning, match=note):
        dfs.VarianceSelector(1).fit(data)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("40", "#DIV/0!"), "Line 4 .* '#DIV/0!' in the row 'LYZ'"),
        (CLEAN.replace("40", "40%"), "Line 4 .* '40%' in the row 'LYZ'"),
        (CLEAN + "ACTB\t1\t2\n", "Line 5 .* has 3 cells where 4"),
        (",left,right\ngene,1,1\nA,.5,2\n", "Line 2 .* second header"),
        (CLEAN + "Sum\t4.75\t60\t1.001\n", "Line 5 .* totals"),
        ("gene,a,b,c,Sum\nA,1,2,3,6\nB,4,1,2,7\n", "Column 5 .* totals"),
    ],
)
def test_a_broken_table_is_refused_with_the_place(content, message, read):
    with pytest.raises(dfs.InputError, match=message):
        read(content)


def test_a_row_without_a_name_is_a_feature_all_the_same(read):
    assert read(CLEAN.replace("CD4", "")).feature_names.tolist() == ["x0", "NA", "LYZ"]


def test_several_tables_are_joined_by_name(tmp_path):
    (tmp_path / "a.tsv").write_text(CLEAN)
    (tmp_path / "b.tsv").write_text("gene\ts4\nLYZ\t3\nNA\tNA\nCD4\t1\n")
    data = dfs.open_dataset(tmp_path, sample_dim=1)
    np.testing.assert_array_equal(data.X, [*VALUES, [1, np.nan, 3]])
    assert data.labels("sample").compute().tolist() == ["s1", "s2", "s3", "s4"]
