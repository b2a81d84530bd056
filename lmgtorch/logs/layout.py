"""Which columns of a log hold what."""

from collections.abc import Mapping
from typing import NamedTuple

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.logs.units import SCALES
from lmgtorch.task import System


class Column(NamedTuple):
    """The task's value is scale·cell + offset."""

    name: str
    """A number that is no column's name counts the columns from 0."""
    scale: float | None = None
    """None leaves it to the column's unit."""
    offset: float = 0.0
    time: "Column | None" = None
    """Its own time column, if the file has several."""
    file: str | None = None
    """A pattern for the names of the files that hold it."""


class Layout:
    """Args:
    columns: For each measured state, action and measured input, its column: a name, an index, or a mapping with the
        keys column, scale, offset, time and file. A scale is a number, or one of degrees, turns, rpm, ms, us and ns.
        The default is the axis's own name.
    time: The time column: a name, an index, or `{column, scale}`. After scaling it is in seconds.
    period: Seconds from one row to the next, for a log without a time column.
    episode: A column whose value changes where a new recording starts. The default is `episode`, if there is one.
    delay: Seconds by which the actions are moved later. Negative if a row holds the action that led to it.
    decimal: "." or ",", for a text file whose numbers do not show which it uses.
    sheet: The name of a workbook's sheet, if several have the columns.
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
        sheet: str | None = None,
        open_loop: bool = False,
    ) -> None:
        self.system, self.actions = task.driven, len(task.action)
        self.axes = names = (*task.measured.names, *task.inputs.names)
        columns = {} if columns is None else columns
        if not isinstance(columns, Mapping) or not set(columns) <= set(names):
            derived = "; a rate is derived, and has no column" * bool(task.sensing.rates)
            raise InputError(f"the log's columns must map some of {', '.join(names)}, not {columns!r}{derived}")
        self.signals = [_column(name, columns.get(name, name), "time", "file") for name in names]
        """The measured states, the actions, and then the measured inputs."""
        self.time = None if time is None else _column("time", time)
        if time is None and period is None and not all(column.time for column in self.signals):
            raise InputError("name the log's time column (task.log.time), or give its period (task.log.period)")
        self.period = None if period is None else checks.positive("the log's period", period)
        self.episode, self.sheet = (None if each is None else str(each) for each in (episode, sheet))
        self.delay = checks.finite("the log's delay", delay)
        if decimal not in (None, ".", ","):
            raise InputError(f"the log's decimal must be '.' or ',', not {decimal!r}")
        self.decimal, self.open_loop = decimal, checks.flag("open_loop", open_loop)


def _column(key: str, given: object, *further: str) -> Column:
    if isinstance(given, str | int):
        return Column(str(given))
    if not isinstance(given, Mapping) or not set(given) <= {"column", "scale", "offset", *further}:
        raise InputError(f"the column of {key} must be a name, an index or {{column, scale, offset}}, not {given!r}")
    scale = given.get("scale")
    if isinstance(scale, str) and scale not in SCALES:
        raise InputError(f"the scale of {key} must be a number or one of {', '.join(SCALES)}, not {scale!r}")
    if scale is not None and not (
        scale := SCALES[scale] if isinstance(scale, str) else checks.finite(f"the scale of {key}", scale)
    ):
        raise InputError(f"the scale of {key} must not be 0")
    time = None if given.get("time") is None else _column(f"the time of {key}", given["time"])
    file = None if given.get("file") is None else str(given["file"])
    offset = checks.finite(f"the offset of {key}", given.get("offset", 0))
    return Column(str(given.get("column", key)), scale, offset, time, file)
