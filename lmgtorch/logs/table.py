"""What every kind of file is read into."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmgtorch.errors import InputError
from lmgtorch.logs.columns import Names, Places

Array = NDArray[np.float64]

MOST_BYTES = 10**9
STATUS, GARBLED = "as status lines", "as cut or garbled lines"


@dataclass
class Sheet:
    """A file's wanted columns as it holds them: text in Arrow arrays, and anything else in NumPy's."""

    source: str
    names: Names
    places: Places
    columns: Mapping[int, Any]
    units: Mapping[int, str] = field(default_factory=dict)
    """Those that are given apart from the headings."""
    lines: NDArray[np.integer] | None = None
    restarts: NDArray[np.integer] = field(default_factory=lambda: np.zeros(0, dtype=int))
    """The rows before which the recording breaks."""
    skipped: Counter[str] = field(default_factory=Counter)
    """Lines that are not rows, by the reason."""

    def where(self, row: int) -> str:
        return f"{self.source}, row {row + 1}" if self.lines is None else f"{self.source}, line {self.lines[row]}"


class Table(NamedTuple):
    """Signals that share a clock, in the task's units. NaN is a missing value."""

    source: str
    signals: dict[int, Array]
    """By their numbers in the layout."""
    time: Array
    starts: NDArray[np.bool_]
    """The rows that start a new recording."""
    where: Callable[[int], str]


def thinned(values: Array) -> Array:
    """Enough of them for a quantile or a share."""
    return values[:: len(values) // 50_000 | 1]


def require_size(size: int, what: object) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{what} holds {size / 1e9:,.1f} GB, and {MOST_BYTES / 1e9:g} GB is the limit for logs; use a part of it"
        )
