"""Read MATLAB files: by SciPy up to v7, and by h5py for v7.3, which is HDF5. Objects, such as tables, are left out."""

import struct
import warnings
import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from lmgtorch.errors import InputError
from lmgtorch.logs.binary import damage_reported
from lmgtorch.logs.columns import Wanted
from lmgtorch.logs.table import Sheet, require_size
from lmgtorch.logs.variables import WithUnit, sheet_of

_HEADER_BYTES, _COMPRESSED = 128, 15
_OBJECTS = "Tables, strings and other MATLAB objects cannot be read; save them as arrays, as with table2struct"


def read_mat(path: Path, wanted: Wanted) -> Sheet:
    with damage_reported(path, "a MATLAB file", scipy.io.matlab.MatReadError, struct.error, RecursionError):
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                reader = _Hdf5(path)
                variables, has_objects = reader.value(file), reader.has_objects
        else:
            require_size(_unpacked_bytes(path), path)
            with warnings.catch_warnings(action="ignore"):  # SciPy calls every object None, and warns of the second
                variables = scipy.io.loadmat(path, simplify_cells=True)
            has_objects = "__function_workspace__" in variables
    try:
        return sheet_of({name: each for name, each in variables.items() if not name.startswith("__")}, wanted)
    except InputError as error:
        raise InputError(f"{error}. {_OBJECTS}" if has_objects else str(error)) from None


def _unpacked_bytes(path: Path) -> int:
    """Each variable is compressed alone, and begins with its own size. `whosmat` does not look inside a struct."""
    total = path.stat().st_size
    if scipy.io.matlab.matfile_version(path)[0] == 0:
        return total
    with path.open("rb") as file:
        tag = struct.Struct("<II" if file.read(_HEADER_BYTES).endswith(b"IM") else ">II")
        while head := file.read(tag.size):
            (kind, size), start = tag.unpack(head), file.tell()
            if kind == _COMPRESSED:
                total += tag.unpack(zlib.decompressobj().decompress(file.read(min(size, 4096)), tag.size))[1]
            file.seek(start + size)
    return total


class _Hdf5:
    """Gives the plain values that SciPy gives for older files. It follows no link to another file."""

    def __init__(self, path: Path) -> None:
        self._path, self._bytes, self.has_objects = path, 0, False

    def value(self, node: Any) -> Any:
        kind = np.bytes_(node.attrs.get("MATLAB_class", b"")).decode(errors="replace")
        self.has_objects |= (is_object := "MATLAB_object_decode" in node.attrs)
        if is_object or "MATLAB_empty" in node.attrs or "MATLAB_sparse" in node.attrs:
            return None
        if isinstance(node, h5py.Group):
            return self._struct(node)
        if not isinstance(node, h5py.Dataset) or node.external or node.is_virtual:
            return None
        self._bytes += node.nbytes
        require_size(self._bytes, self._path)
        values = np.asarray(node[()]).T
        if h5py.check_ref_dtype(node.dtype):
            return [self.value(node.file[each]) if each else None for each in values.flatten("F")]
        if isinstance(unit := node.attrs.get("units", node.attrs.get("unit")), str | bytes):
            return WithUnit(values, unit if isinstance(unit, str) else unit.decode(errors="replace"))
        return values.astype("<u2").tobytes().decode("utf-16-le", "replace") if kind == "char" else values

    def _struct(self, group: Any) -> Any:
        names = [name for name in group if name[0] != "#" and isinstance(group.get(name, getlink=True), h5py.HardLink)]
        fields = {name: self.value(group[name]) for name in names}
        # An array of structs keeps each field as references, which unlike a cell array's have no class.
        if fields and all(isinstance(fields[name], list) and "MATLAB_class" not in group[name].attrs for name in names):
            return [dict(zip(names, each, strict=True)) for each in zip(*fields.values(), strict=True)]
        return fields
