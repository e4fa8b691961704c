"""How kernels are compiled.

Parallelism comes from tasks, so a kernel is serial and releases the GIL. Numba's own thread pool
can abort a process in which two threads enter it.
"""

from collections.abc import Callable
from typing import Any

from numba import njit

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

kernel: Decorator = njit(nogil=True, cache=True, error_model="numpy")

# Reordering a sum lets it use vector instructions. NaN and infinity keep their meaning.
summing_kernel: Decorator = njit(
    nogil=True, cache=True, error_model="numpy", fastmath={"reassoc", "contract"}
)
