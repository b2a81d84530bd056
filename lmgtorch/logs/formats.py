"""Choose a log's reader by the ending of its name."""

from collections import Counter
from pathlib import Path
from typing import Any

from lmgtorch.errors import FileError, InputError
from lmgtorch.logs.binary import read_frame, read_npz, read_parquet, read_workbook
from lmgtorch.logs.columns import Wanted
from lmgtorch.logs.matlab import read_mat
from lmgtorch.logs.table import Table
from lmgtorch.logs.tables import tables_of, unit_of
from lmgtorch.logs.text import read_text

_READERS = {
    ".npz": read_npz,
    **dict.fromkeys((".mat", ".h5", ".hdf5"), read_mat),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
}
_NOT_READ = (".npy", ".pkl", ".pickle", ".pt", ".zip", ".bag", ".mcap", ".db3", ".tdms")


def tables_in(source: Path | Any, wanted: Wanted) -> tuple[list[Table], dict[str, str], Counter[str]]:
    """The tables of a file or a DataFrame, the unit that it gives each axis, and the lines that were skipped."""
    if not isinstance(source, Path):
        sheet = read_frame(source, wanted)
    elif not source.stat().st_size:
        raise InputError(f"{source} is empty")
    elif source.suffix.lower() in _NOT_READ:
        raise FileError(f"{source} has a format that is not read; save it as CSV, Parquet, Excel, NPZ or MATLAB .mat")
    else:
        sheet = _READERS.get(source.suffix.lower(), read_text)(source, wanted)
    units = {wanted.layout.axes[number]: unit_of(sheet, place) for number, place in sheet.places.signals.items()}
    return [*tables_of(sheet, wanted.layout)], {axis: unit for axis, unit in units.items() if unit}, sheet.skipped
