"""HDF5 arrays that can travel to workers, which open handles cannot."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfs.io.files import File, require
from dfs.types import Array


@contextmanager
def open_hdf5(file: File) -> Iterator[Any]:
    h5py = require("h5py", "hdf5")
    if file.is_local:
        with h5py.File(file.system()[1], "r") as root:
            yield root
    else:
        with file.open() as stream, h5py.File(stream, "r") as root:
            yield root


@dataclass(frozen=True)
class Hdf5Array:
    file: File
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None

    @classmethod
    def of(cls, file: File, array: Any) -> Hdf5Array:
        return cls(file, array.name, array.shape, array.dtype, array.chunks)

    def __getitem__(self, index: Any) -> Array:
        with open_hdf5(self.file) as root:
            return root[self.name][index]
