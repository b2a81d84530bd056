"""Captures of a serial port, as the Arduino monitor and plotter write them."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

from lmgtorch.logs.columns import Wanted
from lmgtorch.logs.table import Sheet

STAMP = "stamp"
"""The name of the monitor's own time. It is when the line arrived, so a stated period is not checked against it."""
_STAMP = r"\[?(?P<stamp>\d\d:\d\d:\d\d(?:[.,]\d+)?)(?: -> ?| > |\] ?)"
_VALUE = r"[-+]?(?:\.?\d[\d.]*(?:,\d+)?(?:[eE][-+]?\d+)?|nan|inf|ovf)"
_LABEL = re.compile(rf"(?<![\w.-])([^\W\d][\w.]*(?: ?[(\[][^)\]]*[)\]])?) *[:=] *{_VALUE}")
_UNIT_AFTER = r"(?: ?(?P<unit>[^\s\d,;|:=]+)(?:[\s,;|]|$))?"


def has_stamps(lines: Sequence[str]) -> bool:
    return 2 * sum(bool(re.match(_STAMP, line)) for line in lines) > len(lines)


def split_stamps(text: str) -> tuple[str, pa.Array]:
    """The text without them, and that of each line."""
    lines = pa.array(text.split("\n"))
    stamps = compute.extract_regex(lines, f"^{_STAMP}").field(STAMP).fill_null("")
    return "\n".join(compute.replace_substring_regex(lines, f"^{_STAMP}", "").to_pylist()), stamps


def labels_in(lines: Sequence[str]) -> list[str]:
    """Those of `name:value` pairs, if most lines have such pairs."""
    found = [_LABEL.findall(line) for line in lines]
    counts = Counter(label for labels in found for label in labels)
    return [label for label, count in counts.items() if count > 1] if 2 * sum(map(bool, found)) > len(lines) else []


def sheet_of_labelled(text: str, labels: list[str], stamps: pa.Array | None, wanted: Wanted, source: str) -> Sheet:
    """A line that lacks a label has no value for it, so each signal may have lines of its own."""
    names = [[label] for label in labels] + [[STAMP]] * (stamps is not None)
    places, lines = wanted.locate(names, source), pa.array(text.split("\n"))
    pairs = {
        place: compute.extract_regex(
            lines, rf"(?:^|[^\w.]){_escaped(labels[place])} *[:=] *(?P<value>{_VALUE}){_UNIT_AFTER}"
        )
        for place in places.all
        if place < len(labels)
    }
    has_value = np.array([np.asarray(each.is_valid()) for each in pairs.values()])
    rows = np.flatnonzero(has_value.any(0))
    columns = {place: each.field("value").take(rows) for place, each in pairs.items()}
    columns = {place: compute.replace_substring(each, "ovf", "nan").fill_null("") for place, each in columns.items()}
    if stamps is not None:
        columns[len(labels)] = stamps.take(rows)
    units = {
        place: Counter(each.drop_null()[:99].field("unit").to_pylist()).most_common(1)[0][0]
        for place, each in pairs.items()
    }
    is_other = np.asarray(compute.utf8_length(compute.utf8_trim_whitespace(lines))).astype(bool) & ~has_value.any(0)
    return Sheet(
        source, names, places, columns, units, rows + 1, skipped=Counter({"as status lines": int(is_other.sum())})
    )


def _escaped(label: str) -> str:
    return re.sub(r"([.()\[\]*+?^$|{}\\])", r"\\\1", label)
