"""A job's process. Its order comes on standard input, and any failure goes to standard output."""

import _thread
import logging
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import redirect_stdout
from functools import partial

import dask
from distributed import Client

from dfs.blocks.cluster import ask
from dfs.cli.program import outcome

SECONDS_TO_CLEAN_UP = 10


class StageTeller(logging.Handler):
    """Notes each stage on the scheduler, which forgets it together with the job's task."""

    def __init__(self, key: str) -> None:
        super().__init__()
        self.key = key

    def filter(self, record: logging.LogRecord) -> bool:
        return record.levelno == logging.DEBUG and hasattr(record, "stage")

    def handle(self, record: logging.LogRecord) -> bool:
        if is_start := self.filter(record):  # without the handler's lock, as `ask` may log
            client = Client.current()
            ask(client, partial(client.set_metadata, self.key, vars(record)["stage"]))
        return is_start


def main() -> int:
    key, arguments, settings = pickle.load(sys.stdin.buffer)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a worker may ignore it
    threading.Thread(target=_stop_with_the_task, daemon=True).start()
    # All that the command tells goes to the worker's log.
    log, shown = logging.getLogger("dfs"), logging.StreamHandler()
    shown.setLevel(logging.INFO if arguments.verbose else logging.WARNING)
    log.handlers, log.propagate, arguments.verbose = [StageTeller(key), shown], False, False
    log.setLevel(logging.DEBUG)
    with dask.config.set(settings), redirect_stdout(sys.stderr):
        status, failure = outcome(arguments)
    sys.stdout.buffer.write((failure or "").encode(errors="replace"))
    return status


def _stop_with_the_task() -> None:
    os.read(sys.stdin.fileno(), 1)
    _thread.interrupt_main()
    time.sleep(SECONDS_TO_CLEAN_UP)
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main())
