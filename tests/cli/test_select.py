import json

import numpy as np
import pytest
import zarr

import dfs


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_json_and_the_saved_run_agree_with_the_library(run, store, values, tmp_path, make_selector):
    expected = make_selector(4).fit(values)
    method = expected.result_.method
    flags = ["-k", 4, "--method", method, "--out", tmp_path / "run", "--json"]
    flags += ["--clusters", 3] * (method == "bsfs")
    outcome = run("select", store, *flags)

    report = json.loads(outcome.out)
    assert outcome.status == 0
    assert report["selected"] == expected.selected_.tolist()
    assert report["names"] == [f"c{column}" for column in expected.selected_]
    np.testing.assert_allclose(report["scores"], expected.scores_, atol=1e-6)
    assert dfs.load_result(tmp_path / "run").names == report["names"]
    assert all(stage in outcome.err for stage in report["stage_seconds"])


def test_the_default_is_a_table_by_bsfs_and_no_files(run, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    outcome = run("select", store.name, "-k", 4, "--clusters", 3)
    header, *rows = (line.split() for line in outcome.out.splitlines())
    assert header == ["rank", "column", "gain", "explained", "name"]
    assert [row[0] for row in rows] == ["1", "2", "3", "4"]
    assert all(row[4] == f"c{row[1]}" for row in rows)
    assert "bsfs" in outcome.err
    assert contents(tmp_path) == before


def test_names_cannot_drive_the_terminal(run, write_store):
    names = ["\x1b[2J", "two\nlines", "\x9b31m", "\u202eright", "温度", *"fghijkl"]
    command = ["select", write_store(names), "--method", "markov", "-k", 12]
    lines = run(*command).out.splitlines()
    assert len(lines) == 13
    assert all(line.isprintable() for line in lines)
    assert {r"\x1b[2J", "温度"} <= {line.split()[-1] for line in lines}
    assert sorted(json.loads(run(*command, "--json").out)["names"]) == sorted(names)


def test_a_mistyped_path_creates_nothing(refusal, tmp_path):
    assert "not found" in refusal("select", tmp_path / "typo.zarr", "--out", tmp_path / "run")
    assert not contents(tmp_path)


def test_a_group_needs_a_key(run, refusal, values, tmp_path):
    group = zarr.open_group(tmp_path / "group.zarr")
    group.create_array("wide", data=values)
    group.create_array("narrow", data=values[:, :5])
    command = ["select", tmp_path / "group.zarr", "--method", "markov", "--json"]
    message = refusal(*command)
    assert all(word in message for word in ("--key", "narrow", "wide"))
    assert len(json.loads(run(*command, "--key", "narrow").out)["scores"]) == 5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--out notes", "thesis.txt"),
        ("--out notes/thesis.txt", "is a file"),
        ("--out notes/thesis.txt/run", "is a file"),
        ("--out data.zarr", "the input"),
        ("--out data.zarr/run", "the input"),
        ("--out notes/../data.zarr/run", "the input"),
        ("--out link/run", "the input"),
        ("--out=", "empty"),
        ("--work-dir data.zarr/work", "the input"),
        ("--out run --work-dir run/work", "--out"),
    ],
)
def test_a_bad_destination_is_refused_before_any_work(
    refusal, store, tmp_path, monkeypatch, flags, cause
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dfs.BalancedSpectralSelector, "fit", None)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/thesis.txt").write_text("years of work")
    (tmp_path / "link").symlink_to(store)
    before = contents(tmp_path)
    assert cause in refusal("select", store, "--overwrite", *flags.split())
    assert contents(tmp_path) == before


def test_only_overwrite_replaces_an_earlier_run(run, refusal, store, tmp_path):
    command = ["select", store, "--method", "markov", "--out", tmp_path / "runs/first"]
    run(*command, "-k", 2)
    assert "--overwrite" in refusal(*command, "-k", 3)
    assert len(dfs.load_result(tmp_path / "runs/first").selected) == 2
    assert run(*command, "-k", 3, "--overwrite").status == 0
    assert len(dfs.load_result(tmp_path / "runs/first").selected) == 3


def test_the_answer_is_printed_even_if_saving_fails(run, store, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(dfs.Result, "save", full_disk)
    outcome = run("select", store, "--method", "markov", "--out", tmp_path / "run", "--json")
    assert outcome.status == 1
    assert "No space left" in outcome.err
    assert len(json.loads(outcome.out)["scores"]) == 12
