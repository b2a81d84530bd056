"""Which columns of a log hold what."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.task import System

_SCALES = {"degrees": math.pi / 180, "turns": math.tau, "rpm": math.tau / 60, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


class Column(NamedTuple):
    """The task's value is scale·cell + offset."""

    name: str
    scale: float = 1.0
    offset: float = 0.0


class Layout:
    """Args:
    columns: For each measured state, action and measured input, its column: a name, or `{column, scale, offset}`.
        A scale is a number, or one of degrees, turns, rpm, ms, us and ns. The default is the axis's own name.
    time: The time column, in the same form. After scaling it is in seconds.
    period: Seconds from one row to the next, for a log without a time column.
    episode: A column whose value changes where a new recording starts. The default is `episode`, if there is one.
    delay: Seconds by which the actions are moved later. Negative if a row holds the action that led to it.
    decimal: "." or ",", for a text file whose numbers do not show which it uses.
    open_loop: True if the actions did not depend on the readings.
    """

    def __init__(
        self,
        task: System,
        columns: Mapping[str, object] | None = None,
        time: object = None,
        period: float | None = None,
        episode: str | None = None,
        delay: float = 0.0,
        decimal: str | None = None,
        open_loop: bool = False,
    ) -> None:
        self.system, self.actions, names = task.driven, len(task.action), (*task.measured.names, *task.inputs.names)
        columns = {} if columns is None else columns
        if not isinstance(columns, Mapping) or not set(columns) <= set(names):
            derived = "; a rate is derived, and has no column" * bool(task.sensing.rates)
            raise InputError(f"the log's columns must map some of {', '.join(names)}, not {columns!r}{derived}")
        self.signals = [_column(name, columns.get(name, name)) for name in names]
        """The measured states, the actions, and then the measured inputs."""
        if time is None and period is None:
            raise InputError("name the log's time column (task.log.time), or give its period (task.log.period)")
        self.time = None if time is None else _column("time", time)
        self.period = None if period is None else checks.positive("the log's period", period)
        self.episode = None if episode is None else str(episode)
        self.delay = checks.finite("the log's delay", delay)
        if decimal not in (None, ".", ","):
            raise InputError(f"the log's decimal must be '.' or ',', not {decimal!r}")
        self.decimal, self.open_loop = decimal, checks.flag("open_loop", open_loop)


def _column(key: str, given: object) -> Column:
    if isinstance(given, str | int):
        return Column(str(given))
    if not isinstance(given, Mapping) or not set(given) <= {"column", "scale", "offset"}:
        raise InputError(f"the column of {key} must be a name or {{column, scale, offset}}, not {given!r}")
    scale = given.get("scale", 1.0)
    if isinstance(scale, str) and scale not in _SCALES:
        raise InputError(f"the scale of {key} must be a number or one of {', '.join(_SCALES)}, not {scale!r}")
    scale = _SCALES[scale] if isinstance(scale, str) else checks.finite(f"the scale of {key}", scale)
    if not scale:
        raise InputError(f"the scale of {key} must not be 0")
    return Column(str(given.get("column", key)), scale, checks.finite(f"the offset of {key}", given.get("offset", 0)))
