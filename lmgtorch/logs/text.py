"""Read a log in text. Arrow's CSV reader takes the rows, once the header has shown where they begin."""

import csv
import gzip
import io
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import charset_normalizer
import numpy as np
import pyarrow as pa

from lmgtorch import hardware
from lmgtorch.errors import FileError, InputError
from lmgtorch.logs import serial, table
from lmgtorch.logs.columns import Wanted, listed, matches
from lmgtorch.logs.header import SEPARATORS, Header, Lines, find_header, split
from lmgtorch.logs.rows import read_rows
from lmgtorch.logs.table import Sheet, require_size

_MOST_LINES_ABOVE_NUMBERS, _LINES_LOOKED_AT, _TOP_CHARACTERS = 1000, 50, 2**20
_MEMORY_PER_BYTE = 12
# If the names are ASCII, the other characters do not matter, and a code of two bytes must not swallow a separator.
_FOR_ASCII_NAMES = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "latin_1"]


def read_text(path: Path, wanted: Wanted) -> Sheet:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            require_size(
                size := file.seek(table.MOST_BYTES + 1) if path.suffix.lower() == ".gz" else path.stat().st_size, path
            )
            hardware.require_memory(_MEMORY_PER_BYTE * size, f"reading {path}", "use a part of it")
            file.seek(0)
            content = file.read()
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    encodings = _FOR_ASCII_NAMES if "".join(wanted.names).isascii() else None
    decoded = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=1.0).best()
    if decoded is None:
        raise FileError(f"{path} is not a table in text")
    text = str(decoded)
    del content, decoded
    return sheet_of_text(text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text, wanted, str(path))


def sheet_of_text(text: str, wanted: Wanted, source: str, separators: Sequence[str] = SEPARATORS) -> Sheet:
    text = serial.without_colours(text).replace("\ufeff", "")  # files that were joined keep their byte-order marks
    stamps, top = None, _top(text)
    if serial.has_stamps([line for _, line in top[:_LINES_LOOKED_AT]]):
        text, stamps = serial.split_stamps(text)
        top = _top(text)
    if serial.is_labelled([line for _, line in top[-_LINES_LOOKED_AT:]]):
        return serial.sheet_of_labelled(text, stamps, wanted, source)
    last_name = ""
    if stamps is not None and any(matches(name, [[serial.STAMP]], by_index=False) for name in wanted.names):
        text, last_name = _with_stamp_column(text, stamps, top), serial.STAMP
        top = _top(text)
    try:
        header = find_header(source, top, wanted, separators, last_name)
        sheet = read_rows(text, header, source, wanted.layout.decimal)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise FileError(f"{source} is not a table in text: {error}") from error
    if not len(sheet.lines if sheet.lines is not None else ()):
        raise InputError(
            f"{source} is empty: there are no rows of numbers below its header on line {header.line}, "
            f"which has {listed(sheet.names)}"
        )
    _take_labview_header(sheet, header, top)
    return sheet


def _top(text: str) -> Lines:
    lines = ((number, line.rstrip("\n")) for number, line in enumerate(io.StringIO(text[:_TOP_CHARACTERS]), start=1))
    return list(itertools.islice((each for each in lines if each[1].strip(" \t,;")), _MOST_LINES_ABOVE_NUMBERS))


def _with_stamp_column(text: str, stamps: list[str], top: Lines) -> str:
    """As the last column, so that the others keep their indices."""
    counts = Counter(each for _, line in top for each in SEPARATORS if each in line.strip())
    separator = next((each for each in SEPARATORS if 2 * counts[each] > len(top)), ",")
    return "\n".join(
        f"{line.rstrip(separator)}{separator}{stamp if re.match(r'[ +.-]*[0-9]', line) else serial.STAMP}"
        if line
        else ""
        for line, stamp in zip(text.split("\n"), stamps, strict=True)
    )


def _take_labview_header(sheet: Sheet, header: Header, top: Lines) -> None:
    """Above the names, it gives each channel's unit, and the period for a file without times."""
    above = {
        cells[0]: cells for number, line in top if number < header.line and (cells := split(line, header.separator))
    }
    units = dict(enumerate(above.get("Y_Unit_Label", [])[1:], start=1))
    sheet.units = {
        **{place: unit for place, unit in units.items() if place in sheet.places.signals.values()},
        **sheet.units,
    }
    periods = [
        each
        for each in above.get("Delta_X", [])[min(sheet.places.signals.values()) :][:1]
        if re.fullmatch(r"\d+[.,]?\d*([eE][-+]?\d+)?", each)
    ]
    if periods and 0 in sheet.columns and not any(str(cell).strip() for cell in sheet.columns[0][:_LINES_LOOKED_AT]):
        for key in ("Delta_X", "X0"):
            if (
                len({each for place, each in enumerate(above.get(key, [])) if place in sheet.places.signals.values()})
                > 1
            ):
                raise InputError(f"{sheet.source}: its channels differ in {key}; save it with a time column for each")
        sheet.columns = {**sheet.columns, 0: float(periods[0].replace(",", ".")) * np.arange(len(sheet.columns[0]))}
