"""What the first lines of delimited text tell: its separator, its decimal mark and its header.

Each is taken from the lines only where they leave no doubt. Otherwise the user is asked.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, dropwhile, pairwise, takewhile

from dfs.blocks.resources import MIB
from dfs.errors import InputError
from dfs.files import File
from dfs.io.csv_cells import MISSING, SPACES, is_number, open_lines, rows_of
from dfs.io.options import ReadOptions
from dfs.io.tables import check_width, reason_by_name

SEPARATORS = "\t;|,"
MOST_HEAD_LINES, FEWEST_HEAD_LINES, HEAD_CHARACTERS = 200, 5, MIB
COMPARED_ROWS, MOST_TITLES, MOST_HEADER_ROWS = 20, 10, 4
FEWEST_IN_A_SERIES = 4
SPACED_DECIMAL_COMMAS = re.compile(r"(^|\s)[-+]?\d+,\d+ +[-+]?\d+(,\d+)?(\s|$)")
FRACTION = r"[-+]?\d*{0}\d+([eE][-+]?\d+)?"
THOUSANDS = r"[-+]?[1-9]\d{{0,2}}{0}\d{{3}}"

FEATURE_HEADING = re.compile(r"(?i)#?(gene|feature|probe)([\W_]?(set|id|name|symbol))*s?|id_ref")
SAMPLE_HEADING = re.compile(r"(?i)(sample|name|cell|subject|site|station|country|wavelength)s?")

Cells = list[str]


class NoRowsError(InputError):
    """A file has no values, as one part of a filtered table may well."""


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str
    width: int
    first_line: int
    """The number of the first line of values, from 1."""
    header: Cells | None
    head: list[Cells]
    """The first rows of values."""
    notes: list[str]
    """What was assumed, which the user should be told."""


def find_layout(file: File, reading: ReadOptions) -> Layout:
    skipped, lines = reading.skip_rows or 0, _head(file, reading)
    separator = reading.separator or _separator(lines)
    found = list(rows_of(lines, separator, skipped + 1, file))
    if not found:
        raise NoRowsError(f"{file} is empty" + (f" below line {skipped}." if skipped else "."))
    numbers = [number for number, _ in found]
    rows = [[cell.strip() for cell in cells] for _, cells in found]
    check_width(max(map(len, rows)), file)
    width, notes, title, has_header = _width(rows), [], [], reading.header
    marked = _savetxt_header(rows, width) if separator == SPACES else None
    if marked is not None and has_header is not False:
        has_header, numbers, rows = True, numbers[marked:], [rows[marked][1:], *rows[marked + 1 :]]
    elif reading.skip_rows is None and (titles := _count_titles(rows, width)):
        notes.append(f"The lines above line {numbers[titles]} were taken as a title, and skipped.")
        title, numbers, rows = _trimmed(rows[titles - 1]), numbers[titles:], rows[titles:]
    rows[0][0] = rows[0][0].removeprefix("# ")  # as numpy.savetxt marks its header
    if has_header is None:
        known = [["NA" if cell in reading.missing_values else cell for cell in row] for row in rows]
        has_header = _has_header(known, width)
    header = None if has_header is False else _names(rows[0], width)
    if header and reading.header is None and (count := _count_header_rows(header, rows[1:])) > 1:
        above = numbers[count - 1] - 1
        raise InputError(
            f"Line {numbers[1]} of {file} may continue the header, since the names above it "
            f"repeat. If so, take line {above + 1} as the header with skip_rows={above}, "
            f"header=True (--skip-rows {above} --header). If it is a sample, say only header=True."
        )
    if has_header is None:
        raise InputError(
            f"Line {numbers[0]} of {file} is numbers, but unlike the lines below, so it may be a "
            "header. Say whether it is with header= (--header or --no-header)."
        )
    if header and len(rows[0]) == width - 1 and separator == "," and _are_cut(rows[1:], lines[-1]):
        raise _too_few_names(file, len(rows[0]), width)
    if not has_header and len(title) > 1 and not title[0].startswith("#"):
        raise _too_few_names(file, len(title), width)
    if reading.header is None and not has_header:
        notes.append(
            f"Line {numbers[0]} was read as values, not as names: header= (--header or "
            "--no-header) says which it is."
        )
    start = int(header is not None)
    # Below a header of several rows, pandas writes the index's name on a line of its own.
    if header and (skipped or title) and len(rows) > 2 and len(_trimmed(rows[1])) == 1 < width:
        notes.append(f"Line {numbers[1]} has no values, and was taken as a part of the header.")
        start = 2
    if len(rows) == start:
        raise NoRowsError(f"{file} has a header, and no rows below it.")
    decimal = _decimal_mark(rows[start:], separator, reading, file)
    width = width if header is None else len(header)
    return Layout(separator, decimal, width, numbers[start], header, rows[start:], notes)


def _are_cut(rows: list[Cells], line: str) -> bool:
    """Return whether rows are wider than their header by a decimal comma, and not by R's names.

    Numbers that repeat are row names only if they are quoted, or if points mark the decimals.
    """
    starts = [row[0] for row in rows]
    if line.startswith('"') or len(set(starts)) == len(starts) or not all(map(is_number, starts)):
        return False
    return not any("." in cell and is_number(cell) for row in rows for cell in row)


def _too_few_names(file: File, count: int, width: int) -> InputError:
    return InputError(
        f"{file} has {count} names above rows of {width} cells. If commas mark decimals too, save "
        "it with semicolons between the cells. If that line is no header, skip it with skip_rows= "
        "or comment= (--skip-rows, --comment)."
    )


def _head(file: File, reading: ReadOptions) -> list[str]:
    """Return the first lines. Blank lines and comments do not count, however many there are."""
    head: list[str] = []
    size = count = 0
    with open_lines(file, reading) as lines:
        for line in lines:
            head.append(line)
            size, count = size + len(line), count + (line != "\n")
            if count >= (FEWEST_HEAD_LINES if size > HEAD_CHARACTERS else MOST_HEAD_LINES):
                break
    return head


def _separator(lines: list[str]) -> str:
    """Return the one that cuts most lines into the same number of cells, other than one."""

    def agreement(separator: str) -> int:
        with suppress(InputError):  # a long line is then one cell, and too long for one
            widths = [len(cells) for _, cells in rows_of(lines, separator, 1, "")]
            most = max(Counter(width for width in widths if width > 1).values(), default=0)
            return most if widths[-2:] != [1, 1] else 0
        return 0

    best = max(SEPARATORS, key=agreement)
    if best == "," and any(map(SPACED_DECIMAL_COMMAS.search, lines)):
        return max((SPACES, best), key=agreement)
    return best if agreement(best) or not agreement(SPACES) else SPACES


def _trimmed(row: Cells) -> Cells:
    return list(dropwhile(lambda cell: not cell, reversed(row)))[::-1]


def _width(rows: list[Cells]) -> int:
    """Return the width of the usual row, less the columns at its end that are always empty."""
    counts = Counter(map(len, rows))
    usual = max(counts, key=lambda length: counts[length] * length)
    return max(len(_trimmed(row)) for row in rows if len(row) == usual)


def _savetxt_header(rows: list[Cells], width: int) -> int | None:
    """Return the row of names, where spaces make a cell of the # that numpy.savetxt writes."""
    last = sum(1 for _ in takewhile(lambda row: row[0] == "#", rows[:-1])) - 1
    fits = last >= 0 and len(rows[last]) == width + 1
    return last if fits and not _holds_names(rows[last + 1], rows[last + 2 :]) else None


