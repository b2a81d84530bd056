"""Read NumPy, Parquet and Excel files, and DataFrames. No pickle, macro or formula in them is run."""

import csv
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import python_calamine
from numpy.typing import NDArray
from pyarrow import parquet

from lmgtorch.errors import FileError, InputError, LmgError
from lmgtorch.logs.columns import Wanted
from lmgtorch.logs.table import Sheet, require_size
from lmgtorch.logs.text import sheet_of_text
from lmgtorch.logs.variables import sheet_of

_BYTES_PER_CELL = 32
_DAMAGE = (ValueError, TypeError, EOFError, OSError, LookupError, MemoryError, zipfile.BadZipFile, zlib.error)


@contextmanager
def damage_reported(path: Path, kind: str, *further: type[Exception]) -> Iterator[None]:
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *further)
    try:
        yield
    except LmgError:
        raise
    except damage as error:
        raise FileError(f"{path} is damaged, or is not {kind}: {error}") from error


def read_npz(path: Path, wanted: Wanted) -> Sheet:
    variables = {}
    with damage_reported(path, "an NPZ file"), zipfile.ZipFile(path) as archive:
        _require_unpacked_size(archive, path)
        for member in archive.namelist():
            with archive.open(member) as file:
                variables[member.removesuffix(".npy")] = _array_or_reason(file)
    return sheet_of(variables, wanted)


def read_parquet(path: Path, wanted: Wanted) -> Sheet:
    with damage_reported(path, "a Parquet file", pa.ArrowException), parquet.ParquetFile(path) as file:
        fields, about = file.schema_arrow, file.metadata
        # pandas stores an index that has no name under a name of its own.
        names = [
            _index_names(pa.types.is_temporal(each.type)) if each.name == "__index_level_0__" else [each.name]
            for each in fields
        ]
        # It stores an evenly spaced one as its ends alone.
        ranges = [each for each in (fields.pandas_metadata or {}).get("index_columns", ()) if isinstance(each, dict)]
        places = wanted.locate(names := names + [[str(each["name"] or "index")] for each in ranges], wanted.source)
        stored = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        require_size(max(stored, 8 * about.num_rows * len(places.all)), path)
        table = file.read([fields.names[place] for place in places.all if place < len(fields)])
        columns = {
            place: _from_arrow(table[fields.names[place]])
            if place < len(fields)
            else ranges[0]["start"] + ranges[0]["step"] * np.arange(about.num_rows)
            for place in places.all
        }
    return Sheet(wanted.source, names, places, columns)


def read_frame(frame: Any, wanted: Wanted) -> Sheet:
    """Its index follows its columns, under its own name or as `index`."""
    series = [each for _, each in frame.items()]
    series += [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    own = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    names = [[name] for name in own] + [
        _index_names(each.dtype.kind in "mM")
        if each.name is None
        else ["" if str(each.name) in own else str(each.name)]
        for each in series[len(own) :]
    ]
    places = wanted.locate(names, wanted.source)

    def column(place: int) -> Any:
        try:
            return _from_arrow(pa.chunked_array([pa.array(series[place], from_pandas=True)]))
        except pa.ArrowException:  # it mixes numbers and text
            return pa.array(map(str, series[place]), pa.string())

    return Sheet(wanted.source, names, places, {place: column(place) for place in places.all})


def read_workbook(path: Path, wanted: Wanted) -> Sheet:
    """A sheet is read as the text file that it would be saved as."""
    found, refusals = {}, {}
    with damage_reported(path, "a workbook", python_calamine.CalamineError):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _require_unpacked_size(archive, path)
                _require_small_grids(archive, path)
        with python_calamine.CalamineWorkbook.from_path(path) as book, warnings.catch_warnings(action="ignore"):
            if (asked := wanted.layout.sheet) is not None and asked not in book.sheet_names:
                raise InputError(f"{path} has no sheet {asked!r}; found {', '.join(map(repr, book.sheet_names))}")
            for name in book.sheet_names if asked is None else [asked]:
                text = io.StringIO()
                rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_as_text, row) for row in rows)
                try:
                    found[name] = sheet_of_text(text.getvalue(), wanted, f"{path}, sheet {name!r}", separators=["\t"])
                except InputError as error:
                    refusals[len(rows)] = error
    if len(found) > 1:
        raise InputError(f"{path}: the sheets {', '.join(map(repr, found))} all have the columns; name task.log.sheet")
    if not found:
        raise refusals[max(refusals)]
    return next(iter(found.values()))


def _index_names(holds_times: bool) -> list[str]:
    """For an index without a name. One of times is a clock, against which a stated period is checked."""
    return ["index", *["time"] * holds_times]


def _as_text(cell: object) -> str:
    """Excel keeps every number as a float, and an index or a name such as 1 must not become 1.0."""
    if isinstance(cell, bool) or (isinstance(cell, float) and cell.is_integer()):
        return str(int(cell))
    if isinstance(cell, float):
        return f"{cell:.17e}"  # which no decimal comma elsewhere can make look like thousands
    return " ".join(str(cell).split())


def _from_arrow(column: Any) -> Any:
    column = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return column.fill_null("")
    is_number = pa.types.is_decimal(column.type) or pa.types.is_boolean(column.type) or pa.types.is_null(column.type)
    return (column.cast(pa.float64()) if is_number else column).to_numpy()


def _require_unpacked_size(archive: zipfile.ZipFile, path: Path) -> None:
    require_size(sum(member.file_size for member in archive.infolist()), path)


def _require_small_grids(archive: zipfile.ZipFile, path: Path) -> None:
    """The reader makes a cell for every place up to the furthest value, and ends the process if it has no room."""
    for name in (name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]*\.xml", name)):
        columns, rows = {b"A"}, 0
        for cell in re.finditer(rb'<c r="([A-Z]+)(\d+)"[^>]*[^/]>', archive.read(name)):
            columns.add(cell[1])
            rows = max(rows, int(cell[2]))
        width = max(sum((letter - 64) * 26**power for power, letter in enumerate(each[::-1])) for each in columns)
        require_size(_BYTES_PER_CELL * rows * width, f"{path}, with a sheet of {rows:,} rows by {width:,} columns,")


def _array_or_reason(file: Any) -> NDArray[Any] | ValueError:
    """An array that cannot be read, such as pickled notes, matters only if it is wanted."""
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        return error
