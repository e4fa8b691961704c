"""Telling whether a matrix is the one that a checkpoint was made from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import fsspec

from dfs.blocks.checkpoint import digest, digest_of_blocks
from dfs.blocks.settings import work_dir

if TYPE_CHECKING:
    from dfs.source.matrix import Matrix
    from dfs.source.origin import Origin

# What file systems call the marks that a rewrite changes. A copy can keep a local file's "mtime",
# but not its "created".
STAMPS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created")


def identity_of(matrix: Matrix) -> str | None:
    """A digest of its files' sizes and stamps or, failing those, of its values, in a pass.

    A Dask array's name will not do: `from_zarr` keeps it when the store is rewritten.
    """
    if work_dir() is None:
        return None
    content = (matrix.origin and _listing(matrix.origin)) or digest_of_blocks(matrix.blocks)
    return digest([content, matrix.n_rows, matrix.n_features, matrix.dtype.str, matrix.is_sparse])


def _listing(origin: Origin) -> list[Any] | None:
    entries = []
    for url in origin.urls:
        files, root = fsspec.url_to_fs(url, **origin.storage_options)
        files.invalidate_cache()
        found = files.find(root, detail=True)
        if not found or not all(any(map(info.get, STAMPS)) for info in found.values()):
            return None
        entries += [
            [path, info["size"], *map(info.get, STAMPS)] for path, info in sorted(found.items())
        ]
    return [origin.urls, dict(origin.reading), entries]
