"""Units in a log's headings. A task states only two: its angles are in radians, and its time is in seconds."""

import math
import re
from typing import NamedTuple

from lmgtorch.errors import InputError

SCALES = {"degrees": math.pi / 180, "turns": math.tau, "rpm": math.tau / 60, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_IN_BRACKETS = re.compile(r"\s*[(\[]([^()\[\]]*[^()\[\]\d][^()\[\]]*)[)\]]$")  # as in "th [deg]", but not "x[0]"
_LAST_WORD = re.compile(r"(?:_|\s*/\s*|\s+in\s+|\s+)([^\s_/]+)$")  # as in "th_deg" or "time in ms"
_NO_UNIT = ("", "-", "1")


class Quantity(NamedTuple):
    rule: str
    example: str
    factors: dict[str, float]


def _spellings(*groups: tuple[float, str]) -> dict[str, float]:
    return {word: factor for factor, words in groups for word in words.split()}


ANGLE = Quantity(
    "an angle must be in radians",
    "degrees",
    _spellings(
        (1, "rad rads radian radians"),
        (1e-3, "mrad"),
        (SCALES["degrees"], "° º deg degs degree degrees"),
        (SCALES["turns"], "rev revs revolutions turn turns"),
    ),
)
TIME = Quantity(
    "time must be in seconds",
    "ms",
    _spellings(
        (1, "s sec secs second seconds"),
        (1e-3, "ms msec millis milliseconds"),
        (1e-6, "us μs usec micros microseconds"),
        (1e-9, "ns nsec nanoseconds"),
        (60, "min mins minutes"),
        (3600, "h hr hours"),
    ),
)


def unit_in(heading: str) -> str:
    return found[1].strip() if (found := _IN_BRACKETS.search(heading.strip())) else ""


def without_unit(heading: str) -> str:
    return _IN_BRACKETS.sub("", heading.strip())


def scale_for(quantity: Quantity, heading: str, unit: str, given: float | None, where: str) -> float:
    """An unknown unit is refused, since a degree sign may have been decoded as anything."""
    if unit in _NO_UNIT and (word := _LAST_WORD.search(heading.strip())) and word[1].casefold() in quantity.factors:
        unit = word[1] if len(word[1]) > 1 or not word[1].isalpha() else ""  # a single letter may be an index
    if unit in _NO_UNIT:
        return given or 1.0
    factor, column = quantity.factors.get(unit.casefold()), f"{where}: column {heading.strip()!r} is in {unit!r}"
    if given is None and factor is None:
        raise InputError(
            f"{column}, and {quantity.rule}; give it a scale under task.log, such as `scale: {quantity.example}`"
        )
    if given is None or factor is None:
        return given or factor or 1.0
    # Any other scale may allow for a gear.
    is_a_unit = any(math.isclose(abs(given), each, rel_tol=0.01) for each in quantity.factors.values())
    if is_a_unit and not math.isclose(abs(given), factor, rel_tol=0.01):
        raise InputError(f"{column}, which needs a scale of {factor:.6g} and not {given:.6g}; correct or remove it")
    return given
