"""Refusing to add rows that a fit already has."""

from __future__ import annotations

from dfs.dataset.dataset import Origin
from dfs.errors import InputError, redacted
from dfs.kernels.sketch import RowSketch
from dfs.parameters import listed
from dfs.result.record import summary_of
from dfs.result.result import Result
from dfs.selection.seen import SeenRows

FEW_ROWS = 30
REMEDY = (
    "They would count twice. Give only the rows that it lacks, as where (--where) can choose "
    "them, or fit again on all rows."
)


class SameFewRowsError(InputError):
    """A fit on a few rows was given all of them again."""


def check_files_are_new(result: Result, origin: Origin | None) -> None:
    """Refuse files before they are read. For rows without a sketch, only their paths can tell."""
    if origin is None:
        return
    seen, earlier = summary_of(result).seen, result._record.input
    paths, again = list(map(redacted, origin.urls)), []
    if seen and seen.has_files(origin):
        again = paths
    elif earlier and (seen is None or seen.sketch.n_rows < result.n_samples):
        if all(earlier.reading.get(it) == origin.reading.get(it) for it in ("rows", "view")):
            added = result._record.added_files
            sketched = sum(added[len(added) - len(seen.parts) :]) if seen else 0
            again = [path for path in paths if path in earlier.paths[: earlier.files - sketched]]
    if again:
        raise InputError(f"The run already has the rows of {listed(again)}. {REMEDY}")


def check_rows_are_new(seen: SeenRows | None, new: RowSketch | None) -> None:
    if seen is None or new is None:
        return
    if seen.has_exactly(new):
        kind = SameFewRowsError if seen.sketch.n_rows == new.n_rows <= FEW_ROWS else InputError
        raise kind(f"The run already has these same {new.n_rows:,} rows. {REMEDY}")
    if share := seen.share_of(new):
        raise InputError(
            f"The run already has about {max(share, 0.01):.0%} of these {new.n_rows:,} rows, which is "
            f"far more than repeat by chance. {REMEDY}"
        )
