"""What the first lines of delimited text tell: its separator, its decimal mark and its header.

Each is taken from the lines only where they leave no doubt. Otherwise the user is asked.
"""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, dropwhile, islice, pairwise, takewhile
from typing import Any, TextIO

from dfs.blocks.resources import MIB
from dfs.errors import InputError
from dfs.io.files import File
from dfs.io.options import ReadOptions
from dfs.io.tables import check_width, reason_by_name

SEPARATORS = "\t;|,"
MOST_HEAD_LINES, FEWEST_HEAD_LINES, HEAD_CHARACTERS = 200, 5, MIB
LONGEST_LINE = 64 * MIB
FEWEST_IN_A_SERIES, FEWEST_IN_A_COUNT = 4, 10
SPACED_DECIMAL_COMMAS = re.compile(r"(^|\s)[-+]?\d+,\d+ +[-+]?\d+(,\d+)?(\s|$)")

FEATURE_HEADING = re.compile(r"(?i)#?(gene|feature|probe)([\W_]?(set|id|name|symbol))*s?|id_ref")

Row = list[str]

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

SPACES = " "
"""As a separator, any run of white space."""


class NoRowsError(InputError):
    """A file has no values, as one part of a filtered table may well."""


@dataclass(frozen=True)
class Layout:
    encoding: str
    separator: str
    decimal: str
    thousands: str | None
    missing_values: tuple[str, ...]
    comment: str | None
    width: int
    first_line: int
    """The number of the first line of values, from 1."""
    is_numbered: bool
    """Whether the first column counts the rows."""


def find_layout(file: File, reading: ReadOptions) -> tuple[Layout, Row | None, list[str]]:
    """The layout, the header if there is one, and notes on what was assumed."""
    encoding, skipped = reading.encoding or "utf-8", reading.skip_rows or 0
    lines = _head(file, encoding, skipped, reading.comment)
    separator = reading.separator or _separator(lines)
    found = list(records(lines, separator, skipped + 1))
    if not found:
        raise NoRowsError(f"{file} is empty" + (f" below line {skipped}." if skipped else "."))
    check_width(max(width for _, _, width in found), file)
    numbers = [number for number, _, _ in found]
    rows = [cells_of(record, separator) for _, record, _ in found]
    width, notes, title = _width(rows), [], []
    has_header = reading.header
    marked = _savetxt_header(rows, width) if separator == SPACES else None
    if marked is not None and has_header is not False:
        has_header, numbers, rows = True, numbers[marked:], [rows[marked][1:], *rows[marked + 1 :]]
    elif reading.skip_rows is None and (titles := _count_titles(rows, width)):
        notes.append(f"The lines above line {numbers[titles]} were taken as a title, and skipped.")
        title, numbers, rows = _trimmed(rows[titles - 1]), numbers[titles:], rows[titles:]
    rows[0][0] = rows[0][0].removeprefix("# ")  # as numpy.savetxt marks its header
    if has_header is None:
        known = [["NA" if cell in reading.missing_values else cell for cell in row] for row in rows]
        has_header = _has_header(known, width, numbers[0], file)
    # Decimal commas between commas make the rows wider than their header, which then passes for
    # a title, or for R's header above row names. But row names never repeat.
    if (
        has_header
        and len(rows[0]) == width - 1
        and len({row[0] for row in rows[1:]}) < len(rows) - 1
    ):
        raise _too_few_names(file, len(rows[0]), width)
    if not has_header and len(title) > 1 and not title[0].startswith("#"):
        raise _too_few_names(file, len(title), width)
    if reading.header is None and not has_header:
        notes.append(
            f"Line {numbers[0]} was read as values, not as names: header= (--header or "
            "--no-header) says which it is."
        )
    header = _names(rows.pop(0), width) if has_header else None
    if not rows:
        raise NoRowsError(f"{file} has a header, and no rows below it.")
    if header and reading.header is None and _continues_header(header, rows):
        raise InputError(
            f"Line {numbers[1]} of {file} may be a second row of names, since those above it "
            f"repeat. If so, take it as the header with skip_rows={numbers[1] - 1}, header=True "
            f"(--skip-rows {numbers[1] - 1} --header). If it is a sample, say only header=True."
        )
    layout = Layout(
        encoding,
        separator,
        decimal_mark(rows, separator, reading, file),
        reading.thousands,
        reading.missing_values,
        reading.comment,
        width if header is None else len(header),
        numbers[0 if header is None else 1],
        _count_up([row[0] for row in rows]),
    )
    return layout, header, notes


