"""A temporary copy of an input that cannot be read by rows, such as CSV or a CSC matrix.

The client reads such an input once, from its start, and hands each block to `Staging.keep`. Tasks
then read the blocks in any order. The files are in Arrow's format, and never a pickle.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any
from uuid import uuid4
from weakref import finalize

import dask
import numpy as np
import pyarrow as pa
from dask.utils import format_bytes
from distributed import LocalCluster
from scipy import sparse

from dfs.blocks.job import advance, expect, running_job, stage
from dfs.blocks.lease import Lease
from dfs.blocks.resources import MIB, block_bounds, current_client, scratch_parent, work_dir
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Node, Part, Recipe, await_first_worker, call, compute
from dfs.dataset.table import Table
from dfs.errors import InputError, TooLargeError, explained, redacted
from dfs.files import File
from dfs.kernels.block import from_arrays, to_arrays
from dfs.types import Array, Block, size_of

MATRIX = ".matrix"
MOST_IN_MEMORY = 8 * MIB
"""So much is sent to the workers inside their tasks, which spares a small input any file."""


class Staging:
    """The place for one input's blocks.

    That is the work directory, or else Dask's temporary one. The workers of a cluster on other
    machines can reach no such folder, so without a work directory they hold the blocks themselves.
    """

    def __init__(self, block_bytes: int) -> None:
        self.block_bytes = block_bytes
        self._room_in_memory = min(block_bytes, MOST_IN_MEMORY)
        self._folder: _Folder | None = None
        client = current_client()
        shares_disk = client is None or work_dir() or isinstance(client.cluster, LocalCluster)
        self._remote = None if shares_disk else client

    def keep(self, block: Block | pa.Table) -> Part:
        """Store an array, a CSR matrix or an Arrow table, and return the part that reads it."""
        expect(1)
        advance()
        self._room_in_memory -= size_of(block)
        if self._room_in_memory >= 0:
            return Recipe(_as_is, (block,))
        if self._remote is not None:
            await_first_worker()
            (future,) = self._remote.scatter([block], hash=False)
            return Node(future.key, future=future)
        self._folder = self._folder or _Folder()
        return Recipe(_load, (self._folder, _save(block, self._folder)))

    def keep_all(self, blocks: Iterable[Block | pa.Table]) -> RowBlocks:
        with stage("copying"):
            kept = [(self.keep(block), block.shape[0]) for block in blocks]
        return RowBlocks([part for part, _ in kept], np.cumsum([0, *(size for _, size in kept)]))

    def keep_table(self, blocks: Iterable[pa.Table], schema: pa.Schema) -> Table:
        return Table.of_blocks(self.keep_all(blocks), schema)

    def keep_by_rows(
        self, pieces: Iterable[Any], n_rows: int, size: int, dtype: Any = None
    ) -> RowBlocks:
        """Return the row blocks of a matrix of `size` bytes that comes in another order.

        The pieces are dense runs of columns from left to right, or else COO arrays that add up to
        the matrix. `dtype` is called for the blocks' type once all pieces have been read.
        """
        bounds = block_bounds(n_rows, size / n_rows, self.block_bytes)
        parent = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        if size > self._room_in_memory:
            _check_disk_space(parent, size)
        with tempfile.SpooledTemporaryFile(MOST_IN_MEMORY, dir=parent) as spool:
            blocks = _sorted_by_rows(pieces, bounds, spool, parent)
            return self.keep_all(it.astype(dtype()) if dtype else it for it in blocks)


def computed_once(parts: Sequence[Part]) -> list[Part]:
    """Return parts that give the same values each time, though those of a shuffle do not."""
    with stage("copying"):
        if current_client() is not None:
            return RowBlocks(list(parts), np.zeros(0)).persist().parts
        folder = _Folder()
        names = compute([call(_save, part, folder) for part in parts])
    return [Recipe(_load, (folder, name)) for name in names]


def _check_disk_space(folder: str, size: int) -> None:
    with _keeping(folder):
        free = shutil.disk_usage(folder).free
    if size > free:
        raise TooLargeError(
            f"The input must be copied before it can be read by rows. That takes about "
            f"{format_bytes(size)} in {folder}, and {format_bytes(free)} are free. Free some, or "
            "name another folder with TMPDIR."
        )


def _as_is(block: Any) -> Any:
    return block


def _keeping(folder: str) -> Any:
    return explained(f"keep a copy of the input in {folder} (TMPDIR or --work-dir names it)")


class _Folder:
    """A scratch folder, which is removed with the last part that refers to it."""

    def __init__(self) -> None:
        with _keeping(scratch_parent()):
            lease = Lease()
        self.url = lease.folder.url
        finalize(self, _release, lease, os.getpid())

    def __str__(self) -> str:
        return self.url

    def __reduce__(self) -> tuple[Any, ...]:
        # Outside a job, the user is sending `X` to a cluster, which may read it at any later time.
        if running_job() is None:
            _kept_until_exit.add(self)
        return str, (self.url,)


_kept_until_exit: set[_Folder] = set()


def _release(lease: Lease, owner: int) -> None:
    if os.getpid() == owner:  # a forked process must not remove its parent's files
        lease.end()


def _save(block: Block | pa.Table, folder: _Folder | str) -> str:
    name = uuid4().hex
    if not isinstance(block, pa.Table):  # on Python 3.11, `numpy.load` can fail among threads
        name, arrays = f"{name}{MATRIX}", to_arrays(block)
        lists = (pa.LargeListArray.from_arrays([0, it.size], it.ravel()) for it in arrays.values())
        block = pa.table(list(lists), list(arrays), metadata={"rows": str(block.shape[0])})
    files, path = File(f"{folder}/{name}").system()
    with (
        _keeping(redacted(str(folder))),
        files.open(path, "wb") as file,
        pa.ipc.new_stream(file, block.schema) as writer,
    ):
        writer.write_table(block)
    return name


def _load(folder: _Folder | str, name: str) -> Block | pa.Table:
    try:
        table = pa.ipc.open_stream(File(f"{folder}/{name}").read()).read_all()
    except FileNotFoundError:
        raise InputError(
            f"The temporary copy of the input in {redacted(str(folder))} is gone, or is on another "
            "machine. Open the input again, after connecting to the cluster."
        ) from None
    if not name.endswith(MATRIX):
        return table
    arrays = {key: np.array(table[key].chunk(0).values) for key in table.column_names}
    block = from_arrays(arrays)
    return block.reshape(int(table.schema.metadata[b"rows"]), -1) if block.ndim == 1 else block


def _sorted_by_rows(
    pieces: Iterable[Any], bounds: Array, spool: Any, place: str
) -> Iterator[Block]:
    """Write each piece's share of each block to the spool, and then put each block together."""
    offsets: list[list[int]] = [[] for _ in bounds[1:]]
    is_sparse, width = False, 0
    for piece in pieces:
        is_sparse, width = sparse.issparse(piece), piece.shape[1]
        for own, share in zip(offsets, _shares(piece, bounds), strict=True):
            if share[0].size or not own:
                own.append(spool.tell())
                with _keeping(place):
                    for array in share:
                        np.save(spool, array, allow_pickle=False)
        expect(1)
        advance()
    for own, (start, stop) in zip(offsets, pairwise(bounds.tolist()), strict=True):
        shares = []
        for offset in own:
            spool.seek(offset)
            shares.append([np.load(spool) for _ in range(3 if is_sparse else 1)])
        if is_sparse:
            values, rows, columns = map(np.concatenate, zip(*shares, strict=True))
            yield sparse.csr_array((values, (rows - start, columns)), shape=(stop - start, width))
        else:
            yield np.hstack([share[0] for share in shares])


def _shares(piece: Any, bounds: Array) -> list[tuple[Array, ...]]:
    if not sparse.issparse(piece):
        return [(share,) for share in np.split(piece, bounds[1:-1])]
    count = len(bounds) - 1
    # The bounds are even, and NumPy sorts short integers in linear time.
    blocks = ((piece.row + np.int64(1)) * count - 1) // bounds[-1]
    order = np.argsort(blocks.astype(np.min_scalar_type(count)), kind="stable")
    shares = np.split(order, np.cumsum(np.bincount(blocks, minlength=count))[:-1])
    return [(piece.data[at], piece.row[at], piece.col[at]) for at in shares]
