"""How a wanted name finds its column."""

import fnmatch
import os
import re
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import NamedTuple

from lmgtorch.errors import InputError
from lmgtorch.logs.layout import Layout
from lmgtorch.logs.units import without_unit

CLOCK_NAMES = (
    *("time", "t", "timestamp", "time_s", "time_ms", "time_us", "seconds", "millis", "micros", "ms"),
    "X_Value",
)
_MOST_NAMES_SHOWN = 40
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")

Names = Sequence[Sequence[str]]
"""For each column, its heading and then any other names that it is known by."""


class Places(NamedTuple):
    """Positions among a file's columns."""

    signals: dict[int, int]
    """By the signal's number in the layout."""
    clocks: dict[int, int]
    """The same for the time of each, unless the log has only a period."""
    guesses: list[int]
    """Columns that are named like a clock, against which a stated period is checked."""
    label: int | None

    @property
    def numeric(self) -> list[int]:
        return list(dict.fromkeys([*self.signals.values(), *self.clocks.values()]))

    @property
    def all(self) -> list[int]:
        return list(dict.fromkeys([*self.numeric, *self.guesses, *([] if self.label is None else [self.label])]))


class Wanted:
    """What a layout asks of one file. If `may_be_partial`, the file need hold only some of the signals."""

    def __init__(self, layout: Layout, source: str, *, may_be_partial: bool) -> None:
        self.layout, self.source = layout, source
        self.signals = {
            number: column
            for number, column in enumerate(layout.signals)
            if column.file is None or fnmatch.fnmatch(PurePath(source).name, column.file)
        }
        self.clocks = {number: time.name for number, each in self.signals.items() if (time := each.time or layout.time)}
        self.may_be_partial = may_be_partial and len(self.clocks) == len(self.signals)

    @property
    def names(self) -> list[str]:
        named = [*(each.name for each in self.signals.values()), *self.clocks.values(), self.layout.episode]
        return [*dict.fromkeys(filter(None, named))]

    def known(self, headings: Sequence[str]) -> int:
        """How many of the names are among these."""
        return sum(bool(matches(name, [[each] for each in headings], by_index=False)) for name in self.names)

    def locate(self, names: Names, where: str, *, by_index: bool = True) -> Places:
        def required(name: str) -> list[int]:
            if not (places := matches(name, names, by_index=by_index)):
                raise InputError(f"{where}: there is no column {name!r}; found {listed(names)}. Name yours in task.log")
            return places

        def only(name: str) -> int:
            places = required(name)
            if len(places := [place for place in places if names[place][0] == name] or places) > 1:
                raise InputError(
                    f"{where}: {len(places)} columns could be {name!r}; found {listed(names)}. Rename all but one, "
                    "or give its index or its whole name"
                )
            return places[0]

        present = {
            number: each for number, each in self.signals.items() if matches(each.name, names, by_index=by_index)
        }
        if not self.signals:
            raise InputError(f"{where}: the file's name fits no `file` in task.log.columns")
        chosen = present if self.may_be_partial and present else self.signals
        signals = {number: only(column.name) for number, column in chosen.items()}
        if len(set(signals.values())) < len(signals):
            axes = [
                self.layout.axes[number] for number, place in signals.items() if [*signals.values()].count(place) > 1
            ]
            raise InputError(
                f"{where}: {' and '.join(axes)} would be the same column. If each has a file of its own, give each a "
                "`file` in task.log.columns"
            )
        clocks = {
            number: _nearest(required(self.clocks[number]), place, min(signals.values()), names)
            for number, place in signals.items()
            if number in self.clocks
        }
        guesses = [] if clocks else [place for name in CLOCK_NAMES for place in matches(name, names)[:1]]
        label = only(self.layout.episode) if self.layout.episode else next(iter(matches("episode", names)), None)
        return Places(signals, clocks, [place for place in guesses if place not in signals.values()], label)


def matches(name: str, names: Names, *, by_index: bool = True) -> list[int]:
    """The closest kind of match that there is. The last but one forgives a wrong guess of the encoding."""
    forms: list[Callable[[str], str]] = [str.strip, _plain]
    pairs = [*zip(forms, forms, strict=True), (_plain, lambda text: _plain(without_unit(text)))]
    if not name.isascii():
        pairs += [(_in_ascii, _in_ascii), (_in_ascii, lambda text: _in_ascii(without_unit(text)))]
    for of_name, of_heading in pairs:
        wanted = of_name(name)
        if found := [place for place, own in enumerate(names) if wanted in map(of_heading, own)]:
            return found
    return [int(name)] if by_index and name.isdecimal() and int(name) < len(names) else []


def listed(names: Names) -> str:
    shown = [
        " or ".join(
            repr(each.strip()[:60]) for each in own[:1] + [each for each in own[1:] if not own[0].endswith(each)]
        )
        for own in map(list, names)
        if own[0].strip()
    ]
    return ", ".join(shown[:_MOST_NAMES_SHOWN]) + ", ..." * (len(shown) > _MOST_NAMES_SHOWN) or "none"


def _nearest(clocks: list[int], signal: int, first: int, names: Names) -> int:
    """Of several time columns: the one in the same struct, or else the nearest, on one side for all signals."""
    comes_first = min(clocks) < first

    def nearness(clock: int) -> tuple[int, int, bool, int]:
        shared = os.path.commonprefix([names[clock][0], names[signal][0]])  # noqa: RUF071  (these are no paths)
        return shared.count("."), -names[clock][0].count("."), (clock < signal) == comes_first, -abs(signal - clock)

    return max(clocks, key=nearness)


def _plain(text: str) -> str:
    return " ".join(text.casefold().lstrip(" #").split())


def _in_ascii(text: str) -> str:
    shape = _NOT_ASCII.sub("\0", _plain(text))
    return shape if any(map(str.isalpha, shape)) else text
