"""What one fit has computed, kept for the next while a series of fits runs on the same input."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from dfs.blocks.job import job

T = TypeVar("T")

_kept: ContextVar[dict[str, tuple[Any, Any]] | None] = ContextVar("kept", default=None)


@contextmanager
def reusing() -> Iterator[None]:
    """Let the fits inside share stages. They form one job, so that its scratch files last."""
    token = _kept.set({})
    try:
        with job():
            yield
    finally:
        _kept.reset(token)


def reused(stage: str, inputs: tuple[Any, ...], compute: Callable[[], T]) -> T:
    """What `compute` returns or, inside `reusing`, what it returned for equal `inputs`.

    Only the first result of each stage is kept, so that memory does not grow with the fits.

    >>> with reusing():
    ...     [reused("stage", (key,), lambda: turn) for turn, key in enumerate("abab")]
    [0, 1, 0, 3]
    """
    kept = _kept.get()
    if kept is None:
        return compute()
    if stage not in kept:
        kept[stage] = inputs, compute()
    first_inputs, value = kept[stage]
    return value if first_inputs == inputs else compute()
