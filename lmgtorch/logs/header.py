"""Find a text log's header: the line that some separator splits into the task's names.

Guessing the separator from the shape of the rows is thrown by titles, decimal commas and timestamps. The names are not.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lmgtorch.errors import InputError
from lmgtorch.logs.cells import holds_text, is_number
from lmgtorch.logs.table import Wanted, matches

SPACES = " "
_SEPARATORS = (",", ";", "\t", "|", SPACES)
_WORD = re.compile(r'"[^"]*"|\S+(?:\s+[(\[][^)\]]*[)\]](?!\S))?')  # a unit stays with its name


class Header(NamedTuple):
    line: int
    names: list[str]
    separator: str
    """That of the rows, which `numpy.savetxt` does not apply to the header."""


def split(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        return [word.strip('"') for word in _WORD.findall(line)] if '"' in line else line.split()
    if '"' not in line:
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def width_of(cells: Sequence[str]) -> int:
    """Separators at a line's end do not count."""
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def find_header(path: Path, lines: Sequence[tuple[int, str]], wanted: Wanted) -> Header:
    """The last such line above the numbers or, for the error's sake, the likeliest line."""
    readings: list[Header] = []
    for number, line in lines:
        for header in readings:
            cells = split(line, header.separator)
            has_numbers = sum(map(is_number, cells)) >= len(wanted.numbers)
            if has_numbers and width_of(cells) <= width_of(header.names) <= len(cells):
                return header
        whole = (each for each in _readings(number, line) if all(matches(name, each.names) for name in wanted.required))
        if found := list(whole):
            readings = found + [header._replace(separator=other) for header in found for other in _SEPARATORS]
    if not lines:
        raise InputError(f"{path} is empty")

    def likeness(header: Header) -> tuple[int, bool, bool, int]:
        known = sum(bool(matches(name, header.names)) for name in wanted.required)
        is_table = header.separator != SPACES and width_of(header.names) > 1
        return known, holds_text(header.names), is_table, width_of(header.names)

    return readings[0] if readings else max((each for line in lines[:100] for each in _readings(*line)), key=likeness)


def _readings(number: int, line: str) -> Iterator[Header]:
    """A `#` may mark the header, or name a column of row numbers."""
    for text in dict.fromkeys([line.lstrip("#%/ \t"), line]):
        for separator in _SEPARATORS:
            names = [word.strip('"') for word in _WORD.findall(text)] if separator == SPACES else split(text, separator)
            yield Header(number, names, separator)