def _count_titles(rows: list[Cells], width: int) -> int:
    """Return how many leading rows are too short to be the header, and are not numbers either."""
    for index, row in enumerate(rows[:-1]):
        filled = len(_trimmed(row))
        is_comment = row[0].startswith("#") and len(row) != width
        is_short = filled == 1 < width or len(row) < width - 1
        below = range(index + 1, min(index + MOST_TITLES, len(rows)))
        wider = next((at for at in below if len(_trimmed(rows[at])) == width), index + 1)
        above_names = filled < width and _holds_names(rows[wider], rows[wider + 1 :])
        if all(map(is_number, _trimmed(row))) or not (is_comment or is_short or above_names):
            return index
    return 0


def _numeric_columns(rows: list[Cells], width: int) -> Iterator[int]:
    columns = zip(*(row[:width] for row in rows[:COMPARED_ROWS] if len(row) >= width), strict=True)
    for column, cells in enumerate(columns):
        present = [cell for cell in cells if cell not in MISSING]
        if 2 * sum(map(is_number, present)) > len(present):
            yield column


def _holds_names(row: Cells, below: list[Cells]) -> bool:
    """Return whether the row has a word where the rows below have numbers."""
    cells = (row[column] for column in _numeric_columns(below, len(row)))
    return any(
        re.search(r"[^\W\d]", it) and not is_number(it) and it not in MISSING for it in cells
    )


