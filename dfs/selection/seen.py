"""What a summary remembers of its rows, so that it can tell when they are given again.

Rows also repeat by chance, as those of a few categories do. So only what chance cannot explain
counts as evidence.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc, gammaln

from dfs.blocks.checkpoint import digest
from dfs.dataset.dataset import Origin
from dfs.kernels.sketch import RowSketch
from dfs.types import Array

FALSE_ALARM = 1e-6
FEWEST_SHARED, LEAST_SHARE = 5, 0.1
ODDS_MARGIN = 2
"""Real rows are not drawn independently, so two parts may share more of them than chance gives."""
NO_CHOICE_OF_ROWS = ("labels", "columns", "as_features", "names")


@dataclass(frozen=True, eq=False)
class SeenRows:
    sketch: RowSketch
    parts: Array
    """The digest of the fit's rows, and then that of each update's."""
    files: Array
    """A hash of each file's path, state and reading options."""

    @classmethod
    def of(cls, sketch: RowSketch | None, origin: Origin | None) -> SeenRows | None:
        return cls(sketch, sketch.digest[None], _file_hashes(origin)) if sketch else None

    def __add__(self, later: SeenRows) -> SeenRows:
        parts, files = np.vstack([self.parts, later.parts]), np.union1d(self.files, later.files)
        return SeenRows(self.sketch + later.sketch, parts, files)

    def has_files(self, origin: Origin | None) -> bool:
        """Return whether all these files were read, in the same way, and have not changed."""
        files = set(_file_hashes(origin).tolist())
        return bool(files) and files <= set(self.files.tolist())

    def has_exactly(self, new: RowSketch) -> bool:
        """Return whether these are the rows of one part, or of all parts up to some point."""
        known = np.vstack([self.parts, self.parts.cumsum(axis=0)[1:]])
        # A second draw gives the same counts most easily if the rows have just these shares.
        log_chance = _log_poisson_peak(new.counts).sum() - _log_poisson_peak(new.counts.sum())
        is_telling = log_chance + math.log(len(known)) < math.log(FALSE_ALARM)
        return bool(is_telling and (known == new.digest).all(axis=1).any())

    def share_of(self, new: RowSketch) -> float:
        """Return about what share of the new rows it has, or 0 if chance could explain them.

        Take the rows that occur twice in all. If the new rows are a fresh sample, then one copy is
        old and one is new with a probability that depends only on the two numbers of rows.
        """
        old, added = self.sketch.beside(new)[1]
        n_shared, n_twice = ((old == 1) & (added == 1)).sum(), (old + added == 2).sum()
        if n_shared < max(FEWEST_SHARED, LEAST_SHARE * min((old == 1).sum(), (added == 1).sum())):
            return 0.0
        n, m = self.sketch.n_rows, new.n_rows
        across, within = ODDS_MARGIN * n * m, math.comb(n, 2) + math.comb(m, 2)
        if bdtrc(n_shared - 1, n_twice, across / (across + within)) > FALSE_ALARM:
            return 0.0
        return float(n_shared / (added == 1).sum())


def _log_poisson_peak(counts: Array) -> Array:
    return counts * (np.log(counts) - 1) - gammaln(counts + 1)


def _file_hashes(origin: Origin | None) -> Array:
    if origin is None or not origin.stamps:
        return np.empty(0, np.uint64)
    reading = digest({k: it for k, it in origin.reading.items() if k not in NO_CHOICE_OF_ROWS})
    return np.array([int(digest([it, reading])[:16], 16) for it in origin.stamps], np.uint64)
