"""Ctrl-C stops a fit wherever it lands."""

import gc
import signal
from contextlib import suppress

import pytest

import dfs
from tests import planted
from tests.cluster.faults import at_each_stage, at_stage

X = planted.factors()

pytestmark = pytest.mark.usefixtures("interruptible")


def press(*_):
    signal.raise_signal(signal.SIGINT)


def in_the_garbage_collector():
    gc.callbacks.append(press)
    gc.collect(0)
    gc.callbacks.remove(press)


def in_a_destructor():
    type("Dying", (), {"__del__": press})()


def in_a_library_that_catches_it():
    with suppress(KeyboardInterrupt):
        press()


def in_an_import():
    try:
        press()
    except KeyboardInterrupt as error:
        raise ImportError("initialization failed") from error


@pytest.mark.parametrize("stage", ["graph", "selection"])
@pytest.mark.parametrize(
    "pressing",
    [in_the_garbage_collector, in_a_destructor, in_a_library_that_catches_it, in_an_import],
)
def test_an_interrupt_that_python_would_drop_ends_the_fit(pressing, stage):
    started = []
    with at_each_stage(started.append), at_stage(stage, pressing), pytest.raises(KeyboardInterrupt):
        dfs.LaplacianSelector(3).fit(X)
    assert started[-1] == stage
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert len(dfs.LaplacianSelector(3).fit(X).selected_) == 3


def test_a_programs_own_handler_decides():
    heard = []
    signal.signal(signal.SIGINT, lambda *_: heard.append("Ctrl-C"))
    with at_stage("graph", press):
        dfs.LaplacianSelector(3).fit(X)
    assert heard == ["Ctrl-C"]
