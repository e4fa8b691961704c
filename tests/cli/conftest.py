import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import zarr

from dfs.cli import main


@pytest.fixture
def values():
    """Three groups of rows, which only the first four of twelve columns tell apart."""
    random = np.random.default_rng(0)
    X = random.normal(size=(120, 12))
    X[:, :4] += 6 * np.repeat([[0, 1, 2, 0], [1, 2, 0, 2], [2, 0, 1, 1]], 40, axis=0)
    return X


@pytest.fixture
def write_store(tmp_path, values):
    def write(names=None):
        path = tmp_path / "data.zarr"
        attributes = {"feature_names": names} if names else None
        zarr.create_array(path, data=values, chunks=(32, 12), attributes=attributes)
        return path

    return write


@pytest.fixture
def store(write_store):
    return write_store([f"c{column}" for column in range(12)])


@pytest.fixture
def run(capsys):
    """Run a command in this process, and give its `status`, `out` and `err`."""

    def run_command(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run_command


@pytest.fixture
def help_of(run, monkeypatch):
    """What `dfs select --help-all` says of each flag."""
    monkeypatch.setenv("COLUMNS", "1000")  # or the help would break lines at a flag's hyphen
    entries = re.findall(
        r"^  (-.*?)(?:(?:\n {4,}| {2,})(\S.*)|$)", run("select", "--help-all").out, re.MULTILINE
    )
    return {flag: text for usage, text in entries for flag in re.findall(r"--[\w-]+", usage)}


@pytest.fixture
def refusal(run):
    """Run a command that must be refused as bad input, and give its message."""

    def message_of(*arguments):
        outcome = run(*arguments)
        assert outcome.status == 2
        if "--json" in arguments:
            assert json.loads(outcome.out)["error"] in outcome.err
        else:
            assert outcome.out == ""
        assert "Traceback" not in outcome.err
        return outcome.err.splitlines()[-1]

    return message_of
