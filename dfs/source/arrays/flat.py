"""An array whose values lie one after another in a file, as in .npy and IDX."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfs.blocks.resources import MIB, block_bytes
from dfs.source.cursors import cursor
from dfs.source.files import File
from dfs.types import Array

BYTES_AT_ONCE = 4 * MIB


@dataclass(frozen=True)
class FlatArray:
    """It can be sliced along one axis at a time. `order` is NumPy's "C" or "F"."""

    file: File
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: str = "C"

    @property
    def undivided(self) -> int:
        """Its bytes, if they fill several blocks that can only be reached from the start."""
        is_packed = self.file.compression is not None or self.file.member is not None
        size = math.prod(self.shape) * self.dtype.itemsize
        return size if is_packed and size > block_bytes() else 0

    def __getitem__(self, index: Any) -> Array:
        *whole, wanted = index if isinstance(index, tuple) else (index,)
        if self.order == "C":
            return self._read(self.shape, len(whole), wanted)
        return self._read(self.shape[::-1], len(self.shape) - 1 - len(whole), wanted).T

    def _read(self, shape: tuple[int, ...], axis: int, wanted: slice) -> Array:
        start, stop, _ = wanted.indices(shape[axis])
        values = np.empty((*shape[:axis], stop - start, *shape[axis + 1 :]), self.dtype)
        step = math.prod(shape[axis + 1 :]) * self.dtype.itemsize
        runs = values.reshape(math.prod(shape[:axis]), -1).view(np.uint8)
        with cursor(self.file, self.file.open) as stream:
            for index, run in enumerate(runs):
                stream.seek(self.offset + (index * shape[axis] + start) * step)
                for done in range(0, len(run), BYTES_AT_ONCE):
                    share = run[done : done + BYTES_AT_ONCE]
                    if stream.readinto(share) != len(share):  # type: ignore[attr-defined]
                        raise EOFError("the file ends before its values do.")
        return values
