"""Ways to see what a fit does, and to step in at a chosen point."""

from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import dask
import zarr
from zarr.storage import LocalStore, WrapperStore

from dfs.io.zarr import METADATA

CHUNK_ROWS = 30
# Each round is several trips to the cluster, and a loose tolerance needs few.
QUICK = {"MarkovSelector": {"damping": 0.3, "tol": 1e-3}, "BalancedSpectralSelector": {"tol": 0.1}}


@contextmanager
def at_each_step(action):
    """Call `action(stage, step)` on entry to a stage (step 0), and whenever its work advances."""

    class Bar(mock.Mock):
        def update(self, steps):
            if steps:
                self.steps += 1
                action(self.stage, self.steps)

    def enter(desc, **options):
        action(desc, 0)
        return Bar(stage=desc, steps=0, total=0, n=0)

    with mock.patch("dfs.blocks.job.tqdm", enter), dask.config.set({"dfs.progress": True}):
        yield


def at_step(stage, step, action):
    return at_each_step(lambda *now: now == (stage, step) and action())


def on_threads(selector, X):
    """The fit that nothing disturbs: no cluster, and no work directory."""
    with dask.config.set({"scheduler": "threads", "dfs.work-dir": None}):
        return selector.fit(X)


def resumed(selector):
    return list(selector.result_.diagnostics["resumed"])


class Tallied(WrapperStore):
    """Writes down each chunk that any process reads, in a file beside the store."""

    async def get(self, key, prototype, byte_range=None):
        if not key.endswith(METADATA):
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