def _has_header(rows: list[Cells], width: int) -> bool | None:
    """Return whether the first row holds names, or None if it is numbers that may be names."""
    first, below = rows[0], [row for row in rows[1 : COMPARED_ROWS + 1] if len(row) >= width]
    if len(first) < width or _holds_names(first, below):
        return True
    if not (columns := list(_numeric_columns(below, width))):
        return True
    if not first[0] and all(row[0] for row in below) and is_number(first[-1]) and width > 1:
        columns = [column for column in columns if column]
    elif any(map(reason_by_name, first)) or FEATURE_HEADING.fullmatch(first[0]):
        return True
    cells, *others = ([row[column] for column in columns] for row in (first, *below))
    if len(cells) > 1 and cells == [str(place) for place in range(len(cells))]:
        return True  # as pandas names unnamed columns
    starts = [row[0] for row in below]
    has_heading = 0 not in columns and first[0] not in starts
    if has_heading and SAMPLE_HEADING.fullmatch(first[0]):
        return True
    signs = [_rises, _is_whole, *([_is_evenly_spaced] if has_heading else [])]
    is_odd_word = _is_unlike(first[0], starts) or _is_alone([row[0] for row in rows])
    may_be_names = (
        not first[0]
        or any(_stands_out(sign, cells, others) for sign in signs)
        or _stands_out(_is_a_level, cells, others[MOST_HEADER_ROWS - 1 :] or others)
        or (has_heading and (is_odd_word or _lies_outside(cells, others)))
    )
    return None if may_be_names else False


def _count_header_rows(header: Cells, rows: list[Cells]) -> int:
    """Return how many rows seem to be the header: more than one only if most names repeat."""
    # A spreadsheet saves a merged cell as its name, and then empty cells.
    merged: Iterable[str] = accumulate(header, lambda left, own: own or left)
    names = list(merged)
    counts = Counter(names)
    columns = [at for at, name in enumerate(names) if name and counts[name] > 1]
    full = [[row[at] for at in columns] for row in rows[:COMPARED_ROWS] if len(row) >= len(header)]
    levels = [[names[at] for at in columns]]
    if 2 * len(columns) < len(header) - 1 or len(full) < 2:
        return 1
    for index, cells in enumerate(full[: MOST_HEADER_ROWS - 1]):
        signs = _is_a_level, _are_digits, _are_words, lambda it: _rises(it) and _is_whole(it)
        has_no_name = not rows[index][0] and all(row[0] for row in rows[MOST_HEADER_ROWS:])
        below = full[MOST_HEADER_ROWS - 1 :] or full[index + 1 :]
        if not (has_no_name or any(_stands_out(sign, cells, below, 0.25) for sign in signs)):
            break
        levels.append(cells)
        if len(set(zip(*levels, strict=True))) == len(columns):
            return len(levels)
    return len(levels) if len(levels) > 2 or _are_words(levels[-1]) else 1


