"""Whether a log's numbers can be what the task says they are."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from lmgtorch.errors import InputError
from lmgtorch.logs.table import Array, thinned
from lmgtorch.space import Angle, Range, Space

_MOST_LEAPS = 0.05
# In times the 95th percentile of a reading's steps, and in widths of its range.
_JUMP, _SMALLEST_JUMP = 10, 0.05
_MOST_FAR_OUTSIDE = 0.05
_UNITS_ADVICE = "check its unit (such as degrees for radians) and set its scale in task.log.columns"


def find_jumps(space: Space, readings: Array) -> NDArray[np.bool_]:
    """The rows at which a reading moves far further than it otherwise does: a glitch, a reset, a counter's overflow."""
    jumps = np.zeros(len(readings), dtype=np.bool_)
    for axis, column in zip(space.axes, readings.T, strict=True):
        steps, least = np.abs(np.diff(column)), _SMALLEST_JUMP * (axis.high - axis.low)
        if not (steps > least).any():
            continue
        steps = _short_way(steps) if isinstance(axis, Angle) else steps
        if len(moves := steps[np.isfinite(steps) & (steps > 0)]):
            jumps[1:] |= steps > max(_JUMP * np.quantile(thinned(moves), 0.95), least)
    return jumps


def _short_way(turns: Array) -> Array:
    return np.abs(turns - math.tau * np.rint(turns / math.tau))


def require_radians(source: str, name: str, pieces: list[Array]) -> None:
    """An angle has no range to leave, so without a unit in its heading, a wrong one shows only in how it moves."""
    steps = np.concatenate([[0], *(np.diff(piece) for piece in pieces)])
    if (leaps := np.mean(_short_way(thinned(steps)) > math.pi / 2)) > _MOST_LEAPS:
        raise InputError(
            f"{source}: the angle in column {name!r} leaps by over a quarter turn in {leaps:.0%} of the rows; "
            f"{_UNITS_ADVICE}"
        )


def require_inside(space: Space, values: torch.Tensor) -> None:
    for name, axis, column in zip(space.names, space.axes, values.T, strict=True):
        widths_past = (column - column.clamp(axis.low, axis.high)).abs() / (axis.high - axis.low)
        # An action at its limit may be logged just past it. One that is mostly 0 is so in any unit.
        outside, far_outside = (float((widths_past > widths).double().mean()) for widths in (0.01, 5))
        if outside > 0.5 or far_outside > _MOST_FAR_OUTSIDE:
            derived = f", the rate of {axis.rate_of}," if isinstance(axis, Range) and axis.rate_of else ""
            raise InputError(
                f"{name}{derived} is outside its declared range [{axis.low:g}, {axis.high:g}] in {outside:.0%} of the "
                f"log, where it spans [{column.min():.4g}, {column.max():.4g}]; {_UNITS_ADVICE}, or widen the range"
            )
