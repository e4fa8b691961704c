"""The records of delimited text: its rows, which a quoted cell may spread over several lines."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import TextIO

from dfs.errors import InputError
from dfs.source.files import File

SPACES = " "
"""As a separator, any run of white space."""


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


def records(lines: Iterable[str], separator: str, first: int = 1) -> Iterator[tuple[int, str, int]]:
    """For each record that is not blank: the number of its line, its text and its width."""
    numbered, blank = enumerate(lines, first), f'{separator} \t\n"'
    for number, line in numbered:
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
