"""Reading in order from files that can only be decoded from their start, such as gzip.

A task that wants rows from the middle of such a file decodes all that comes before them. When one
process reads the blocks in turn, the file stays open instead, and is decoded once.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

MOST_KEPT_OPEN = 4

_kept: ContextVar[dict[Hashable, tuple[Any, ExitStack]] | None] = ContextVar("kept", default=None)


@contextmanager
def in_sequence() -> Iterator[None]:
    """Keep cursors open from one block to the next."""
    kept: dict[Hashable, tuple[Any, ExitStack]] = {}
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)
        for _, closing in kept.values():
            closing.close()


@contextmanager
def cursor(key: Hashable, opener: Callable[[], AbstractContextManager[T]]) -> Iterator[T]:
    """What `opener` opens: afresh, or within `in_sequence` as the last block left it."""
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
