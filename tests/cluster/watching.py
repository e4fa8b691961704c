"""Ways to see what a fit does."""

from pathlib import Path

import dask
import zarr
from zarr.storage import LocalStore, WrapperStore

CHUNK_ROWS = 30
# Each round is several trips to the cluster, and a loose tolerance needs few.
QUICK = {"MarkovSelector": {"damping": 0.3, "tol": 1e-3}, "BalancedSpectralSelector": {"tol": 0.1}}


def on_threads(selector, X, y=None):
    """The fit that nothing disturbs: no cluster, and no work directory."""
    with dask.config.set({"scheduler": "threads", "dfs.work-dir": None}):
        return selector.fit(X, y)


def resumed(selector):
    return list(selector.result_.diagnostics["resumed"])


class Tallied(WrapperStore):
    """Writes down each chunk that any process reads, in a file beside the store."""

    async def get(self, key, prototype, byte_range=None):
        if key.startswith("c/"):
            with open(f"{self._store.root}.reads", "a") as log:
                log.write(f"{key}\n")
        return await self._store.get(key, prototype, byte_range)


def write_store(path, X, chunk_rows=CHUNK_ROWS):
    """Uncompressed, so that other values of the same shape give files of the same size."""
    chunks = chunk_rows, X.shape[1]
    zarr.create_array(path, data=X, chunks=chunks, compressors=None, overwrite=True)
    return path


def tallied(path):
    return zarr.open_array(Tallied(LocalStore(path, read_only=True)), mode="r")


def take_reads(path):
    """How many chunks have been read through `tallied` since the last call."""
    log = Path(f"{path}.reads")
    count = len(log.read_text().splitlines()) if log.exists() else 0
    log.unlink(missing_ok=True)
    return count
