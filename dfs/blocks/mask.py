"""A choice among the rows, which takes a bit for each."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe, call
from dfs.kernels.block import stack_rows, take_rows
from dfs.types import Array, Block


@dataclass(frozen=True, eq=False)
class RowMask:
    """A choice of rows. Each task carries its own bits, so masked blocks still read themselves."""

    bits: Array
    rows: RowBlocks
    """The numbers of all rows, in the blocks that `spread` gives."""

    @classmethod
    def of(cls, flags: RowBlocks) -> RowMask:
        return cls.of_packed(flags.map(np.packbits).collect(), flags.row_numbers())

    @classmethod
    def of_packed(cls, blocks: Iterable[Array], rows: RowBlocks) -> RowMask:
        bits = np.zeros(-(-rows.n_rows // 8), np.uint8)
        for block, (start, stop) in zip(blocks, rows.spans, strict=True):
            aligned = np.packbits(np.pad(np.unpackbits(block, count=stop - start), (start % 8, 0)))
            bits[start // 8 :][: len(aligned)] |= aligned
        return cls(bits, rows)

    @classmethod
    def without(cls, numbers: Array, rows: RowBlocks) -> RowMask:
        """Return the mask of all rows but a few."""
        bits = np.full(-(-rows.n_rows // 8), 255, np.uint8)
        np.bitwise_and.at(bits, numbers // 8, ~(128 >> numbers % 8).astype(np.uint8))
        return cls(bits, rows)

    @cached_property
    def count(self) -> int:
        return int(sum(np.count_nonzero(self._between(*span)) for span in self.rows.spans))

    @property
    def numbers(self) -> RowBlocks:
        """The numbers of the chosen rows."""
        return self.take(self.rows)

    @property
    def ranks(self) -> RowBlocks:
        """For each row, how many chosen ones come before it; or −1 if it is not chosen."""
        return self.spread(self.numbers.row_numbers(), np.array([-1]))

    def __invert__(self) -> RowMask:
        return replace(self, bits=~self.bits)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._between(0, self.rows.n_rows), dtype)

    def take(self, blocks: RowBlocks) -> RowBlocks:
        """Return the chosen rows. Blocks that have none are never read."""
        parts, sizes = [], [0]
        for part, span in zip(blocks.parts, blocks.spans, strict=True):
            if (flags := self._between(*span)).any():
                parts.append(part if flags.all() else call(_chosen, part, np.packbits(flags)))
                sizes.append(int(np.count_nonzero(flags)))
        return RowBlocks(parts, np.cumsum(sizes))

    def spread(self, values: RowBlocks, blank: Block) -> RowBlocks:
        """Reverse `take`, with the one row of `blank` in place of each that is missing."""
        packed = [np.packbits(self._between(*span)) for span in self.rows.spans]
        cuts = np.cumsum([0, *(np.count_nonzero(np.unpackbits(bits)) for bits in packed)])
        pieces, parts = iter(values.reblock(np.unique(cuts)).parts), []
        for bits, (start, stop), (low, high) in zip(
            packed, self.rows.spans, pairwise(cuts), strict=True
        ):
            arguments = [blank, next(pieces)] if high > low else [blank], bits, stop - start
            is_lazy = self.rows.is_lazy
            parts.append(Recipe(_spread, arguments) if is_lazy else call(_spread, *arguments))
        return self.rows.with_parts(parts)

    def _between(self, start: int, stop: int) -> Array:
        flags = np.unpackbits(self.bits[start // 8 : -(-stop // 8)])
        return flags[start % 8 :][: stop - start].view(bool)


def _chosen(block: Any, bits: Array) -> Any:
    return take_rows(block, np.flatnonzero(np.unpackbits(bits)))


def _spread(pieces: list[Block], bits: Array, count: int) -> Block:
    flags = np.unpackbits(bits, count=count)
    return take_rows(stack_rows(pieces), np.cumsum(flags, dtype=np.int64) * flags)
