"""Columns from named variables. A vector is one, and so is each column of a matrix: `x[0]`, `x[1]`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from lmgtorch.errors import FileError, InputError
from lmgtorch.logs.columns import Wanted
from lmgtorch.logs.table import Sheet

# The fields in which Simulink and dSPACE keep a signal's values, its name and its unit.
_VALUES, _LABELS, _UNITS = ("values", "data"), ("name", "label", "path"), ("unit", "units")


class WithUnit(NamedTuple):
    values: Any
    unit: str


class _Column(NamedTuple):
    path: str
    values: Any
    """An array, or the error that reading it gave."""
    labels: tuple[str, ...] = ()
    unit: str = ""


def sheet_of(variables: Mapping[str, Any], wanted: Wanted) -> Sheet:
    found = [column for name, value in variables.items() for column in _columns(name, value)]
    if not found:
        raise InputError(f"{wanted.source} is empty: it holds no vectors")
    # A field is also known by the end of its path.
    names = [
        [*(path.split(".", depth)[-1] for depth in range(path.count(".") + 1)), *labels] for path, _, labels, _ in found
    ]
    places = wanted.locate(names, wanted.source)
    for path, values, *_ in (found[place] for place in places.numeric):
        if isinstance(values, ValueError):
            raise FileError(f"{wanted.source}: {path!r} cannot be read; pickled objects never are ({values})")
    readable = [place for place in places.all if not isinstance(found[place].values, ValueError)]
    label = places.label if places.label in readable else None
    places = places._replace(guesses=[place for place in places.guesses if place in readable], label=label)
    columns, units = ({place: getattr(found[place], key) for place in readable} for key in ("values", "unit"))
    return Sheet(wanted.source, names, places, columns, units)


def _columns(path: str, value: Any) -> Iterator[_Column]:
    if isinstance(value, np.ndarray) and value.dtype.names and value.size > 1:
        value = {name: value[name] for name in value.dtype.names}
    if isinstance(value, ValueError):
        yield _Column(path, value)
    elif isinstance(value, WithUnit):
        yield from (each._replace(unit=value.unit) for each in _columns(path, value.values))
    elif isinstance(value, Mapping):
        texts = {name.casefold(): each.strip() for name, each in value.items() if isinstance(each, str)}
        labels, units = (tuple(filter(None, map(texts.get, keys))) for keys in (_LABELS, _UNITS))
        unit = units[0] if units else ""
        for name, each in value.items():
            columns = list(_columns(f"{path}.{name}", each))
            is_signal = name.casefold() in _VALUES
            yield from (
                one._replace(labels=labels * (len(columns) == 1), unit=unit or one.unit) if is_signal else one
                for one in columns
            )
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object and _is_nested(value)):
        for index, each in enumerate(value if isinstance(value, list) else value.flat):
            yield from _columns(f"{path}[{index}]", each)
    elif isinstance(value, np.ndarray) and (array := value.squeeze()).ndim == 1:
        yield from [_Column(path, array)] * bool(array.size)
    elif isinstance(value, np.ndarray) and array.ndim == 2:
        # Time runs along the longer side.
        for index, column in enumerate(array.T if array.shape[0] >= array.shape[1] else array):
            yield _Column(f"{path}[{index}]", column)


def _is_nested(cells: Any) -> bool:
    return any(isinstance(each, Mapping | list | np.ndarray) for each in cells.flat)
