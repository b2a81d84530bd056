"""Find where a text log's rows begin, and what separates their cells.

Guessing the separator from the shape of the rows is thrown by titles, decimal commas and timestamps. The task's names
are not, so the header is the line that some separator splits into those.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from lmgtorch.errors import InputError
from lmgtorch.logs.cells import holds_text, is_value
from lmgtorch.logs.columns import Places, Wanted
from lmgtorch.logs.units import unit_in

SPACES = " "
SEPARATORS = ("\t", ";", "|", ",", SPACES)
_WORD = re.compile(r'"[^"]*"|\S+(?:\s+[(\[][^)\]]*[)\]](?!\S))?')  # a unit stays with its name
_GAP = re.compile(r"\d +[-\d]")
_ROWS_LOOKED_AT = 30

Lines = Sequence[tuple[int, str]]


class Header(NamedTuple):
    line: int
    """The last one above the rows."""
    text: str
    names: list[str]
    separator: str
    """That of the rows, which `numpy.savetxt` does not apply to the header."""
    places: Places
    width: int
    """How many cells most rows have."""


def split(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        return [word.strip('"') for word in _WORD.findall(line)] if '"' in line else line.split()
    if '"' not in line:
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def width_of(cells: Sequence[str]) -> int:
    """Separators at a line's end do not count."""
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def fits(cells: Sequence[str], header: Header) -> bool:
    """A row may lack the last columns, such as a comment, if most do. With spaces, any could be the missing one."""
    named = width_of(header.names)
    return width_of(cells) <= named and len(cells) >= (
        named if header.separator == SPACES else min(header.width, named)
    )


def find_header(source: str, lines: Lines, wanted: Wanted, separators: Sequence[str], last_name: str) -> Header:
    """The last line that has the names, above the first row of numbers.

    Args:
        last_name: That of the last column, if it was added to a file that may have no header.
    """
    if not lines:
        raise InputError(f"{source} is empty")
    candidates: list[Header] = []
    for index, (number, line) in enumerate(lines):
        for header in candidates:
            if _is_row(cells := split(line, header.separator), header):
                return header._replace(width=_usual_width(lines[index:], header, len(cells)))
        if found := list(_headers(number, line, wanted, separators)):
            most = max(len(each.places.numeric) for each in found)
            found = [each for each in found if len(each.places.numeric) == most]
            candidates = found + [header._replace(separator=other) for header in found for other in separators]
    if not candidates and any(name.isdecimal() for name in wanted.names):
        return _by_position(source, lines, wanted, separators, last_name)
    if candidates:
        return candidates[0]

    def likeness(reading: tuple[int, list[str], str]) -> tuple[int, bool, bool, int]:
        _, names, separator = reading
        is_table = separator != SPACES and width_of(names) > 1
        return (
            wanted.known(names),
            holds_text(names) and any(map(str.isalpha, "".join(names))),
            is_table,
            width_of(names),
        )

    readings = ((number, *each) for number, line in lines[:100] for each in _readings(line, separators))
    number, names, _ = max(readings, key=likeness)
    where = f"{source}, line {number}"
    if not holds_text(names) and width_of(names) > 1:
        raise InputError(
            f"{where}: there is no header, but {width_of(names)} columns; give each by its index from 0 in task.log"
        )
    wanted.locate([[name] for name in names], where)
    raise InputError(f"{where}: the header must hold names, and this one holds {', '.join(map(repr, names))}")


def _is_row(cells: Sequence[str], header: Header) -> bool:
    numeric = header.places.numeric
    if len(cells) <= max(numeric) or not fits(cells, header._replace(width=0)):
        return False
    own = [cells[place].strip() for place in numeric]
    is_units = holds_text(cell for cell in own if cell != "1")
    return not is_units and sum(map(is_value, own)) >= min(2, len(own))


def _usual_width(lines: Lines, header: Header, first: int) -> int:
    rows = (split(line, header.separator) for _, line in lines[:_ROWS_LOOKED_AT])
    return (Counter(len(cells) for cells in rows if _is_row(cells, header)).most_common(1) or [(first, 1)])[0][0]


def _headers(number: int, line: str, wanted: Wanted, separators: Sequence[str]) -> Iterator[Header]:
    for names, separator in _readings(line, separators):
        # pandas names its columns 0, 1, 2 unless it is told otherwise.
        cells = [name.strip() for name in names if name.strip()]
        is_numbered = len(cells) > 1 and cells == [*map(str, range(len(cells)))]
        if (is_numbered or (cells and holds_text(cells[:1]))) and wanted.known(names):
            with suppress(InputError):
                yield Header(number, line, names, separator, wanted.locate([[name] for name in names], ""), len(names))


def _by_position(source: str, lines: Lines, wanted: Wanted, separators: Sequence[str], last_name: str) -> Header:
    """The separator is the first that gives most of the lines a number at each index."""
    shown, widest = lines[-_ROWS_LOOKED_AT:], 1
    for separator in separators:
        width = Counter(len(split(line, separator)) for _, line in shown).most_common(1)[0][0]
        widest = max(widest, width)
        with suppress(InputError):
            names = [str(index) for index in range(width)]
            names[-1] = last_name or names[-1]
            header = Header(0, "", names, separator, wanted.locate([[name] for name in names], ""), width)
            is_row = [len(cells := split(line, separator)) == width and _is_row(cells, header) for _, line in lines]
            # Split at its decimal commas, a row with spaces would give cells such as `0 128`.
            cells_shown = [cell for _, line in shown for cell in split(line, separator) if ":" not in cell]
            has_gaps = separator == "," and 2 * sum(map(bool, map(_GAP.search, cells_shown))) > len(shown)
            if not has_gaps and 2 * sum(is_row[-_ROWS_LOOKED_AT:]) > len(shown):
                return _with_headings(header, lines[: is_row.index(True) + 1], separators)
    raise InputError(
        f"{source}, line {shown[0][0]}: the rows have {widest} columns, and not a number in each of "
        f"{', '.join(wanted.names)}. Indices count from 0, and a name needs a header"
    )


def _with_headings(header: Header, lines: Lines, separators: Sequence[str]) -> Header:
    """Columns that are given by index may still have headings, and those may have units. The last line is a row."""
    width = width_of(split(lines[-1][1], header.separator))
    found = [
        (any(map(unit_in, names)), separator == header.separator, width_of(names) == width, -number, line, names)
        for number, line in lines[:-1]
        for names, separator in _readings(line, separators)
        if holds_text(names) and width <= width_of(names) <= width + (separator != SPACES)
    ]
    if not found:
        return header._replace(line=lines[-1][0] - 1)
    *_, number, line, names = max(found)
    return header._replace(line=-number, text=line, names=[*names[:width], *header.names[width:]])


def _readings(line: str, separators: Sequence[str]) -> Iterator[tuple[list[str], str]]:
    """A `#` may mark the header, or name a column of row numbers."""
    for text in dict.fromkeys([re.sub(r"^\s*[#%/]+[ \t]*", "", line), line]):
        for separator in separators:
            words = [word.strip('"') for word in _WORD.findall(text)] if separator == SPACES else split(text, separator)
            yield words, separator
