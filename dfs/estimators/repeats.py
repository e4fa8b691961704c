"""Refusing to take rows that a fit already has for new ones."""

from __future__ import annotations

from dfs.dataset.dataset import Origin
from dfs.errors import InputError, redacted
from dfs.kernels.sketch import RowSketch
from dfs.parameters import listed
from dfs.result.record import summary_of
from dfs.result.result import Result
from dfs.selection.summary import SeenRows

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
    seen, paths = summary_of(result).seen, list(map(redacted, origin.urls))
    known = paths if seen and seen.has_files(origin) else _paths_without_sketch(result, origin)
    if again := [path for path in paths if path in known]:
        raise InputError(f"The run already has the rows of {listed(again)}. {REMEDY}")


def _paths_without_sketch(result: Result, origin: Origin) -> list[str]:
    """Return the paths that format version 2 recorded, unless other rows of them are now chosen."""
    seen, earlier = summary_of(result).seen, result._record.input
    if earlier is None or (seen and seen.sketch.n_rows >= result.n_samples):
        return []
    if any(earlier.reading.get(it) != origin.reading.get(it) for it in ("rows", "view")):
        return []
    n_sketched = sum(result._record.added_files[-len(seen.parts) :]) if seen else 0
    return earlier.paths[: earlier.files - n_sketched]


def check_rows_are_new(seen: SeenRows | None, new: RowSketch | None) -> None:
    if seen is None or new is None:
        return
    if seen.has_exactly(new):
        kind = SameFewRowsError if seen.sketch.n_rows == new.n_rows <= FEW_ROWS else InputError
        raise kind(f"The run already has these same {new.n_rows:,} rows. {REMEDY}")
    if share := seen.share_of(new):
        raise InputError(
            f"The run already has about {max(share, 0.01):.0%} of these {new.n_rows:,} rows, "
            f"which is far more than repeat by chance. {REMEDY}"
        )


def check_rows_are_unseen(seen: SeenRows | None, new: RowSketch | None) -> None:
    """Refuse to measure picks on some of the rows that chose them, as if those were held out."""
    if seen and new and (seen.has_exactly(new) or seen.share_of(new)):
        raise InputError(
            "The picks were chosen on some of these rows, which would flatter them. Give data "
            "(--data) either just the rows and labels that the run has, with those of its updates, "
            "or only new rows."
        )
