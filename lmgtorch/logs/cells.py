"""From a log's cells to numbers. Arrow converts whole columns, and only unusual ones are taken cell by cell."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from lmgtorch.errors import InputError
from lmgtorch.logs.table import Array, Sheet

_MISSING = {"", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "ovf"}
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+−]?\d+)?")
_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}' \u00a0\u202f]\d{{3}})+([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_GROUP_MARKS = {mark: str.maketrans("", "", f"{other}' \u00a0\u202f") for mark, other in (".,", ",.")}
_DAY_FIRST = re.compile(r"^(\d\d)\.(\d\d)\.(\d{4})")
_YEAR_FIRST = re.compile(r"^(\d{4})/(\d\d)/(\d\d)")
_CLOCK_TIME = re.compile(r"(?:(\d+) days?,? )?(?:(\d+):)?([0-5]?\d):([0-5]\d(?:[.,]\d+)?)")
_STAMP = re.compile(r"\d[\d./T -]*:\d\d")
# Seconds since 1970 would lose the microseconds.
_ORIGIN, _DAY = datetime(2025, 1, 1, tzinfo=UTC), 86_400


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def is_value(cell: str) -> bool:
    """A number or a timestamp."""
    return is_number(cell) or bool(_STAMP.match(cell.strip()))


def is_cut_short(above: Iterable[str], last: str) -> bool:
    """Whether a number has fewer decimals than those above it, which all have the same number of them."""
    *decimals, own = (len(re.split("[.,]", cell.strip() + ".")[1]) for cell in (*filter(is_number, above), last))
    return bool(last.strip()) and len(decimals) > 1 and len(set(decimals)) == 1 and own < decimals[0]


def holds_text(cells: Iterable[str]) -> bool:
    """Whether these are names or units: none is a number, and not all are missing."""
    stripped = [cell.strip() for cell in cells]
    numbers = any(is_value(cell) or cell.lower().lstrip("+-") == "inf" for cell in stripped)
    return not numbers and any(cell.lower() not in _MISSING for cell in stripped)


class Cells:
    """Args:
    decimal: The decimal mark. By default each column's numbers show it or, failing that, the other columns'.
    """

    def __init__(self, sheet: Sheet, decimal: str | None) -> None:
        self._sheet, self._decimal = sheet, decimal

    def numbers(self, place: int) -> Array:
        cells = self._sheet.columns[place]
        if isinstance(cells, np.ndarray):
            if cells.dtype.kind not in "biuf":
                name = self._sheet.names[place][0]
                raise InputError(f"{self._sheet.source}: {name!r} holds {cells.dtype.name}, not real numbers")
            return cells.astype(np.float64, copy=False)
        mark = self._decimal or (self._mark_of(place) if self._with_commas else ".")
        for is_tidy in (True, False) if mark == "." else (False,):
            with suppress(pa.ArrowInvalid):
                numbers = (cells if is_tidy else _tidied(cells, mark)).cast(pa.float64())
                return np.asarray(numbers.to_numpy(zero_copy_only=False))
        return self._each(place, lambda cell: _number(cell, mark), f"a number with a decimal {mark!r}")

    def timestamps(self, place: int) -> Array | None:
        """In seconds. None if the column holds plain numbers."""
        cells = self._sheet.columns[place]
        if not isinstance(cells, np.ndarray):
            if not any(_STAMP.match(cell.strip()) or _CLOCK_TIME.fullmatch(cell) for cell in cells[:100].to_pylist()):
                return None
            for zone in (None, "UTC"):
                with suppress(pa.ArrowInvalid):
                    return _seconds(cells.cast(pa.timestamp("ns", zone)).to_numpy(zero_copy_only=False))
            time = self._each(place, _moment, "a time such as 2024-05-17 13:45:00.025; task.log.period needs none")
            known = time[is_known := np.isfinite(time)]
            time[is_known] += _DAY * np.cumsum(abs(np.diff(known, prepend=known[0]) + _DAY) < _DAY / 24)  # midnight
            return time
        return _seconds(cells) if cells.dtype.kind in "mM" else None

    @staticmethod
    def labels(cells: Any) -> NDArray[Any]:
        return cells if isinstance(cells, np.ndarray) else np.asarray(compute.utf8_trim_whitespace(cells))

    @cached_property
    def _with_commas(self) -> list[int]:
        return [place for place in self._texts if compute.any(compute.match_substring(self._texts[place], ",")).as_py()]

    @property
    def _texts(self) -> dict[int, Any]:
        sheet = self._sheet
        places = [*sheet.places.numeric, *sheet.places.guesses]
        return {place: sheet.columns[place] for place in places if not isinstance(sheet.columns[place], np.ndarray)}

    def _mark_of(self, place: int) -> str:
        columns = (self._texts[each] for each in dict.fromkeys([place, *self._texts]))
        marked = (cells.filter(compute.match_substring_regex(cells, "[.,]")) for cells in columns)
        if mark := next(filter(None, (_shown_mark(cell.as_py() for cell in cells) for cells in marked)), None):
            return mark
        for row, cell in enumerate(self._texts[place].to_pylist() if place in self._with_commas else ()):
            if _COULD_BE_THOUSANDS.fullmatch(cell.strip()):
                raise InputError(
                    f"{self._sheet.where(row)}: {cell.strip()!r} in column {self._name(place)!r} may have a decimal "
                    "comma or a thousands separator; set task.log.decimal to ',' or '.'"
                )
        return "."

    def _name(self, place: int) -> str:
        return self._sheet.names[place][0].strip()

    def _each(self, place: int, parse: Callable[[str], float], expected: str) -> Array:
        values = []
        for row, cell in enumerate(map(str.strip, self._texts[place].to_pylist())):
            try:
                values.append(math.nan if cell.lower() in _MISSING else parse(cell))
            except ValueError:
                raise InputError(
                    f"{self._sheet.where(row)}: column {self._name(place)!r} holds {cell[:40]!r}, "
                    f"which is not {expected}"
                ) from None
        return np.array(values)


def _tidied(cells: Any, mark: str) -> Any:
    """Without padding, with empty cells as NaN, and with a decimal point. A point between thousands stays invalid."""
    cells = compute.utf8_trim_whitespace(cells)
    if mark == ",":
        cells = compute.replace_substring(compute.replace_substring(cells, ".", "'"), ",", ".")
    return compute.if_else(compute.equal(cells, ""), "nan", cells)


def _seconds(moments: NDArray[Any]) -> Array:
    spans = moments - np.datetime64(_ORIGIN.replace(tzinfo=None)) if moments.dtype.kind == "M" else moments
    return np.asarray(spans / np.timedelta64(1, "s"))


def _moment(cell: str) -> float:
    if clock := _CLOCK_TIME.fullmatch(cell):
        days, hours, minutes = (int(part or 0) for part in clock.groups()[:3])
        return _DAY * days + 3600 * hours + 60 * minutes + float(clock[4].replace(",", "."))
    moment = datetime.fromisoformat(_YEAR_FIRST.sub(r"\1-\2-\3", _DAY_FIRST.sub(r"\3-\2-\1", cell)))
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _ORIGIN).total_seconds()


def _shown_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first number that leaves no doubt."""
    for cell in map(str.strip, cells):
        marks = [character for character in cell if character in ".,"] if "." in cell or "," in cell else []
        if marks and _NUMBER.fullmatch(cell) and not _COULD_BE_THOUSANDS.fullmatch(cell):
            return marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")
    return None


def _number(cell: str, mark: str) -> float:
    cell = cell.replace("−", "-")
    if _GROUPED[mark].fullmatch(cell):
        cell = cell.translate(_GROUP_MARKS[mark])
    if "_" in cell or ".,".replace(mark, "") in cell:
        raise ValueError(cell)
    return float(cell.replace(",", "."))
