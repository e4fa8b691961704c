"""How kernels are compiled.

Parallelism comes from tasks, so a kernel is serial and releases the GIL. Numba's own thread pool
can abort a process in which two threads enter it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a function with Numba, and cache the code on disk if any folder is writable."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # Numba found no writable folder, as in a read-only container
        return njit(**options)(function)


def summing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a kernel that may reorder sums to vectorise them. NaN and infinity still count."""
    return kernel(function, fastmath={"reassoc", "contract"})