def _too_few_names(file: File, count: int, width: int) -> InputError:
    return InputError(
        f"{file} has {count} names above rows of {width} cells. If commas mark decimals too, save "
        "it with semicolons between the cells. If that line is no header, skip it with skip_rows= "
        "or comment= (--skip-rows, --comment)."
    )


def _savetxt_header(rows: list[Row], width: int) -> int | None:
    """The row of names, where spaces make a cell of the # that numpy.savetxt puts before them."""
    last = sum(1 for _ in takewhile(lambda row: row[0] == "#", rows[:-1])) - 1
    fits = last >= 0 and len(rows[last]) == width + 1
    return last if fits and not _holds_names(rows[last + 1], rows[last + 2 :]) else None


def _head(file: File, encoding: str, skipped: int, comment: str | None) -> list[str]:
    """The first lines. Comments are blank among them, and however many, they do not count."""
    lines: list[str] = []
    size = count = 0
    with open_text(file, encoding) as stream:
        for line in islice(lines_of(stream, LONGEST_LINE), skipped, None):
            if comment and line.startswith(comment):
                lines.append("\n")
                continue
            lines.append(line)
            size, count = size + len(line), count + 1
            if count >= (FEWEST_HEAD_LINES if size > HEAD_CHARACTERS else MOST_HEAD_LINES):
                break
    return lines


def _separator(lines: list[str]) -> str:
    """The one that cuts most lines into the same number of cells, other than one."""

    def agreement(separator: str) -> int:
        widths = [width for _, _, width in records(lines, separator)]
        most = max(Counter(width for width in widths if width > 1).values(), default=0)
        return most if widths[-2:] != [1, 1] else 0

    best = max(SEPARATORS, key=agreement)
    if best == "," and any(map(SPACED_DECIMAL_COMMAS.search, lines)):
        return max((SPACES, best), key=agreement)
    return best if agreement(best) or not agreement(SPACES) else SPACES


def _trimmed(row: Row) -> Row:
    return list(dropwhile(lambda cell: not cell, reversed(row)))[::-1]


def _width(rows: list[Row]) -> int:
    """Of the usual row, less the columns at its end that are always empty."""
    counts = Counter(map(len, rows))
    usual = max(counts, key=lambda length: counts[length] * length)
    return max(len(_trimmed(row)) for row in rows if len(row) == usual)


def _count_titles(rows: list[Row], width: int) -> int:
    """The leading rows that are too short to be the header, and are not numbers either."""
    for index, (row, below) in enumerate(pairwise(rows)):
        filled = len(_trimmed(row))
        is_comment = row[0].startswith("#") and len(row) != width
        is_short = filled == 1 < width or len(row) < width - 1
        above_names = len(row) < width and _holds_names(below, rows[index + 2 :])
        if all(map(is_number, _trimmed(row))) or not (is_comment or is_short or above_names):
            return index
    return 0


def _numeric_columns(rows: list[Row], width: int) -> list[int]:
    def is_numeric(cells: tuple[str, ...]) -> bool:
        present = [cell for cell in cells if not is_missing(cell)]
        return 2 * sum(map(is_number, present)) > len(present)

    columns = zip(*(row[:width] for row in rows[:20] if len(row) >= width), strict=True)
    return [column for column, cells in enumerate(columns) if is_numeric(cells)]


def _holds_names(row: Row, below: list[Row]) -> bool:
    """Whether the row has a word where the rows below have numbers."""
    cells = (row[column] for column in _numeric_columns(below, len(row)))
    return any(
        re.search(r"[^\W\d]", cell) and not is_number(cell) and not is_missing(cell)
        for cell in cells
    )


def _has_header(rows: list[Row], width: int, line: int, file: File) -> bool:
    first, below = rows[0], rows[1:]
    columns = _numeric_columns(below, min(width, len(first)))
    if len(first) < width or not columns or _holds_names(first, below):
        return True
    if not first[0] and all(row[0] for row in below) and is_number(first[-1]) and width > 1:
        columns = [column for column in columns if column]
    elif any(reason_by_name(cell) for cell in first) or FEATURE_HEADING.fullmatch(first[0]):
        return True
    cells = [first[column] for column in columns]
    if len(cells) > 1 and cells == [str(place) for place in range(len(cells))]:
        return True  # as pandas names unnamed columns
    others = [[row[column] for column in columns] for row in below[:20] if len(row) >= width]
    if not first[0] or any(
        stands_out(cells) and not any(map(stands_out, others)) for stands_out in (_rises, _is_whole)
    ):
        raise InputError(
            f"Line {line} of {file} is numbers, but unlike the lines below, so it may be a header. "
            "Say whether it is with header= (--header or --no-header)."
        )
    return False


