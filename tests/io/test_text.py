"""A small table, as people really save it."""

import gzip

import dask
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dfs

CLEAN = "größe,b,c\n1.5,20,-0.25\n2.75,10,3\n0.5,40,1e-3\n4,30,2.5\n"
NAMES = ["größe", "b", "c"]
VALUES = [[1.5, 20, -0.25], [2.75, 10, 3], [0.5, 40, 0.001], [4, 30, 2.5]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change, text=CLEAN):
    return "".join(f"{change(line)}\n" for line in text.splitlines())


@pytest.fixture
def read(tmp_path):
    def opened(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return dfs.open_dataset(path, **options)

    return opened


SAME = {
    "semicolons and decimal commas": EUROPEAN,
    "quoted decimal commas": each_line(lambda line: '"' + line.replace(";", '","') + '"', EUROPEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": each_line(lambda line: "  " + line.replace(",", "   ")),
    "spaces and decimal commas": EUROPEAN.replace(";", " "),
    "padded": CLEAN.replace(",", " , "),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and quotes": '\ufeff"größe"' + CLEAN[5:],
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Measurements\n\n" + CLEAN,
    "title with a comma": "Measurements, 2024\n" + CLEAN,
    "padded title": "Measurements,,\n,,\n" + CLEAN,
    "padded preamble": "My title,,\nExported,2024-01-31,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "comments": "# made by hand, on a Monday, in May, in haste\n" + CLEAN,
    "savetxt header": "# " + CLEAN,
    "savetxt header with spaces": "# " + CLEAN.replace(",", " "),
    "savetxt header of two lines": "# in May\n# " + CLEAN.replace(",", " "),
    "a comment as wide as the header": "# made in May\n" + CLEAN.replace(",", " "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "trailing separators": each_line(lambda line: f"{line},,"),
    "trailing separators below the header": each_line(lambda line: line + "," * line[0].isdigit()),
    "blank margin": each_line(lambda line: f",{line}"),
}


@pytest.mark.parametrize("variant", SAME)
def test_an_ordinary_variant_reads_like_the_clean_file(variant, read):
    data = read(SAME[variant])
    assert (data.feature_names.tolist(), data.set_aside) == (NAMES, {})
    assert data.X.compute().tolist() == VALUES


ASKED = {
    "cp1252": (CLEAN.encode("cp1252"), "encoding=", {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), "encoding=", {"encoding": "utf-16"}),
    "two header rows": ("A,B,C\n" + CLEAN, "Line 2 .* 'größe'.*skip_rows", {"skip_rows": 1}),
    "comments among the rows": (
        CLEAN.replace("\n0.5", '\n! a "stray quote\n0.5') + "!end\n",
        "comment=",
        {"comment": "!"},
    ),
}


@pytest.mark.parametrize("variant", ASKED)
def test_a_variant_that_needs_an_option_names_it(variant, read):
    content, message, options = ASKED[variant]
    with pytest.raises(dfs.InputError, match=message):
        read(content)
    data = read(content, **options)
    assert (data.feature_names.tolist(), data.X.compute().tolist()) == (NAMES, VALUES)


@pytest.mark.parametrize(
    ("content", "message", "options", "first_row"),
    [
        ("a;b\n1.234;5\n2.500;6\n", "decimals or thousands", {"thousands": "."}, [1234, 5]),
        ("a;b\n1.234;5\n2.500;6\n", "decimals or thousands", {"decimal": "."}, [1.234, 5]),
        ("a;b\n1,234;5\n2,500;6\n", "Line 2 .* '1,234'", {"decimal": ","}, [1.234, 5]),
        ('a,b\n"1,234.5",5\n2,6\n', "thousands=", {"thousands": ","}, [1234.5, 5]),
        ("a;b\n1 234,5;5\n2;6\n", "thousands=", {"thousands": " "}, [1234.5, 5]),
        ("a,b\n-,5\n2,6\n3,7\n", "'-' in the column 'a'", {"missing_values": "-"}, [np.nan, 5]),
        ("a,b\n5%,5\n6%,6\n", "'5%'", {"labels": "a"}, [5]),
        (
            "400,410,420,430\n.5,.2,.7,.1\n.3,.1,.9,.2\n",
            "header=",
            {"header": True},
            [0.5, 0.2, 0.7, 0.1],
        ),
    ],
)
def test_what_is_ambiguous_is_asked(content, message, options, first_row, read):
    with pytest.raises(dfs.InputError, match=message):
        read(content)
    np.testing.assert_array_equal(read(content, **options).X[0], first_row)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        (CLEAN + "1,2\n", "Line 6 .* has 2 cells where 3"),
        (CLEAN + "1,2,3,4\n", "Line 6 .* has 4 cells where 3"),
        (CLEAN + CLEAN, "Line 6 .* 'größe'"),
        (CLEAN + "Total,100,5.251\n", "Line 6 .* totals"),
        (CLEAN + "8.75,100,5.25\n", "Line 6 .* totals"),
        ("who,a,b\n" + "Ann,1,2.5\n" * 4 + "Summe,4,10\n", "Line 6 .* totals"),
        (CLEAN + "8.75,100,5.25\nSource: ours,,\n", "Line 6 .* totals"),
        (CLEAN.replace("c\n", "c\n8.75,100,5.25\n"), "Line 2 .* totals"),
        ("a,b\n1,5,2,5\n2,25,1,5\n3,75,1,0\n", "2 names above rows of 4.*semicolons"),
        ("a,b,c\n1,2,5,7\n2,1,5,8\n1,1,0,3\n", "3 names above rows of 4.*semicolons"),
        (CLEAN.replace("2.75", "2\0.75"), "Line 3 .* NUL"),
        (CLEAN.replace("2.75", '"2.75'), "Line 3"),
        ("a,b\nx,y\nz,w\n", "no columns of real numbers"),
    ],
)
def test_a_broken_file_is_refused_with_the_place(content, message, read):
    with pytest.raises(dfs.InputError, match=message):
        read(content)


def test_a_last_row_that_repeats_rare_values_is_no_row_of_totals(read):
    assert read("a,b,c\n1,0,0\n0,1,0\n0,0,1\n0,0,1\n0,0,0\n1,1,0\n").shape == (6, 3)


def test_padded_marks_and_truths_among_numbers(read):
    data = read("a ; b ; c\n1,5 ; TRUE ; NA \nNA  ; 0 ; 2,5\n2,5 ; false ; 1\n", labels="c")
    np.testing.assert_array_equal(data.X, [[1.5, 1], [np.nan, 0], [2.5, 0]])
    np.testing.assert_array_equal(data.labels("c"), [np.nan, 2.5, 1])


def test_the_users_mark_of_a_missing_value_makes_no_header(read):
    data = read("1.5,none\n2.5,4.5\n0.5,3.5\n", missing_values="none")
    np.testing.assert_array_equal(data.X[0], [1.5, np.nan])


def test_empty_cells_are_missing_values(read):
    data = read("a,b,c\n1,,True\nNA,2,\n3, ,False\n")
    np.testing.assert_array_equal(data.X, [[1, np.nan, 1], [np.nan, 2, np.nan], [3, np.nan, 0]])


@pytest.mark.parametrize(
    ("content", "note"), [(CLEAN.partition("\n")[2], "read as values"), (SAME["title"], "title")]
)
def test_a_fit_tells_what_was_assumed(content, note, read):
    data = read(content)
    assert data.X.compute().tolist() == VALUES
    with pytest.warns(dfs.SelectionWarning, match=note):
        dfs.MarkovSelector(1).fit(data)


def test_a_column_that_counts_the_rows_is_not_ranked_silently(read):
    content = "Nr,a\n" + "".join(f"{row},{row % 3}\n" for row in range(1, 13))
    with pytest.warns(dfs.SelectionWarning, match="'Nr' counts the rows"):
        dfs.MarkovSelector(1).fit(read(content))
    for option in ("labels", "as_features"):
        assert "Note" not in read(content, **{option: "Nr"})._repr_html_()


def test_dates_that_a_spreadsheet_saved_as_numbers_are_set_aside(read):
    assert list(read("Date,a\n45361,2\n45369,3\n").set_aside) == ["Date"]


def test_the_header_of_an_unnamed_frame_is_a_header(read):
    frame = pd.DataFrame(VALUES)
    for index in (True, False):
        assert read(frame.to_csv(index=index)).X.compute().tolist() == VALUES


def test_row_names_as_r_writes_them(read):
    data = read('"a" "b"\n"1" 1.5 2\n"2" 3 4\n"3" 5 7\n')
    assert (data.feature_names.tolist(), list(data.set_aside)) == (["a", "b"], ["Unnamed: 0"])


def test_labels_are_kept_as_typed(read):
    data = read('id,x,class,note,score\n007,1,2,NA,\n010,2,3,"a,\n""b""",.5\n', labels="score")
    assert list(data.set_aside) == ["id", "class", "note"]
    assert data.labels("id").compute().tolist() == ["007", "010"]
    assert data.labels("class").dtype == np.int64
    assert data.labels("note").compute().tolist() == ["NA", 'a,\n"b"']
    np.testing.assert_array_equal(data.labels("score"), [np.nan, 0.5])


def test_text_far_down_a_column_is_found_on_opening(read):
    with dask.config.set({"dfs.block-size": 4000}), pytest.raises(dfs.InputError, match="Line 502"):
        read("a,b\n" + "1,2\n" * 500 + "3,oops\n")


def test_a_separator_that_pandas_cannot_take_is_refused(read):
    with pytest.raises(dfs.InputError, match="ASCII"):
        read(CLEAN, separator="§")


def test_too_wide_a_table_is_refused(read):
    with pytest.raises(dfs.TooLargeError, match="200,001 columns"):
        read(",".join(["1"] * 200_001))


def test_convert_decodes_a_compressed_file_a_fixed_number_of_times(tmp_path, monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).random((3000, 2)), columns=["a", "b"])
    frame.to_csv(tmp_path / "a.csv.gz", index=False)
    with dask.config.set({"dfs.block-size": 40_000}):
        data = dfs.open_dataset(tmp_path / "a.csv.gz")
    starts, read_header = [], gzip._read_gzip_header
    monkeypatch.setattr(
        gzip, "_read_gzip_header", lambda file: starts.append(1) or read_header(file)
    )
    np.testing.assert_array_equal(dfs.convert(data, tmp_path / "a.zarr").X, frame)
    assert len(starts) <= 2  # at its start, and at its end


@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False),
            st.text('ab,;"\n é温', max_size=6).map("x{}x".format),
            st.integers(-(2**40), 2**40),
        ),
        min_size=1,
        max_size=30,
    ),
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    block_size=st.integers(1, 4000),
)
def test_any_table_reads_back_exactly_in_any_blocks(
    rows, separator, encoding, line_end, block_size, read
):
    frame = pd.DataFrame(rows, columns=["a", "note", "b"])
    content = frame.to_csv(index=False, sep=separator, lineterminator=line_end).encode(encoding)
    with dask.config.set({"dfs.block-size": block_size}):
        data = read(content, encoding=encoding, decimal=".")
    np.testing.assert_array_equal(data.X, frame[["a", "b"]])
    assert data.labels("note").compute().tolist() == frame["note"].tolist()
