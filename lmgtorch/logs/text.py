"""Read a delimited text file, whatever its encoding and separator."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lmgtorch import hardware
from lmgtorch.errors import FileError, InputError
from lmgtorch.logs.cells import Cells, holds_text
from lmgtorch.logs.table import Table, Wanted, locate, matches, unit_in

_COMMENT = ("#", "%", "//")
_CHARACTERS_FOR_DIALECT = 20_000
_MOST_LINES_ABOVE_HEADER = 1000
_MEMORY_PER_BYTE = 10

Rows = Iterator[tuple[int, list[str]]]


def read_text(path: Path, wanted: Wanted, decimal: str | None) -> Table:
    import clevercsv  # noqa: PLC0415  (the core works without it)

    hardware.require_memory(_MEMORY_PER_BYTE * path.stat().st_size, f"reading {path}", "use a part of it")
    try:
        dialect = clevercsv.detect_dialect(path, num_chars=_CHARACTERS_FOR_DIALECT)
        rows = clevercsv.stream_table(path, dialect, num_chars=_CHARACTERS_FOR_DIALECT)
        return _read(path, _numbered(rows, aligned=dialect is not None and dialect.delimiter == " "), wanted, decimal)
    except clevercsv.exceptions.NoDetectionResult as error:
        raise InputError(f"{path} is empty of numbers, or has no separator that can be told") from error
    except (clevercsv.Error, csv.Error, UnicodeError) as error:
        raise FileError(f"{path} is not a table in text: {error}") from error


def _numbered(rows: Iterator[list[str]], *, aligned: bool) -> Rows:
    """The rows that hold anything, with the lines that they start on."""
    line = 1
    for row in rows:
        text = "".join(row)
        if text.strip():
            yield line, _words(row) if aligned else row
        line += 1 + text.count("\n")


def _words(row: list[str]) -> list[str]:
    """Where spaces separate, several count as one, and those after a comment mark as none."""
    first, *others = (cell for cell in row if cell)
    return [first + others[0], *others[1:]] if first in _COMMENT and others else [first, *others]


def _read(path: Path, rows: Rows, wanted: Wanted, decimal: str | None) -> Table:
    header_line, header = _find_header(path, rows, wanted)
    places = locate(wanted, header, f"{path}, line {header_line}")
    units = {name: unit_in(header[place]) for name, place in places.items()}
    cells: dict[str, list[str]] = {name: [] for name in places}
    takers = [(cells[name].append, place) for name, place in places.items()]
    lines: list[int] = []
    restarts, width = [0], _width(header)
    first = places[wanted.numbers[0]]
    for line, row in rows:
        is_comment = row[0].lstrip().startswith(_COMMENT) and row[0].strip() != "#N/A"
        if (is_comment or row[first : first + 1] == header[first : first + 1]) and _names(row) == header:
            restarts.append(len(lines))  # files that were joined
        elif is_comment:
            continue
        elif len(row) != width and (len(row) < width or _width(row) > width):
            raise InputError(
                f"{path}, line {line}: the row has {len(row)} cells, but the header on line {header_line} has {width}"
            )
        elif len(lines) == restarts[-1] and holds_text([row[places[name]] for name in wanted.numbers]):
            units = {name: row[place].strip(" ()[]") for name, place in places.items()}
        else:
            lines.append(line)
            for take, place in takers:
                take(row[place])
    if not lines:
        raise InputError(f"{path} is empty: there are no rows of numbers below its header on line {header_line}")

    labels = np.array([cell.strip() for cell in cells.get(wanted.label, [""] * len(lines))], dtype=object)
    starts = np.isin(np.arange(len(lines)), restarts) | (labels != np.roll(labels, 1))
    table = Table(path, {}, starts, units, lines)
    return table._replace(columns=Cells(cells, decimal, table.where).numbers(wanted))


def _find_header(path: Path, rows: Rows, wanted: Wanted) -> tuple[int, list[str]]:
    """The first row that holds the wanted names or, for the error's sake, the likeliest one."""
    candidates = []
    for line, row in itertools.islice(rows, _MOST_LINES_ABOVE_HEADER):
        header = _names(row)
        found = sum(bool(matches(name, header)) for name in wanted.required)
        if found == len(wanted.required):
            return line, header
        candidates.append(((found, holds_text(header), _width(header), -line), line, header))
    if not candidates:
        raise InputError(f"{path} is empty")
    return max(candidates)[1:]


def _names(row: list[str]) -> list[str]:
    """A row without the comment mark that it may start with."""
    return [row[0].lstrip(" #%/"), *row[1:]]


def _width(row: list[str]) -> int:
    """Separators at a line's end do not count."""
    return max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)
