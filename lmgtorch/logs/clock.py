"""When each row of a log was taken, and where the log breaks."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from lmgtorch.errors import InputError
from lmgtorch.logs.layout import Layout
from lmgtorch.logs.table import Array, Table

CLOCK_NAMES = ("time", "t", "timestamp", "time_s", "time_ms", "time_us", "seconds", "millis", "micros", "ms")
_PERIOD_TOLERANCE = 0.05
# In the log's own periods: more than jitter makes, and less than one lost row does.
_GAP = 1.7
_MOST_REPEATS = 0.3


def seconds(table: Table, layout: Layout) -> Array:
    if layout.time is not None:
        return table.columns[layout.time.name] * layout.time.scale
    assert layout.period is not None
    # Counting rows past a time column that says otherwise would give a wrong model without a sign.
    for name in CLOCK_NAMES:
        if name not in table.columns or name in [column.name for column in layout.signals]:
            continue
        steps = np.diff(table.columns[name])
        if not (steps >= 0).sum() > 0.9 * len(steps) or (steps > 0).sum() < 2:
            continue
        # A clock that ticks once in many rows can confirm the period, but cannot place a row.
        is_coarse = (steps == 0).mean() > _MOST_REPEATS
        step = _usual(steps) / (np.diff(np.flatnonzero(steps > 0)).mean() if is_coarse else 1)
        units = [unit for unit in (1, 1e-3, 1e-6, 1e-9) if abs(step * unit / layout.period - 1) < _PERIOD_TOLERANCE]
        if not units:
            raise InputError(
                f"{table.path}: column {name!r} rises by {step:.4g} a row, but the stated period is "
                f"{layout.period:g} s; name it as task.log.time, with its scale, or correct task.log.period"
            )
        if not is_coarse:
            return table.columns[name] * units[0]
    return layout.period * np.arange(len(table.starts), dtype=np.float64)


def stretches(
    table: Table, time: Array, complete: NDArray[np.bool_], jumps: NDArray[np.bool_], dt: float, left_out: Counter[str]
) -> Iterator[NDArray[np.intp]]:
    """The rows of each run that has no new episode, no gap in time, no jump and no missing value within it."""
    timed, episode = np.flatnonzero(np.isfinite(time)), table.starts.cumsum()
    steps = np.where(np.diff(episode[timed]) == 0, np.diff(time[timed]), np.nan)
    if len(backwards := np.flatnonzero(steps < 0)):
        before, row = timed[backwards[0] : backwards[0] + 2]
        raise InputError(
            f"{table.where(row)}: time runs backwards, from {time[before]:.10g} s to {time[row]:.10g} s. "
            "If a new recording starts there, give it a file of its own or name a column as task.log.episode"
        )
    repeats = timed[:-1][steps == 0]
    if len(repeats) > _MOST_REPEATS * len(timed):
        raise InputError(
            f"{table.where(repeats[0] + 1)}: the time repeats here and in {len(repeats) - 1:,} more rows, so the "
            "clock is too coarse; leave the time column out, and give task.log.period"
        )
    period = _usual(steps) if (steps > 0).any() else dt
    if period > (1 + _PERIOD_TOLERANCE) * dt:
        raise InputError(
            f"{table.path} is slower than the control period: it has a row every {period:.4g} s, and dt is {dt:g} s. "
            "Log faster or raise task.dt; if its time is not in seconds, give task.log.time a scale"
        )
    complete = complete & np.isfinite(time)
    left_out["with a missing value"] += int((~complete).sum())
    left_out["where a reading jumps"] += int((complete & jumps).sum())
    complete &= ~jumps
    rows = np.setdiff1d(np.flatnonzero(complete), repeats, assume_unique=True)
    left_out["with a repeated time"] += int(complete.sum()) - len(rows)
    # A fast log may stall for half a control period, since the filter spans a whole one.
    gaps = np.diff(time[rows]) > max(_GAP * period, dt / 2)
    breaks = gaps | (np.diff((episode + (~complete).cumsum())[rows]) > 0)
    for piece in np.split(rows, np.flatnonzero(breaks) + 1):
        if len(piece) > 1:
            yield piece
        else:
            left_out["in stretches too short to use"] += len(piece)


def _usual(steps: Array) -> float:
    return float(np.median(steps[steps > 0]))
