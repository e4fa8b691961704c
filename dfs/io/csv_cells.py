"""The rows of delimited text, and what each cell holds. The `csv` module and Arrow do the work."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions

from dfs.dataset.columns import LONGEST_IN_FLOAT
from dfs.errors import InputError, explained
from dfs.files import File
from dfs.io.options import ReadOptions
from dfs.types import Array

SPACES = " "
"""As a separator, any run of white space."""

MISSING = (*ConvertOptions().null_values, "?", "na", "NAN", "None", "<NA>")
WORDS = {"true": 1, "false": 0, "inf": np.inf, "+inf": np.inf, "-inf": -np.inf}
WORDS |= {"infinity": np.inf, "+infinity": np.inf, "-infinity": -np.inf}
PLAIN_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
SPACE = "[ \u00a0\u202f]"
# A number as people format it. Such a cell is an error to report, and does not make a column text.
ANY_NUMBER = (
    rf"{PLAIN_NUMBER}|(?i:[-+]?inf(inity)?|true|false)|\(?[-+−–]?{SPACE}?[$€£¥]?{SPACE}?[-−]?"
    rf"(\d{{1,3}}(([,.'’]|{SPACE})\d{{3}})+|\d+)([.,]\d*)?([eE][-+]?\d+)?{SPACE}?[%$€£¥)-]?"
)
CODE_PATTERN = r"^[A-Za-z].*[0-9]|^[0-9]+([A-Z]|[-_/][A-Za-z]+|[A-Za-z]+[0-9]+)$"

Row = tuple[int, list[str]]
"""The number of a row's first line, from 1, and its cells."""


class Kind(IntEnum):
    """What a cell holds. From `FORMATTED` on, it cannot be read as a number."""

    MISSING = 0
    TRUTH = 1
    WHOLE = 2
    PADDED = 3
    """A whole number with leading zeros."""
    LONG = 4
    """A whole number that float64 would round."""
    HUGE = 5
    """A whole number for which int64 has no room."""
    FRACTION = 6
    FORMATTED = 7
    """Such as "5%" or "1,234.5"."""
    CODE = 8
    """Such as "V57", "B/7 3074" or "85123A", but not "12 kg"."""
    WORD = 9


def is_number(cell: str) -> bool:
    return re.fullmatch(ANY_NUMBER, cell) is not None


@contextmanager
def open_lines(file: File, reading: ReadOptions) -> Iterator[Iterator[str]]:
    """Yield the lines below `skip_rows`, in which a comment is a blank line."""
    encoding, comment = reading.encoding or "utf-8", reading.comment
    with explained(f"read {file}"), file.open() as stream:
        try:
            with io.TextIOWrapper(stream, encoding) as text:
                lines = (it.removeprefix("\ufeff") for it in islice(text, reading.skip_rows, None))
                yield ("\n" if comment and line.startswith(comment) else line for line in lines)
        except UnicodeError as error:
            raise InputError(
                f"{file} is not {encoding} text. Name its encoding with encoding= (--encoding): "
                "Windows programs often write cp1252, and Excel's Unicode text is utf-16."
            ) from error


def rows_of(lines: Iterable[str], separator: str, first_line: int, place: Any) -> Iterator[Row]:
    """Yield the rows that are not blank."""

    def checked(line: str) -> str:
        if "\0" in line:
            raise csv.Error("it holds a NUL character. Remove it, or see encoding= (--encoding)")
        return line.replace("\t", " ").strip() + "\n" if separator == SPACES else line

    reader = csv.reader(map(checked, lines), delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"Line {line} of {place} cannot be read: {error}.") from error


def parse_cells(cells: pa.Array, decimal: str, reading: ReadOptions) -> tuple[Array, Array]:
    """Return each cell's number, which is NaN if it has none, and its `Kind`."""
    plain = cells = pc.utf8_trim_whitespace(cells)
    for mark, new in {".": "?", reading.thousands: "", decimal: "."}.items():
        plain = pc.replace_substring(plain, mark, new) if mark and mark != new else plain
    is_filled = ~_flags(pc.is_in(cells, pa.array([*MISSING, *reading.missing_values])))
    # A regular expression takes several times as long, so it comes second.
    is_plain = is_filled & _flags(pc.equal(pc.ascii_trim(plain, "0123456789+-.eE"), ""))
    try:
        numbers = plain.filter(is_plain).cast(pa.float64())
    except pa.ArrowInvalid:  # such as a date
        is_plain &= _matches(plain, f"^{PLAIN_NUMBER}$")
        numbers = plain.filter(is_plain).cast(pa.float64())
    values, kinds = np.full(len(cells), np.nan), np.zeros(len(cells), np.uint8)
    values[is_plain] = numbers.to_numpy()
    kinds[is_plain] = _number_kinds(plain.filter(is_plain), values[is_plain])
    if (is_other := is_filled & ~is_plain).any():
        values[is_other], kinds[is_other] = _other_cells(cells.filter(is_other))
    return values, kinds


def _number_kinds(cells: pa.Array, values: Array) -> Array:
    digits = pc.ascii_ltrim(cells, "+-")
    is_whole = _flags(pc.ascii_is_decimal(digits))
    is_padded = _flags(pc.starts_with(digits, "0")) & (np.asarray(pc.binary_length(digits)) > 1)
    conditions = {
        Kind.FRACTION: ~is_whole,
        Kind.HUGE: np.abs(values) >= 2.0**63,
        Kind.LONG: np.abs(values) >= LONGEST_IN_FLOAT,
        Kind.PADDED: is_padded,
    }
    return np.select([*conditions.values()], [*conditions], Kind.WHOLE)


def _other_cells(cells: pa.Array) -> tuple[Array, Array]:
    encoded = cells.dictionary_encode()
    distinct, codes = encoded.dictionary, np.asarray(encoded.indices)
    word = pc.index_in(pc.ascii_lower(distinct), pa.array(list(WORDS))).fill_null(-1)
    values = np.array([*WORDS.values(), np.nan])[np.asarray(word)]
    conditions = {
        Kind.TRUTH: np.isfinite(values),
        Kind.FRACTION: np.isinf(values),
        Kind.FORMATTED: _matches(distinct, f"^({ANY_NUMBER})$"),
        Kind.CODE: _matches(distinct, CODE_PATTERN),
    }
    return values[codes], np.select([*conditions.values()], [*conditions], Kind.WORD)[codes]


def _matches(cells: pa.Array, pattern: str) -> Array:
    return _flags(pc.match_substring_regex(cells, pattern))


def _flags(flags: pa.Array) -> Array:
    return flags.to_numpy(zero_copy_only=False)
