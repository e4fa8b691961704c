"""Reading in order from files that can only be decoded from their start, such as gzip.

A task that wants rows from the middle of such a file decodes all that comes before them. When one
process reads the blocks in turn, the file stays open instead, and is decoded once.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from dfs.blocks import job as progress
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import evaluate

T = TypeVar("T")

MOST_KEPT_OPEN = 4

_kept: ContextVar[dict[Hashable, tuple[Any, ExitStack]] | None] = ContextVar("kept", default=None)


def one_by_one(blocks: RowBlocks) -> Iterator[Any]:
    """Blocks that read themselves, read by this process in their order."""
    kept: dict[Hashable, tuple[Any, ExitStack]] = {}
    context = copy_context()
    context.run(_kept.set, kept)
    progress.expect(len(blocks.parts))
    try:
        for part in blocks.parts:
            yield context.run(evaluate, part)
            progress.advance()
    finally:
        for _, closing in kept.values():
            closing.close()


@contextmanager
def cursor(key: Hashable, opener: Callable[[], AbstractContextManager[T]]) -> Iterator[T]:
    """What `opener` opens: afresh, or within `one_by_one` as the last block left it."""
    kept = _kept.get()
    if kept is None:
        with opener() as fresh:
            yield fresh
        return
    if key not in kept:
        if len(kept) == MOST_KEPT_OPEN:
            kept.pop(next(iter(kept)))[1].close()
        closing = ExitStack()
        kept[key] = closing.enter_context(opener()), closing
    yield kept[key][0]