def _continues_header(header: Row, rows: list[Row]) -> bool:
    """Whether most columns share a name, and only the first row looks made to tell them apart."""
    by_name = defaultdict(list)
    # A spreadsheet saves a merged cell as its name, and then empty cells.
    merged: Iterable[str] = accumulate(header, lambda left, own: own or left)
    for column, name in enumerate(merged):
        by_name[name].append(column)
    groups = [columns for name, columns in by_name.items() if name and len(columns) > 1]
    full = [row for row in rows[:20] if len(row) >= len(header)]
    if 2 * sum(map(len, groups)) < len(header) or len(full) < 2:
        return False
    first, *below = ([[row[column] for column in group] for group in groups] for row in full)
    signs: list[Callable[[list[Row]], bool]] = [
        lambda cells: len(cells) > 1 and all(own == cells[0] for own in cells),
        lambda cells: all(map(str.isdigit, chain(*cells))),
        lambda cells: _rises([*chain(*cells)]) and _is_whole([*chain(*cells)]),
    ]
    return all(len(set(own)) == len(own) for own in first) and any(
        sign(first) and 4 * sum(map(sign, below)) < len(below) for sign in signs
    )


def _rises(cells: Row) -> bool:
    """As years and wavelengths do, in either direction."""
    try:
        values = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return False
    steps = {(right > left) - (right < left) for left, right in pairwise(values)}
    return len(values) >= FEWEST_IN_A_SERIES and steps in ({1}, {-1})


def _is_whole(cells: Row) -> bool:
    return len(set(cells)) == len(cells) > 1 and all(cell.isdigit() for cell in cells)


def _count_up(cells: Row) -> bool:
    if len(cells) < FEWEST_IN_A_COUNT or not all(cell.isdecimal() for cell in cells):
        return False
    return all(int(below) - int(above) == 1 for above, below in pairwise(cells))


def _names(header: Row, width: int) -> Row:
    if len(header) == width - 1:  # R writes no name above its row names
        header = ["", *header]
    return header[: max(width, len(_trimmed(header)))]


def is_number(cell: str) -> bool:
    return ANY_NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell in MISSING


def decimal_mark(rows: list[list[str]], separator: str, reading: ReadOptions, place: Any) -> str:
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


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[TextIO]:
    try:
        with file.open() as stream, io.TextIOWrapper(stream, encoding) as text:
            yield text
    except UnicodeError as error:
        raise InputError(
            f"{file} is not {encoding} text. Name its encoding with encoding= (--encoding): "
            "Windows programs often write cp1252, and Excel's Unicode text is utf-16."
        ) from error


def lines_of(text: TextIO, longest: int = -1) -> Iterator[str]:
    """Iterating over the file itself would disable `tell`. A byte-order mark is no content."""
    return (line.removeprefix("\ufeff") for line in iter(partial(text.readline, longest), ""))


def cells_of(record: str, separator: str) -> list[str]:
    cells = next(csv.reader([record], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def records(
    lines: Iterable[str], separator: str, first: int = 1, comment: str | None = None
) -> Iterator[tuple[int, str, int]]:
    """For each record but blanks and comments: the number of its line, its text and its width."""
    numbered, blank = enumerate(lines, first), f'{separator} \t\n"'
    for number, line in numbered:
        if comment and line.startswith(comment):
            continue
        if separator == SPACES:
            line = " ".join(line.split()) + "\n"
        if '"' in line:
            line, width = _quoted(line, (later for _, later in numbered), separator)
        else:
            width = line.count(separator) + 1
        if line.strip(blank):
            yield number, line, width


def fitted(record: str, extra: int, separator: str) -> str | None:
    """The record without its last `extra` cells; None unless there are some, and all empty."""
    text = record.rstrip("\n ")
    return f"{text[:-extra]}\n" if extra > 0 and text.endswith(separator * extra) else None


def _quoted(line: str, following: Iterator[str], separator: str) -> tuple[str, int]:
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for part in chain([line], following):
            taken.append(part)
            yield part

    width = len(next(csv.reader(taking(), delimiter=separator, skipinitialspace=True)))
    return "".join(taken), width
