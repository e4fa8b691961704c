"""Telling whether a matrix is the one that a checkpoint was made from."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import fsspec
import numpy as np
from dask.task_spec import DataNode
from scipy import sparse

from dfs.blocks.checkpoint import digest
from dfs.blocks.resources import work_dir
from dfs.blocks.tasks import ancestry
from dfs.types import Array, Block

if TYPE_CHECKING:
    from dfs.io.files import Origin
    from dfs.io.matrix import Matrix

# What file systems call the marks that a rewrite changes. A copy can keep a local file's "mtime",
# but not its "created".
STAMPS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created")


def matrix_fingerprint(matrix: Matrix) -> str | None:
    """A digest of its files' sizes and stamps or, failing those, of its values, in a pass.

    A Dask array's name will not do: `from_zarr` keeps it when the store is rewritten.
    """
    if work_dir() is None:
        return None
    listing = _listing(matrix.origin) if matrix.origin and reads_files(matrix) else None
    content = listing or matrix.blocks.reduce(_sum_of_row_digests, matrix.blocks.row_numbers())
    return digest([content, matrix.n_rows, matrix.n_features, matrix.dtype.str, matrix.is_sparse])


def reads_files(matrix: Matrix) -> bool:
    """False if the values were loaded when the input was opened: its files may since differ."""
    blocks = matrix.blocks
    return blocks.is_lazy and not any(
        isinstance(node.spec, DataNode) for node in ancestry(blocks.as_tasks().parts)
    )


def _listing(origin: Origin) -> list[Any] | None:
    entries = []
    for url in origin.urls:
        if url.startswith(("http://", "https://")):  # a web server need not list its files
            return None
        files, root = fsspec.url_to_fs(url, **origin.storage_options)
        files.invalidate_cache()
        found = files.find(root, detail=True)
        if not found or not all(map(_shows_changes, found.values())):
            return None
        entries += [
            [path, info["size"], *map(info.get, STAMPS)] for path, info in sorted(found.items())
        ]
    return [origin.urls, dict(origin.reading), entries]


def _shows_changes(info: dict[str, Any]) -> bool:
    """A link's stamps are its own, and stay when its target is rewritten."""
    return any(map(info.get, STAMPS)) and not info.get("islink")


def _sum_of_row_digests(block: Block, numbers: Array) -> int:
    """Row by row, since another cluster cuts the same matrix into other blocks."""
    rows: Iterable[bytes]
    if sparse.issparse(block):
        columns = block.indices.astype(np.int64)
        spans = pairwise(block.indptr)
        rows = (columns[low:high].tobytes() + block.data[low:high].tobytes() for low, high in spans)
    else:
        rows = (row.tobytes() for row in block)
    return sum(
        int.from_bytes(hashlib.sha256(number.to_bytes(8) + row).digest())
        for number, row in zip(numbers.tolist(), rows, strict=True)
    )
