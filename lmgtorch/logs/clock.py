"""When each row of a log was taken, and where the log breaks."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from lmgtorch.errors import InputError
from lmgtorch.logs.table import Array, Table, thinned

_PERIOD_TOLERANCE = 0.05
# In the log's own periods: more than jitter makes, and less than one lost row does.
GAP = 1.7
_MOST_REPEATS = 0.3


def counted_seconds(source: str, clocks: Mapping[str, Array], rows: int, period: float | None) -> Array:
    """For a log with a stated period. `clocks` are its columns that are named like a time."""
    assert period is not None
    # Counting rows past a time column that says otherwise would give a wrong model without a sign.
    for name, clock in clocks.items():
        steps = np.diff(clock)
        if len(steps) > 1 and (steps < 0).all():
            raise InputError(f"{source}: column {name!r} runs backwards; sort the rows, oldest first")
        if not (steps >= 0).sum() > 0.9 * len(steps) or (steps > 0).sum() < 2:
            continue
        # A clock that ticks once in many rows can confirm the period, but cannot place a row.
        is_coarse = (steps == 0).mean() > _MOST_REPEATS
        step = _usual(steps) / (np.diff(np.flatnonzero(steps > 0)).mean() if is_coarse else 1)
        units = [unit for unit in (1, 1e-3, 1e-6, 1e-9) if abs(step * unit / period - 1) < _PERIOD_TOLERANCE]
        if not units:
            raise InputError(
                f"{source}: column {name!r} rises by {step:.4g} a row, but the stated period is "
                f"{period:g} s; name it as task.log.time, with its scale, or correct task.log.period"
            )
        if not is_coarse:
            return clock * units[0]
    return period * np.arange(rows, dtype=np.float64)


def require_forward(table: Table) -> tuple[NDArray[np.intp], Array]:
    """Returns the rows that have a time, and the steps between them. A step into a new episode is NaN."""
    time, timed = table.time, np.flatnonzero(np.isfinite(table.time))
    steps = np.diff(time if len(timed) == len(time) else time[timed])
    firsts = np.searchsorted(timed, np.flatnonzero(table.starts))
    steps[firsts[(firsts > 0) & (firsts < len(timed))] - 1] = np.nan
    if len(backwards := np.flatnonzero(steps < 0)):
        before, row = timed[backwards[0] : backwards[0] + 2]
        raise InputError(
            f"{table.where(row)}: time runs backwards, by {time[before] - time[row]:.6g} s. Sort the rows, or "
            "if a new recording starts there, give it a file of its own or name a column as task.log.episode"
        )
    return timed, steps


def stretches(
    table: Table, complete: NDArray[np.bool_], jumps: NDArray[np.bool_], dt: float, left_out: Counter[str]
) -> Iterator[NDArray[np.intp] | slice]:
    """The rows of each run that has no new episode, no gap in time, no jump and no missing value within it."""
    time, (timed, steps) = table.time, require_forward(table)
    repeats = timed[:-1][steps == 0]
    if len(repeats) > _MOST_REPEATS * len(timed):
        raise InputError(
            f"{table.where(repeats[0] + 1)}: the time repeats here and in {len(repeats) - 1:,} more rows, so the "
            "clock is too coarse; leave the time column out, and give task.log.period"
        )
    period = _usual(steps) if (steps > 0).any() else dt
    if period > (1 + _PERIOD_TOLERANCE) * dt:
        raise InputError(
            f"{table.source} is slower than the control period: it has a row every {period:.4g} s, and dt is {dt:g} s. "
            "Log faster or raise task.dt; if its time is not in seconds, set the scale of task.log.time"
        )
    complete = complete & np.isfinite(time)
    left_out["with a missing value"] += int((~complete).sum())
    left_out["where a reading jumps"] += int((complete & jumps).sum())
    complete &= ~jumps
    # A fast log may stall for half a control period, since the filter spans a whole one.
    longest = max(GAP * period, dt / 2)
    if complete.all() and len(steps) and ((steps > 0) & (steps <= longest)).all():
        yield slice(None)  # which spares a long log its copies
        return
    is_kept = complete.copy()
    is_kept[repeats] = False
    rows = np.flatnonzero(is_kept)
    left_out["with a repeated time"] += int(complete.sum()) - len(rows)
    gaps = np.diff(time[rows]) > longest
    breaks = gaps | (np.diff((table.starts | ~complete).cumsum()[rows]) > 0)
    for piece in np.split(rows, np.flatnonzero(breaks) + 1):
        if len(piece) > 1:
            yield piece
        else:
            left_out["in stretches too short to use"] += len(piece)


def _usual(steps: Array) -> float:
    return float(np.median(thinned(steps[steps > 0])))
