"""Let a pass reuse the memory of one block for the next.

Dask starts its workers with `MALLOC_TRIM_THRESHOLD_`, so that what they spill is given back to the
system. With it, glibc also maps fresh pages for every array above 128 kB. Faulting those in took
40% of a pass.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, TOP_PAD, MMAP_THRESHOLD = -1, -2, -3
"""The parameters of `mallopt`."""
REUSING = {TRIM_THRESHOLD: 2**28, TOP_PAD: 2**26, MMAP_THRESHOLD: 2**25}
DASKS_OWN = {TRIM_THRESHOLD: 2**16, TOP_PAD: 2**17, MMAP_THRESHOLD: 2**17}

_lock, _users = threading.Lock(), 0


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed memory meanwhile, if this process has Dask's setting and no other."""
    given = {name: it for name, it in os.environ.items() if name.startswith("MALLOC_")}
    if given != {"MALLOC_TRIM_THRESHOLD_": "65536"} or platform.libc_ver()[0] != "glibc":
        yield
        return
    _count_user(1)
    try:
        yield
    finally:
        _count_user(-1)


def _count_user(change: int) -> None:
    global _users
    with _lock:
        _users, libc = _users + change, ctypes.CDLL(None)
        for parameter, value in (REUSING if _users else DASKS_OWN).items():
            libc.mallopt(parameter, value)
        if change < 0:
            libc.malloc_trim(0)
