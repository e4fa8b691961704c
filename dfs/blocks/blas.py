"""One BLAS thread for each task, while Dask's threads already fill the cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock, _limit, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so of jobs that overlap only the last may lift it."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