def _stands_out(
    sign: Callable[[Cells], bool], cells: Cells, below: list[Cells], share: float = 0
) -> bool:
    """Return whether a row shows a sign, and at most this share of the rows below do."""
    return sign(cells) and sum(map(sign, below)) < max(share * len(below), 1)


def _numbers(cells: Iterable[str]) -> list[float]:
    with suppress(ValueError):
        return [float(cell.replace(",", ".")) for cell in cells]
    return []


def _rises(cells: Cells) -> bool:
    """Return whether the numbers rise or fall throughout, as years and wavelengths do."""
    steps = {(right > left) - (right < left) for left, right in pairwise(_numbers(cells))}
    return len(cells) >= FEWEST_IN_A_SERIES and steps in ({1}, {-1})


def _is_evenly_spaced(cells: Cells) -> bool:
    steps = {round(right - left, 9) for left, right in pairwise(_numbers(cells))}
    return len(cells) > 2 and len(steps) == 1 and steps != {0}


def _is_whole(cells: Cells) -> bool:
    return len(set(cells)) == len(cells) > 1 and _are_digits(cells)


def _are_digits(cells: Cells) -> bool:
    return all(map(str.isdigit, cells))


def _are_words(cells: Cells) -> bool:
    return not any(is_number(cell) or cell in MISSING for cell in cells)


def _is_a_level(cells: Cells) -> bool:
    """Return whether a few values come in equal runs or in turns, as in a product of indexes."""
    counts = Counter(cells)
    if not 1 < len(counts) < len(cells) or len(set(counts.values())) > 1:
        return False
    run = sum(1 for _ in takewhile(cells[0].__eq__, cells))
    turn = [value for value in counts for _ in range(run)]
    return cells == turn * (len(cells) // len(turn))


def _is_unlike(word: str, below: list[str]) -> bool:
    """Return whether all the words below are spelled one way, such as "s12", but not this."""

    def pattern(text: str) -> tuple[bool, bool]:
        return text[:1].isupper(), any(map(str.isdigit, text))

    patterns = set(map(pattern, below))
    return len(below) > 1 and len(patterns) == 1 and pattern(word) not in patterns


def _is_alone(words: Cells) -> bool:
    """Return whether the first word comes once, though all the others recur as classes do."""
    single = [word for word, count in Counter(words).items() if count == 1]
    return len(words) > 2 and single == words[:1]


def _lies_outside(cells: Cells, below: list[Cells]) -> bool:
    """Return whether each number lies further from its column than that column is wide."""
    columns = [_numbers(set(column) - set(MISSING)) for column in zip(*below, strict=True)]
    if len(below) < 3 or not all(columns) or not (numbers := _numbers(cells)):
        return False
    pairs = zip(numbers, columns, strict=True)
    return not any(2 * min(it) - max(it) <= own <= 2 * max(it) - min(it) for own, it in pairs)


def _names(header: Cells, width: int) -> Cells:
    if len(header) == width - 1:  # R writes no name above its row names
        header = ["", *header]
    return header[: max(width, len(_trimmed(header)))]


def _decimal_mark(rows: list[Cells], separator: str, reading: ReadOptions, file: File) -> str:
    """Return a comma if the cells prove it. "1,234" proves nothing, nor "1.234" after a ";"."""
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
            f"In {file}, the point in {min(doubtful_points)!r} may mark decimals or thousands. "
            "Say which with decimal='.' or thousands='.' (--decimal . or --thousands .)."
        )
    return "."


def _fractions(cells: set[str], mark: str) -> tuple[set[str], set[str]]:
    """Return the cells in which the mark must be a decimal one, and those in which it may be."""
    marked = set(filter(re.compile(FRACTION.format(mark)).fullmatch, cells))
    doubtful = set(filter(re.compile(THOUSANDS.format(mark)).fullmatch, marked))
    return marked - doubtful, doubtful
