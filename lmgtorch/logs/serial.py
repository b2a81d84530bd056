"""Captures of a serial port, as the Arduino monitor and plotter write them."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lmgtorch.logs.cells import is_cut_short
from lmgtorch.logs.columns import Wanted, matches
from lmgtorch.logs.table import GARBLED, STATUS, Sheet

STAMP = "stamp"
"""The name of the monitor's own time. It is when the line arrived, so a stated period is not checked against it."""
_STAMP = re.compile(r"\[?(\d\d:\d\d:\d\d(?:[.,]\d+)?)(?: -> ?| > |\] ?)")
_WORD = r"[^\W\d][\w.]*"
_PAIR = re.compile(
    rf"(?P<label>(?:(?:^|(?<=[,;|\t])) *(?:{_WORD} )+|(?<![\w.-]))(?P<last>{_WORD}(?: ?[(\[][^)\]]*[)\]])?)) *[:=] *"
    r"(?P<value>[-+]?(?:\.?\d[\d.]*(?:,\d+)?(?:[eE][-+]?\d+)?|nan|inf|ovf))"
    r"(?: ?(?P<unit>[^\s\d,;|:=(\[]+)(?=[\s,;|]|$)(?! *[:=(\[]))?"
)
_GLUED = re.compile(rf"[:=] *-?[\d.]+{_WORD} *[:=]")


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", text) if "\x1b" in text else text


def has_stamps(lines: Sequence[str]) -> bool:
    return 2 * sum(bool(_STAMP.match(line)) for line in lines) > len(lines)


def split_stamps(text: str) -> tuple[str, list[str]]:
    """The text without them, and that of each line."""
    found = [(_STAMP.match(line), line) for line in text.split("\n")]
    return "\n".join(line[each.end() :] if each else line for each, line in found), [
        each[1] if each else "" for each, _ in found
    ]


def is_labelled(lines: Sequence[str]) -> bool:
    """Whether most begin with a `name:value` pair, or have only words before it. A table's note may hold one too."""
    firsts = [(_PAIR.search(line), line) for line in lines]
    return 2 * sum(
        bool(pair and not re.search(r"\d *[,;\t|]|^[-\d. ]+ \S", line[: pair.start() + 1])) for pair, line in firsts
    ) > len(lines)


def sheet_of_labelled(text: str, stamps: list[str] | None, wanted: Wanted, source: str) -> Sheet:
    """A row takes lines until a label repeats, so each signal may have lines of its own."""
    lines = [(line, [*_PAIR.finditer(line)]) for line in text.split("\n")]
    known = {pair["label"].strip(): pair["last"] for _, pairs in lines for pair in pairs}
    names = [[label, last] for label, last in known.items()]
    names += [[STAMP]] * (stamps is not None and not matches(STAMP, names, by_index=False))
    places = wanted.locate(names, source, by_index=False)
    place_of = {names[place][0]: place for place in places.all}
    rows: list[dict[int, str]] = []
    numbers, restarts, skipped = list[int](), list[int](), Counter[str]()
    units = {place: Counter[str]() for place in places.all}
    for number, (line, pairs) in enumerate(lines, start=1):
        own = [(place_of[label], pair) for pair in pairs if (label := pair["label"].strip()) in place_of]
        cells = {place: pair["value"] for place, pair in own}
        is_last = number == len(lines) and own and own[-1][1].end("value") == len(line)
        is_cut = is_last and is_cut_short([row.get(own[-1][0], "") for row in rows[-200:]], own[-1][1]["value"])
        if len(cells) < len(own) or (own and _GLUED.search(line)) or is_cut:
            skipped[GARBLED] += 1
            restarts += [len(rows)] * (not places.clocks)
        elif not cells:
            skipped[STATUS] += bool(line.strip())
        else:
            if not rows or cells.keys() & rows[-1].keys() or restarts[-1:] == [len(rows)]:
                rows.append({len(known): stamps[number - 1]} if stamps else {})
                numbers.append(number)
            rows[-1] |= cells
            for place, pair in own:
                units[place][pair["unit"] or ""] += 1
    columns = {place: pa.array([row.get(place, "") for row in rows], pa.string()) for place in places.all}
    usual = {place: counts.most_common(1)[0][0] for place, counts in units.items() if counts}
    return Sheet(source, names, places, columns, usual, np.array(numbers), np.array(restarts, dtype=int), skipped)
