"""What every kind of file is read into, and how a wanted name finds its column."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmgtorch.errors import InputError

Array = NDArray[np.float64]

MOST_BYTES = 10**9
_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*[^()\[\]\d][^()\[\]]*)[)\]]$")  # as in "th [deg]", but not "x[0]"
_MOST_NAMES_SHOWN = 40


class Wanted(NamedTuple):
    numbers: list[str]
    clock: str | None
    """A column of numbers or of timestamps."""
    guesses: list[str]
    """Read if they are there and hold numbers."""
    label: str
    """A column of any kind, which need be there only if `label_required`."""
    label_required: bool

    @property
    def required(self) -> list[str]:
        return [*self.numbers, *filter(None, [self.clock]), *[self.label] * self.label_required]

    @property
    def all(self) -> list[str]:
        return list(dict.fromkeys([*self.required, *self.guesses, self.label]))


class Table(NamedTuple):
    path: Path
    columns: dict[str, Array]
    """By their wanted names. NaN is a missing value."""
    starts: NDArray[np.bool_]
    """The rows that start a new recording."""
    units: dict[str, str]
    lines: Sequence[int] | None = None

    def where(self, row: int) -> str:
        return f"{self.path}, row {row + 1}" if self.lines is None else f"{self.path}, line {self.lines[row]}"


def matches(name: str, header: Sequence[str]) -> list[int]:
    """The closest kind of match that there is: exact, then but for case and spaces, then but for a unit."""
    for form in (str.strip, _plain, lambda text: _plain(_UNIT.sub("", text.strip()))):
        wanted = name.strip() if form is str.strip else _plain(name)
        if found := [index for index, cell in enumerate(header) if form(cell) == wanted]:
            return found
    return []


def locate(wanted: Wanted, header: Sequence[str], where: str) -> dict[str, int]:
    """Each wanted column's place in the header."""
    found = {name: matches(name, header) for name in wanted.all}
    if missing := [name for name in wanted.required if not found[name]]:
        names = [repr(cell.strip()[:40]) for cell in header if cell.strip()]
        listed = ", ".join(names[:_MOST_NAMES_SHOWN]) + ", ..." * (len(names) > _MOST_NAMES_SHOWN)
        raise InputError(
            f"{where}: there is no column {missing[0]!r}; found {listed or 'none'}. Name yours in task.log"
        )
    if doubled := [name for name in wanted.required if len(found[name]) > 1]:
        raise InputError(f"{where}: {len(found[doubled[0]])} columns could be {doubled[0]!r}; rename all but one")
    return {name: places[0] for name, places in found.items() if places}


def unit_in(heading: str) -> str:
    return found[1] if (found := _UNIT.search(heading.strip())) else ""


def require_size(size: int, what: object) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{what} holds {size / 1e9:,.1f} GB, and {MOST_BYTES / 1e9:g} GB is the limit for logs; use a part of it"
        )


def _plain(text: str) -> str:
    return " ".join(text.casefold().lstrip(" #").split())
