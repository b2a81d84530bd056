"""From the text of a log's cells to numbers."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property

import numpy as np

from lmgtorch.errors import InputError
from lmgtorch.logs.table import Array, Wanted

_MISSING = {"", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none"}
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+−]?\d+)?")
_COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}' \u00a0\u202f]\d{{3}})+([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_GROUP_MARKS = {mark: str.maketrans("", "", f"{other}' \u00a0\u202f") for mark, other in (".,", ",.")}
_DAY_FIRST = re.compile(r"^(\d\d)\.(\d\d)\.(\d{4})")
_CLOCK_TIME = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def holds_text(cells: Iterable[str]) -> bool:
    """Whether these are names or units: none is a number, and not all are missing."""
    stripped = [cell.strip() for cell in cells]
    numbers = any(is_number(cell) or cell.lower().lstrip("+-") == "inf" for cell in stripped)
    return not numbers and any(cell.lower() not in _MISSING for cell in stripped)


class Cells:
    """Args:
    decimal: The decimal mark. By default each column's numbers show it or, failing that, the other columns'.
    where: Names a row's file and line.
    """

    def __init__(self, columns: Mapping[str, Sequence[str]], decimal: str | None, where: Callable[[int], str]) -> None:
        self._columns, self._decimal, self._where = columns, decimal, where

    def numbers(self, wanted: Wanted) -> dict[str, Array]:
        found = {name: self._column(name) for name in wanted.numbers}
        if wanted.clock is not None:
            found[wanted.clock] = self._times(wanted.clock)
        for name in set(wanted.guesses) & set(self._columns):
            with suppress(InputError):
                found[name] = self._times(name)
        return found

    def _column(self, name: str) -> Array:
        cells = self._columns[name]
        mark = self._decimal or _shown_mark(cells) or self._mark_of_file
        text = "".join(cells)
        if mark is None and "," in text:
            row = next((row for row, cell in enumerate(cells) if _COULD_BE_THOUSANDS.fullmatch(cell.strip())), None)
            if row is not None:
                raise InputError(
                    f"{self._where(row)}: {cells[row].strip()!r} in column {name!r} may have a decimal comma or a "
                    "thousands separator; set task.log.decimal to ',' or '.'"
                )
        if "_" not in text and not (mark == "," and "." in text):
            with suppress(ValueError):  # the quick way, for a column with nothing unusual
                return np.array([cell.replace(",", ".") for cell in cells] if mark == "," else cells, dtype=np.float64)
        return self._each(
            name, lambda cell: _number(cell, mark or "."), "a number" + f" with a decimal {mark!r}" * bool(mark)
        )

    @cached_property
    def _mark_of_file(self) -> str | None:
        return next(filter(None, map(_shown_mark, self._columns.values())), None)

    def _times(self, name: str) -> Array:
        if ":" not in "".join(self._columns[name][:100]):
            return self._column(name)
        origin: list[datetime] = []

        def seconds(cell: str) -> float:
            if clock := _CLOCK_TIME.fullmatch(cell):
                return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
            moment = datetime.fromisoformat(_DAY_FIRST.sub(r"\3-\2-\1", cell))
            moment = moment.replace(tzinfo=moment.tzinfo or UTC)
            origin[:] = origin or [moment]  # seconds since 1970 would lose the microseconds
            return (moment - origin[0]).total_seconds()

        return self._each(name, seconds, "a time such as 2024-05-17 13:45:00.025; task.log.period needs none")

    def _each(self, name: str, parse: Callable[[str], float], expected: str) -> Array:
        values = []
        for row, cell in enumerate(map(str.strip, self._columns[name])):
            try:
                values.append(math.nan if cell.lower() in _MISSING else parse(cell))
            except ValueError:
                raise InputError(
                    f"{self._where(row)}: column {name!r} holds {cell[:40]!r}, which is not {expected}"
                ) from None
        return np.array(values)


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
