"""A list of columns in a file, as people save it: `--keep @base.txt`."""

import codecs
import csv
import re
from collections.abc import Collection
from pathlib import Path

from dfs.errors import InputError, explained
from dfs.selection.columns import closest_names

Row = list[str]

HEADER = re.compile(
    r"(?i)[x0]|v1|([\W_]*(gene|symbol|name|id|identifier|feature|column|variable|probe|target|marker"
    r"|ensembl|hgnc|mgi|panel|list|index|base|official|short|external|var|status)s?)+\W*"
)
SEPARATORS = "\t;,|"
LIKE_A_NAME, MOST_HEADER_ROWS = 0.75, 6


def read_list(path: str, names: Collection[str]) -> list[str]:
    """Return a file's names and patterns. Those that mean one column are spelt as it is."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(name.strip().casefold(), []).append(name)

    def meant(cell: str) -> str:
        plain = cell.removeprefix("'")  # which keeps it text in a spreadsheet
        for text in (cell, plain, plain.strip("'")):
            if text in names:
                return text
            if len(alike := spellings.get(text.casefold(), [])) == 1:
                return alike[0]
        return plain

    with explained(f"read the list {path}"):
        lines = [it for it in read_text(path).splitlines() if not it.startswith("#") or it in names]
        rows = _without_row_numbers(_rows(lines, names))
    if len(rows) == 1 and _has_like(rows[0][1:], names):  # all the names stand on one line
        rows = [[cell] for cell in rows[0]]
    rows = [[meant(row[0]), *row[1:]] for row in rows]
    items = [row[0] for row in rows[_header_rows(rows, names) :] if row[0]]
    if not items:
        raise InputError(
            f"The list {path} is empty. It needs a name or pattern on each line, or in its first "
            "column."
        )
    return list(dict.fromkeys(items))


def read_text(path: str) -> str:
    content = Path(path).expanduser().read_bytes()
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # A byte of another encoding spoils only its own cell, and a name with one is reported.
    text = content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not plain text. Save it as CSV, in UTF-8.")
    return text.replace("\u200b", "")


def _rows(lines: list[str], names: Collection[str]) -> list[Row]:
    """Return the lines that have any cell. A line that is a name is never split."""
    lines = [line for line in lines if not re.fullmatch(r"sep=.", line)]
    bare = [re.sub(r'"[^"]*"', "", line) for line in lines if line.strip() not in names]
    separator = max(SEPARATORS, key=lambda mark: sum(mark in line for line in bare))
    quoted = (
        '"' + line.replace('"', '""') + '"'
        if line.strip() in names and separator in line
        else re.sub(rf'" +(?=[{separator}]|$)', '"', line)
        for line in lines
    )
    # A quote that is left open would otherwise hide the lines below it.
    cells = csv.reader(quoted, delimiter=separator, skipinitialspace=True, strict=True)
    rows = [[cell if cell in names else cell.strip() for cell in row] for row in cells]
    rows = list(filter(any, rows))
    margin = min((next(at for at, cell in enumerate(row) if cell) for row in rows), default=0)
    return [row[margin:] for row in rows]


def _without_row_numbers(rows: list[Row]) -> list[Row]:
    """Drop the untitled first column in which pandas and R number the rows."""
    is_numbered = len(rows) > 1 and all(len(row) > 1 and row[0].isdecimal() for row in rows[1:])
    return [row[1:] for row in rows] if is_numbered and not rows[0][0] else rows


def _header_rows(rows: list[Row], names: Collection[str]) -> int:
    """Return how many rows are titles and a header. None of them can be a misspelt name."""
    titles = 0
    for count, row in enumerate(rows[:MOST_HEADER_ROWS]):
        first, is_word = row[0], HEADER.fullmatch(row[0])
        if first in names and not (is_word and len(row) > 1 and HEADER.fullmatch(row[1])):
            break
        if not is_word and first and ({*"*?["} & {*first} or _has_like([first], names)):
            break
        if is_word or _tops_numbers(row, rows[count + 1 :]):
            titles = count + 1
            if len(row) > 1:
                break
        elif titles == count and (not first or _is_title(first, names)):
            titles += 1
        elif titles:
            break
    return titles


def _is_title(text: str, names: Collection[str]) -> bool:
    """Return whether a text is a phrase, among names of which none is."""
    word, *others = text.split()
    is_phrase = others and word.isalpha() and not word.isupper() and word not in names
    return bool(is_phrase) and not any(" " in name for name in names)


def _has_like(cells: Row, names: Collection[str]) -> bool:
    return bool(closest_names(cells, names, LIKE_A_NAME))


def _tops_numbers(row: Row, below: list[Row]) -> bool:
    """Return whether a row has a word above a column of numbers."""
    return len(below) > 1 and any(
        re.match(r"[^\W\d]{3}", cell)
        and all(len(it) > at and re.fullmatch(r"-?\d[\d.,e-]*", it[at]) for it in below)
        for at, cell in enumerate(row[1:], 1)
    )
