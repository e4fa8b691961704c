import io
import re
import sys
from types import ModuleType

import dask
import dask.array as da
import pytest

import dfs
from tests import planted

X = da.from_array(planted.factors(), chunks=(15, -1))


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def every_stage_is_long(monkeypatch):
    monkeypatch.setattr("dfs.blocks.job.QUIET_SECONDS", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)


def shown_on(stream, selector=None):
    """The last state of each line that a fit writes to standard error."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        (selector or dfs.MarkovSelector(3)).fit(X)
    return [line.rpartition("\r")[2] for line in stream.getvalue().split("\n") if line]


def test_a_terminal_sees_each_stage_run_to_its_end(placement, capsys):
    selector = dfs.BalancedSpectralSelector(3, n_clusters=3, subspace=True)
    lines = {line.partition(":")[0]: line for line in shown_on(Terminal(), selector)}
    assert list(lines) == list(selector.result_.stage_seconds)
    for name in ("moments", "graph", "embedding", "alternation"):
        assert re.search(r": ([1-9]\d*)/\1 steps", lines[name])
    assert "residual" in lines["embedding"]
    assert "objective" in lines["alternation"]
    assert not capsys.readouterr().out


def test_tasks_on_workers_count_as_steps(client):
    assert re.match(r"moments: ([4-9]|\d\d)/", shown_on(Terminal())[0])


def test_a_notebook_sees_progress_though_it_is_no_terminal(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", ModuleType("ipykernel"))
    assert any(line.startswith("walk") and "change" in line for line in shown_on(io.StringIO()))


def test_a_log_file_gets_no_bars():
    assert not shown_on(io.StringIO())


def test_short_stages_stay_silent(monkeypatch):
    monkeypatch.setattr("dfs.blocks.job.QUIET_SECONDS", 3600)
    assert not shown_on(Terminal())


@pytest.mark.parametrize(("wanted", "stream"), [(True, io.StringIO), (False, Terminal)])
def test_the_setting_overrules_the_stream(wanted, stream):
    with dask.config.set({"dfs.progress": wanted}):
        assert bool(shown_on(stream())) == wanted


def test_a_stage_that_fails_ends_its_line():
    stream = Terminal()
    with pytest.raises(dfs.InputError, match="scale"):
        shown_on(stream, dfs.MarkovSelector(3, scale="unknown"))
    assert stream.getvalue()[-1:] in ("", "\n")


def test_each_finished_stage_is_logged(caplog):
    with caplog.at_level("INFO", logger="dfs"):
        result = dfs.MarkovSelector(2).fit(planted.factors()).result_
    assert [record.stage for record in caplog.records] == list(result.stage_seconds)
