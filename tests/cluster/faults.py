"""Faults at a chosen point of a fit: as a stage starts, after some tasks, or on a write."""

import errno
import json
import logging
import os
import signal
from contextlib import contextmanager
from pathlib import Path

import fsspec
from distributed import SchedulerPlugin
from fsspec.implementations.local import LocalFileSystem


@contextmanager
def at_each_stage(action):
    """Call `action(stage)` as each stage starts, which the log tells."""

    class Listener(logging.Handler):
        def handle(self, record):
            if record.levelno == logging.DEBUG and hasattr(record, "stage"):
                action(record.stage)

    log, listener = logging.getLogger("dfs"), Listener()
    level = log.level
    log.setLevel(logging.DEBUG)
    log.addHandler(listener)
    try:
        yield
    finally:
        log.removeHandler(listener)
        log.setLevel(level)


def at_stage(name, action):
    return at_each_stage(lambda stage: stage == name and action())


class Countdown(SchedulerPlugin):
    """Signals a process from inside the scheduler, once so many more tasks have finished."""

    name = "countdown"

    def __init__(self, tasks, pid, sent):
        self.tasks, self.pid, self.sent = tasks, pid, sent

    def start(self, scheduler):
        self.scheduler = scheduler
        self.strike_if_due()

    def transition(self, key, start, finish, *arguments, **options):
        if (start, finish) == ("processing", "memory"):
            self.tasks -= 1
            self.strike_if_due()

    def strike_if_due(self):
        if self.tasks == 0:
            fullest = max(self.scheduler.workers.values(), key=lambda worker: len(worker.has_what))
            os.kill(self.pid or fullest.pid, self.sent)


def signal_after(client, tasks, pid=None, sent=signal.SIGKILL):
    """By default, kill the worker that holds the most. It replaces an earlier countdown."""
    client.register_plugin(Countdown(tasks, pid, sent))


class FaultyDisk(LocalFileSystem):
    """The local disk as `faulty://`, on which any process meets the fault that `plant` has set."""

    protocol = "faulty"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(os.fspath(path).removeprefix("faulty://"))

    def _open(self, path, mode="rb", **options):
        rules = [folder.with_suffix(".fault") for folder in Path(path).parents if folder.name]
        for rule in filter(Path.exists, rules if "w" in mode else ()):
            fault, pattern = json.loads(rule.read_text())
            if Path(path).match(pattern):
                if fault == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return super()._open(path, mode, **options)


fsspec.register_implementation("faulty", FaultyDisk, clobber=True)


def plant(fault, folder, pattern="*"):
    """From now on, writing a matching file below `folder` finds it "full", or will "kill"."""
    folder.with_suffix(".fault").write_text(json.dumps([fault, pattern]))
