"""Units in a log's headings. A task states only two: its angles are in radians, and its time is in seconds."""

import math
import re
from typing import NamedTuple

from lmgtorch.errors import InputError

SCALES = {"degrees": math.pi / 180, "turns": math.tau, "rpm": math.tau / 60, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_IN_BRACKETS = re.compile(r"\s*[(\[]([^()\[\]]*[^()\[\]\d][^()\[\]]*)[)\]]$")  # as in "th [deg]", but not "x[0]"
_WORDS = re.compile(r"[°º]|[A-ZΜ]?[a-zμµ]+|[A-Z]+(?![a-z])")  # of "th_deg", "thDeg" or "time in ms"
_LAST_SYMBOL = re.compile(r"(?<=\w)(?: in |/| )([^\x00-\x7f]+)$")
# These name a unit only at the end of a heading, since a turn_angle is not in turns.
_ALSO_PLAIN_WORDS = ("rev", "revs", "turns", "min", "second")
_NEVER_ALONE = ("turn", "s", "h")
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
        (SCALES["degrees"] / 1000, "mdeg millidegrees"),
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


def is_known(unit: str) -> bool:
    return any(unit.casefold() in each.factors for each in (ANGLE, TIME))


def _unit_in_words(quantity: Quantity, name: str) -> str:
    words = [word.casefold() for word in _WORDS.findall(name)]
    units = [word for word in words[:-1] if word not in _ALSO_PLAIN_WORDS] + words[-1:]
    return next((word for word in reversed(units) if word in quantity.factors and word not in _NEVER_ALONE), "")


def scale_for(quantity: Quantity, heading: str, unit: str, asked: str, given: float | None, where: str) -> float:
    """An unknown unit is refused, since a degree sign may have been decoded as anything.

    Args:
        asked: The user's name for the column, which no guess of an encoding has touched.
    """
    if unit in _NO_UNIT:
        symbol = _LAST_SYMBOL.search(heading.strip()) if asked.isdecimal() else None
        unit = _unit_in_words(quantity, asked) or _unit_in_words(quantity, heading) or (symbol[1] if symbol else "")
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
