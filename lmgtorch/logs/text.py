"""Read a delimited text file."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lmgtorch import hardware
from lmgtorch.errors import FileError, InputError
from lmgtorch.logs.cells import Cells, holds_text, is_number
from lmgtorch.logs.header import SPACES, Header, find_header, split, width_of
from lmgtorch.logs.table import Table, Wanted, locate, unit_in

_COMMENT = ("#", "%", "//")
_MOST_LINES_ABOVE_NUMBERS = 1000
_MOST_UNIT_ROWS = 2
_MEMORY_PER_BYTE = 10

Lines = Iterator[tuple[int, str]]


def read_text(path: Path, wanted: Wanted, decimal: str | None) -> Table:
    import chardet  # noqa: PLC0415  (the core works without it)

    hardware.require_memory(_MEMORY_PER_BYTE * path.stat().st_size, f"reading {path}", "use a part of it")
    encoding = chardet.detect(path.read_bytes())["encoding"]
    if encoding is None:
        raise FileError(f"{path} is not a table in text")
    # A byte that does not decode then matters only in a column that is wanted, where it is not a number.
    with path.open(encoding=encoding, errors="replace") as file:
        lines = ((number, line.rstrip("\n")) for number, line in enumerate(file, start=1) if not line.isspace())
        top = list(itertools.islice(lines, _MOST_LINES_ABOVE_NUMBERS))
        try:
            header = find_header(path, top, wanted)
            below = itertools.chain((line for line in top if line[0] > header.line), lines)
            return _read(path, below, header, dict(top)[header.line], wanted, decimal)
        except csv.Error as error:
            raise FileError(f"{path} is not a table in text: {error}") from error


def _read(path: Path, lines: Lines, header: Header, header_text: str, wanted: Wanted, decimal: str | None) -> Table:
    places = locate(wanted, header.names, f"{path}, line {header.line}")
    units = {name: unit_in(header.names[place]) for name, place in places.items()}
    cells: dict[str, list[str]] = {name: [] for name in places}
    takers = [(cells[name].append, place) for name, place in places.items()]
    numeric, width, separator = [places[name] for name in wanted.numbers], width_of(header.names), header.separator
    numbers: list[int] = []
    restarts, unit_rows_left = [0], _MOST_UNIT_ROWS
    for number, line in lines:
        if line == header_text:  # files that were joined
            restarts, unit_rows_left = [*restarts, len(numbers)], _MOST_UNIT_ROWS
            continue
        if line.lstrip().startswith(_COMMENT):
            row = split(line, separator)
            if len(row) != width or not any(is_number(row[place]) for place in numeric):
                continue
            if row[0].lstrip(" #%/") != row[0].lstrip("#%/"):  # "# 1,2" is a row commented out; "#2,1" is a row
                row = ["nan"] * width
        elif '"' in line and separator != SPACES:
            row = _quoted_row(path, number, line, lines, separator, len(numeric))
        else:
            row = split(line, separator)
        if not (row[0].strip() or width_of(row)):
            continue
        if len(row) != width and (len(row) < width or width_of(row) > width):
            raise InputError(
                f"{path}, line {number}: the row has {len(row)} cells, but the header on line {header.line} has "
                f"{width}; mend or delete it"
            )
        if unit_rows_left and holds_text(row[place] for place in numeric if row[place].strip() != "1"):
            units, unit_rows_left = (
                {name: row[place].strip(" ()[]") for name, place in places.items()},
                unit_rows_left - 1,
            )
            continue
        unit_rows_left = 0
        numbers.append(number)
        for take, place in takers:
            take(row[place])
    if not numbers:
        raise InputError(f"{path} is empty: there are no rows of numbers below its header on line {header.line}")

    labels = np.array([cell.strip() for cell in cells.get(wanted.label, [""] * len(numbers))], dtype=object)
    starts = np.isin(np.arange(len(numbers)), restarts) | (labels != np.roll(labels, 1))
    table = Table(path, {}, starts, units, numbers)
    return table._replace(columns=Cells(cells, decimal, table.where).numbers(wanted))


def _quoted_row(path: Path, number: int, line: str, lines: Lines, separator: str, numbers: int) -> list[str]:
    """A quoted cell may go on over several lines, but a quote that was left open must not swallow rows."""

    def feed() -> Iterator[str]:
        yield line
        for _, following in lines:
            if '"' not in following and sum(map(is_number, following.split(separator))) >= numbers:
                break
            yield following
        raise InputError(f"{path}, line {number}: a quote is opened here and not closed")

    return next(csv.reader(feed(), delimiter=separator, skipinitialspace=True))
