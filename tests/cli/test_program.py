import json
import os
import re
import subprocess
import sys

import pytest

import dfs


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dfs", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "dfs.cli" in imported
    assert not imported & {"dask", "fsspec", "numba", "numpy", "pandas", "sklearn", "zarr"}


def test_each_command_has_help(run):
    commands = re.findall(r"^    (\w+)", run("--help").out, re.MULTILINE)
    assert {"demo", "inspect", "convert", "select", "apply", "evaluate", "report"} <= {*commands}
    for command in commands:
        outcome = run(command, "--help")
        assert outcome.status == 0
        assert outcome.out.startswith(f"usage: dfs {command}")


def test_version(run):
    assert run("--version").out == f"dfs {dfs.__version__}\n"


def test_a_command_is_required(refusal):
    assert "COMMAND" in refusal()


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (dfs.InputError("wrong"), 2, "dfs: error: wrong\n"),
        (dfs.ClusterError("gone"), 1, "dfs: error: gone\n"),
        (ValueError("a bug"), 1, "dfs: error: ValueError: a bug (--traceback shows where)\n"),
        (KeyboardInterrupt(), 130, "dfs: interrupted\n"),
    ],
)
def test_a_failure_is_one_line_and_a_status(run, monkeypatch, error, status, message):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(dfs, "load_result", fail)
    outcome = run("report", "run")
    assert (outcome.status, outcome.out, outcome.err) == (status, "", message)


def test_traceback_on_request(run, tmp_path):
    outcome = run("select", tmp_path / "absent", "--traceback")
    assert outcome.status == 2
    assert "Traceback" in outcome.err


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_plain_line(run, store):
    outcome = run("select", store, "--method", "markov", "--max-iter", 1)
    assert outcome.status == 0
    assert outcome.err.count("\ndfs: warning: ") == 1
    assert ".py" not in outcome.err


@pytest.mark.slow
def test_a_closed_pipe_ends_quietly(store):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "dfs", "select", store, "--method", "markov"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("Took")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("select absent.zarr --json", "absent.zarr was not found"),
        ("evaluate --json absent.zarr", "absent.zarr was not found"),
        ("reselect absent --json", "absent"),
        ("select --json", "required: INPUT"),
        ("select a.zarr --json --method best", "invalid choice"),
        ("select a.zarr --json --colour", "unrecognized arguments: --colour"),
        ("select a.zarr --csv --json", "not allowed with"),
    ],
)
def test_under_json_a_failure_is_one_object(run, words, cause):
    outcome = run(*words.split())
    printed = json.loads(outcome.out)
    assert (outcome.status, printed["exit_status"], printed["format"]) == (2, 2, "dfs-error")
    assert cause in printed["error"]
    assert cause in outcome.err


@pytest.mark.parametrize(("error", "status"), [(OSError("disk"), 1), (KeyboardInterrupt(), 130)])
def test_a_late_failure_joins_the_answer(run, store, tmp_path, monkeypatch, error, status):
    def fail(*_, **__):
        raise error

    words = "select", store, "--method", "variance", "-k", 2, "--json"
    answer = json.loads(run(*words).out)
    assert "error" not in answer
    monkeypatch.setattr(dfs.Result, "save", fail)
    outcome = run(*words, "--out", tmp_path / "run")
    printed = json.loads(outcome.out)
    assert (outcome.status, printed["names"]) == (status, answer["names"])
    assert printed["error"]


def test_verbose_logs_each_stage(run, store):
    words = "select", store, "--method", "markov", "--json"
    outcome = run(*words, "--verbose")
    logged = re.findall(r"^[\d :-]+ dfs: The (.+) stage took", outcome.err, re.MULTILINE)
    assert set(logged) >= set(json.loads(outcome.out)["stage_seconds"])
    assert "stage took" not in run(*words).err
