"""Lists of columns in files, and the sheet of picks, which is one too."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

import dfs
from dfs.cli.values import columns
from dfs.result.export import spreadsheet_cell
from tests.atlas import IDS, atlas

NAMES = {"CD3E", "CD4", "MARCH1", "Ab", "AB", "a, b", "@home", "name", "cell size", "7"}
GENES = ["CD3E", "CD4", "MARCH1"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content):
    with open("list.txt", "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return columns(["@list.txt"], NAMES)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffCD3E\r\n\r\nCD4 \r\n MARCH1\xa0",
        "CD3E\rCD4\rMARCH1\rCD4\r",
        "Gene\tType\r\nCD3E\tT, naive\r\nCD4\tT\r\nMARCH1\tB\r\n".encode("utf-16"),
        "Gene symbol;Größe\nCD3E;1,5\nCD4;2,5\n;\nMARCH1;3\n".encode("cp1252"),
        'Our base panel, 2024\n\ngene_name,note\n"CD3E","a; b"\ncd4,\n\'MARCH1,\n',
        '"","x"\n"1","CD3E"\n"2","CD4"\n"3","MARCH1"\n',
        ",score\nCD3E,1\nCD4,2\nMARCH1,3\n",
        "Transkript,Anzahl\nCD3E,1\nCD4,2\nMARCH1,3\n",
        "# T cells\nCD3E\nCD4\n# others\nMarch1\n",
        "name,status\nCD3E,picked\nCD4,picked\nMARCH1,picked\n",
        "CD3E, CD4, MARCH1\n",
        'Details\ngene,note\n"CD3E" ,"not\nAB\nnor Ab"\nCD4\nMARCH1\n',
    ],
)
def test_a_list_is_read_as_people_save_it(content):
    assert read(content) == GENES


@pytest.mark.parametrize("first", ["CD3X", "XYZZY", "CD3 E", "cell sise", "ab", "name", "CD*", "7"])
def test_a_first_line_that_may_mean_a_column_is_no_header(first):
    assert read(f"{first}\nCD4\n") == [first, "CD4"]


def test_a_title_without_a_header_is_skipped_only_where_no_name_is_a_phrase():
    assert read("Our base panel\nCD4\n") == ["Our base panel", "CD4"]
    assert columns(["@list.txt"], set(GENES)) == ["CD4"]
    assert read("gene\nXYZZY\nCD4\n") == ["XYZZY", "CD4"]


def test_a_column_s_own_name_wins():
    assert read("a, b\nCD4\n@home\n") == ["a, b", "CD4", "@home"]
    assert columns(["@home", "@h*,@list.txt"], NAMES) == ["@home", "@h*", "a, b", "CD4", "@home"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("gene,note\n", "is empty"),
        ('CD4,"a\nCD3E\n', "Could not read"),
        ("gene\r\n\r\n", "is empty"),
        (b"PK\3\4\0\0", "not plain text"),
    ],
)
def test_a_file_without_names_is_refused(content, message):
    with pytest.raises(dfs.InputError, match=message):
        read(content)


@pytest.fixture
def select():
    atlas().write_h5ad("atlas.h5ad")
    return "select", "atlas.h5ad", "--labels", "type", "--names", "symbol", "-k", 6


def test_errors_name_the_cause(select, refusal):
    read("CD3F\n1-Mar\n2.31E+19\nGENE3\n")
    message = refusal(*select, "--keep", "@list.txt")
    assert "CD3F (closest: CD3E), 1-Mar (" in message
    assert "of MARCH1: 1-Mar, 2.31E+19." in message
    read("CD3E\nMARCH1\n")
    assert "give --names symbol" in refusal(*select[:4], "--keep", "@list.txt")
    assert "both have columns CD3E" in refusal(*select, "--keep", "@list.txt", "--exclude", IDS[0])
    assert "TBCE_ENSG00002, TBCE_ENSG00003" in refusal(*select, "--keep", "TBCE")
    assert "read the list none.txt" in refusal(*select, "--exclude", "@none.txt")


def test_thousands_of_absent_names_each_get_their_closest():
    letters = np.random.default_rng(0).choice(list("ABCDEFGHIJKLMNOP"), (3000, 9))
    names = list(map("".join, letters))
    frame = pd.DataFrame(np.eye(3, 3000), columns=names)
    with pytest.raises(dfs.InputError) as error:
        dfs.VarianceSelector(1, exclude=[f"Z{name[1:]}" for name in names]).fit(frame)
    assert all(f"Z{name[1:]} (closest: {name})" in str(error.value) for name in names)


def test_the_sheet_has_the_picks_and_reads_back(select, run, refusal):
    read(f"march1\n2310009E13\n{IDS[4]}\n")
    assert run(*select, "--keep", "@list.txt", "--out", "run", "--picks", "sheet.csv").status == 0
    result = dfs.load_result("run")
    with open("sheet.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == ["'MARCH1", "'2310009E13", *result.names[2:]]
    assert [row["id"] for row in rows] == [IDS[column] for column in result.selected]
    assert list(rows[0])[:6] == ["name", "id", "marks", "expression", "detected", "backups"]
    assert set(rows[0]) == {"name", *result.explain()}
    levels = [row["expression"] for row in rows]
    assert list(map(float, levels)) == pytest.approx(
        result.explain()["expression"].iloc[result.selected].tolist(), rel=1e-5
    )
    assert max(map(len, levels)) < 10
    again = run("reselect", "run", "--keep", "@sheet.csv", "--json")
    assert json.loads(again.out)["parameters"]["keep"] == result.names

    assert "--overwrite" in refusal("reselect", "run", "--picks", "sheet.csv")
    replacing = "--overwrite", "--picks", "sheet.csv"
    assert "a list that is read" in refusal("reselect", "run", "--keep", "@sheet.csv", *replacing)
    assert run("reselect", "run", "-k", 4, *replacing).status == 0
    assert len(pd.read_csv("sheet.csv")) == 4
    early = refusal("select", "absent.h5ad", "--overwrite", "--picks", "list.txt")
    assert "is not a sheet of dfs" in early


def test_only_what_a_spreadsheet_would_change_is_marked_as_text():
    changed = ["SEPT2", "Dec1", "MARC1", "OCT4", "2310009E13", "007", "1-2", "TRUE", "=A1", "-x"]
    plain = ["CD3E", "MARCHF1", "SEPTIN2", "JUN", "MARCO", "7157", "7SK", "2310009E13Rik", "0"]
    assert list(map(spreadsheet_cell, changed + plain)) == [f"'{it}" for it in changed] + plain
    assert spreadsheet_cell(["CD4", "CD8A"]) == "CD4; CD8A"


def test_a_list_is_evaluated(select, run, refusal):
    read("gene\nCD3E\nMARCH1\nENSG00002\n")
    evaluate = "evaluate", *select[1:6], "--columns", "@list.txt"
    groups = json.loads(run(*evaluate, "--per-group", "--split-by", "donor", "--json").out)[
        "groups"
    ]
    assert [(it["group"], it["size"]) for it in groups][:2] == [("B", 60), ("NK", 60)]
    assert min(it["recall"] for it in groups) > 0.9
    assert "CD3E" in run(*evaluate, "--per-group").out.splitlines()[1]
    assert run(*evaluate, "--per-group", "--csv").out.splitlines()[1].endswith(",CD3E")
    curves = json.loads(run(*evaluate, "--measures", "redundancy", "--json").out)["curves"]
    assert [it["m"] for it in curves if it["method"] == "columns"] == [1, 2, 3]
    assert "Leave out -k" in refusal(*evaluate, "--per-group", "-k", 2)
    assert "is for --per-group" in refusal(*evaluate, "--split-by", "donor")


def test_a_run_with_names_goes_on_without_the_flag(select, run, refusal):
    atlas(1).write_h5ad("new.h5ad")
    assert run(*select, "--out", "run").status == 0
    assert run("inspect", *select[1:], "--keep", IDS[0]).status == 0
    assert run("predict", "run", "new.h5ad", "--out", "groups.csv").status == 0
    assert (pd.read_csv("groups.csv")["group"] == atlas().obs["type"].tolist()).mean() > 0.95
    assert run("check", "run", "new.h5ad").status == 0
    assert run("reselect", "run", "--exclude", IDS[0], "--data", "atlas.h5ad").status == 0
    assert "already" in refusal("update", "run", "atlas.h5ad")
    assert run("update", "run", "new.h5ad", "--out", "more").status == 0
    assert dfs.load_result("more").explain()["id"].tolist() == IDS
