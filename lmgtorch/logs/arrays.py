"""Read NumPy and MATLAB files. A vector is a column, and so is each column of a matrix: `x[0]`, `x[1]`."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from numpy.typing import NDArray

from lmgtorch.errors import FileError, InputError
from lmgtorch.logs.table import Table, Wanted, locate, require_size

_DAMAGE = (ValueError, TypeError, EOFError, OSError, IndexError, MemoryError, zipfile.BadZipFile, zlib.error)


def read_npz(path: Path, wanted: Wanted) -> Table:
    variables = {}
    try:
        with zipfile.ZipFile(path) as archive:
            require_size(sum(member.file_size for member in archive.infolist()), path)
            for member in archive.namelist():
                with archive.open(member) as file:
                    variables[member.removesuffix(".npy")] = _array_or_reason(file)
    except InputError:
        raise
    except _DAMAGE as error:
        raise FileError(f"{path} is damaged, or is not an NPZ file: {error}") from error
    return _table(path, variables, wanted)


def read_mat(path: Path, wanted: Wanted) -> Table:
    try:
        require_size(sum(8 * math.prod(shape) for _, shape, _ in scipy.io.whosmat(path)), path)
        variables = scipy.io.loadmat(path, simplify_cells=True)
    except InputError:
        raise
    except NotImplementedError as error:
        raise FileError(f"{path} has MATLAB's HDF5 format; save it again with save(..., '-v7')") from error
    except (*_DAMAGE, scipy.io.matlab.MatReadError) as error:
        raise FileError(f"{path} is damaged, or is not a MATLAB file: {error}") from error
    return _table(path, {name: value for name, value in variables.items() if not name.startswith("__")}, wanted)


def _array_or_reason(file: Any) -> NDArray[Any] | ValueError:
    """An array that cannot be read, such as pickled notes, matters only if it is wanted."""
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        return error


def _table(path: Path, variables: Mapping[str, Any], wanted: Wanted) -> Table:
    found = dict(column for name, value in variables.items() for column in _columns(name, value))
    if not found:
        raise InputError(f"{path} is empty: it holds no vectors")
    # A field is also known by its own name, unless something else has that name.
    leaves = [name.rpartition(".")[2] for name in found]
    names = [
        leaf if leaves.count(leaf) == 1 and name not in wanted.all else name
        for name, leaf in zip(found, leaves, strict=True)
    ]
    vectors = list(found.values())
    chosen = {name: vectors[place] for name, place in locate(wanted, names, str(path)).items()}
    for name in wanted.required:
        if isinstance(chosen[name], ValueError):
            raise FileError(f"{path}: {name!r} cannot be read; pickled objects never are ({chosen[name]})")
        if chosen[name].dtype.kind not in "biuf" and name != wanted.label:
            raise InputError(f"{path}: {name!r} holds {chosen[name].dtype.name}, not real numbers")
    rows = len(chosen[wanted.numbers[0]])
    if any(len(chosen[name]) != rows for name in wanted.required) or not rows:
        lengths = ", ".join(f"{name} has {len(chosen[name]):,}" for name in wanted.required)
        raise InputError(f"{path}: the columns must have the same length, and not be empty, but {lengths}")
    usable = {name: vector for name, vector in chosen.items() if np.shape(vector) == (rows,)}
    labels = usable.get(wanted.label, np.zeros(rows))
    numbers = {name: vector.astype(np.float64) for name, vector in usable.items() if vector.dtype.kind in "biuf"}
    return Table(path, numbers, (labels != np.roll(labels, 1)) | (np.arange(rows) == 0), {})


def _columns(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, ValueError):
        yield name, value
    elif isinstance(value, Mapping) or (isinstance(value, np.ndarray) and value.dtype.names):
        for field in value if isinstance(value, Mapping) else value.dtype.names or ():
            yield from _columns(f"{name}.{field}", value[field])
    elif isinstance(value, np.ndarray) and (array := value.squeeze()).ndim == 1:
        yield name, array
    elif isinstance(value, np.ndarray) and array.ndim == 2:
        # Time runs along the longer side.
        for index, column in enumerate(array.T if array.shape[0] >= array.shape[1] else array):
            yield f"{name}[{index}]", column
