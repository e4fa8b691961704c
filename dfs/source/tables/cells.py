"""Telling numbers from text, in the cells of a delimited file."""

import re
from typing import Any

from dfs.errors import InputError
from dfs.source.options import Reading

MISSING = (
    "",
    "NA",
    "N/A",
    "n/a",
    "na",
    "NaN",
    "nan",
    "NAN",
    "NULL",
    "null",
    "None",
    "<NA>",
    "#N/A",
)
PLAIN_NUMBER = r"\s*(?i:[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)|true|false)\s*"
# A number as people format it. Such a cell is an error to report, and does not make a column text.
ANY_NUMBER = re.compile(
    rf"{PLAIN_NUMBER}|[\s(]*[-+−–]?\s?[$€£¥]?\s?[-−]?"
    r"(\d{1,3}([,.'’\s]\d{3})+|\d+)([.,]\d*)?([eE][-+]?\d+)?\s?[%$€£¥)-]?\s*"
)
FRACTION = r"[-+]?\d*{0}\d+([eE][-+]?\d+)?"
THOUSANDS = r"[-+]?[1-9]\d{{0,2}}{0}\d{{3}}"


def is_number(cell: str) -> bool:
    return ANY_NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell in MISSING


def decimal_mark(rows: list[list[str]], separator: str, reading: Reading, place: Any) -> str:
    """A comma, where the cells prove it. "1,234" proves nothing, nor does "1.234" after a ";"."""
    if reading.decimal is not None:
        if reading.decimal == reading.thousands:
            raise InputError(f"decimal and thousands must differ; both are {reading.decimal!r}.")
        return reading.decimal
    if reading.thousands in (".", ","):
        return "," if reading.thousands == "." else "."
    cells = {cell.replace(reading.thousands or "", "") for row in rows for cell in row}
    (points, doubtful_points), (commas, _) = (_fractions(cells, mark) for mark in (r"\.", ","))
    if len(commas) > len(points):
        return ","
    if separator == ";" and doubtful_points and not points and not reading.thousands:
        raise InputError(
            f"In {place}, the point in {min(doubtful_points)!r} may mark decimals or thousands. "
            "Say which with decimal='.' or thousands='.' (--decimal . or --thousands .)."
        )
    return "."


def _fractions(cells: set[str], mark: str) -> tuple[set[str], set[str]]:
    """The cells in which the mark must be a decimal one, and those in which it may be."""
    marked = set(filter(re.compile(FRACTION.format(mark)).fullmatch, cells))
    doubtful = set(filter(re.compile(THOUSANDS.format(mark)).fullmatch, marked))
    return marked - doubtful, doubtful
