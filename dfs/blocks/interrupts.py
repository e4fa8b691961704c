"""Make sure that Ctrl-C stops a job, wherever it is raised.

Python drops a `KeyboardInterrupt` that is raised in a destructor or in a callback of the garbage
collector, such as Dask's, and some libraries catch it. So it is also noted, and raised again.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_interrupted = False


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise `KeyboardInterrupt` at the end if Ctrl-C was lost. A custom handler is left alone."""
    global _interrupted
    if not _in_main_thread() or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    report = sys.unraisablehook
    try:
        signal.signal(signal.SIGINT, _note)
        sys.unraisablehook = lambda lost: lost.exc_type is KeyboardInterrupt or report(lost)
        yield
        raise_if_interrupted()
    except Exception:
        raise_if_interrupted()  # an import or a compiler may have made another error of it
        raise
    finally:
        sys.unraisablehook, _interrupted = report, False
        signal.signal(signal.SIGINT, signal.default_int_handler)


def raise_if_interrupted() -> None:
    if _interrupted and _in_main_thread():
        raise KeyboardInterrupt from None


def _note(*_: Any) -> None:
    global _interrupted
    _interrupted = True
    raise KeyboardInterrupt


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
