"""Bring signals that were logged at different times, in one file or in several, onto the rows of the slowest reading.

Other readings are interpolated. An action or a measured input holds until its next value, and each row gets its mean
up to the next row.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from lmgtorch.errors import InputError
from lmgtorch.logs.clock import GAP, require_forward
from lmgtorch.logs.layout import Layout
from lmgtorch.logs.table import Array, Table

_MOSTLY_COMPLETE = 0.6
# Of the readings' period. A command that follows its reading this closely belongs to that row.
_SAME_MOMENT = 0.12


def recordings(tables: Sequence[Table], layout: Layout) -> Iterator[Table]:
    """Tables that each hold every signal. The first file of each topic goes with the first of the others, and so on."""
    topics: dict[tuple[int, ...], list[Table]] = {}
    for table in tables:
        if len(table.signals) == len(layout.signals):
            yield _merged([*_by_signal(table)], layout) if _is_sparse(table) else table
        else:
            topics.setdefault(tuple(table.signals), []).append(table)
    held = [number for numbers in topics for number in numbers]
    found = "; ".join(
        f"{', '.join(each.source for each in own)} with {', '.join(layout.axes[each] for each in numbers)}"
        for numbers, own in topics.items()
    )
    if topics and (missing := [number for number in range(len(layout.signals)) if number not in held]):
        axis, column = layout.axes[missing[0]], layout.signals[missing[0]]
        files = f" in a file named {column.file}" * bool(column.file)
        raise InputError(f"there is no column {column.name!r} for {axis}{files}; found {found}. Name yours in task.log")
    if len(held) > len(set(held)) or len({len(own) for own in topics.values()}) > 1:
        raise InputError(
            f"it is unclear which files belong to one recording: {found}. Give each recording one file for each signal"
        )
    for parts in zip(*topics.values(), strict=True):
        yield _merged([each for part in parts for each in _by_signal(part)], layout)


def _is_sparse(table: Table) -> bool:
    """Whether some signal has rows of its own. One that is missing for long stretches has merely dropped out."""
    present = [np.isfinite(values) for values in table.signals.values()]
    if not all(each.sum() > 1 for each in present) or np.logical_and.reduce(present).mean() >= _MOSTLY_COMPLETE:
        return False
    return any(2 * (each[1:] & each[:-1]).sum() < each.sum() for each in present)


def _by_signal(table: Table) -> Iterator[Table]:
    """Each without the rows that belong to the others."""
    is_sparse = len(table.signals) > 1 and _is_sparse(table)
    for number, values in table.signals.items():
        rows = np.flatnonzero((np.isfinite(values) | (not is_sparse)) & np.isfinite(table.time))
        starts = np.diff(table.starts.cumsum()[rows], prepend=0) > 0
        yield Table(
            table.source,
            {number: values[rows]},
            table.time[rows],
            starts,
            lambda row, rows=rows: table.where(rows[row]),  # type: ignore[misc]
        )


def _merged(parts: list[Table], layout: Layout) -> Table:
    measured = layout.system.measured
    for part in parts:
        if len(part.time) < 2 and (not len(part.time) or min(part.signals) < len(measured)):
            raise InputError(f"too little data: {part.source} has hardly a value of {layout.axes[min(part.signals)]}")
        require_forward(part)
    base = max((part for part in parts if min(part.signals) < len(measured)), key=_period)
    if len({int(part.starts.sum()) for part in parts}) > 1:
        raise InputError(f"{base.source}: its signals break into different numbers of episodes; give each its own file")
    signals = {}
    for part in parts:
        ((number, values),) = part.signals.items()
        episodes = zip(
            np.split(base.time, np.flatnonzero(base.starts)[1:]),
            *(np.split(each, np.flatnonzero(part.starts)[1:]) for each in (part.time, values)),
            strict=True,
        )
        if part is base:
            signals[number] = values
        elif number < len(measured):
            unwrap = _unwrapped if number in measured.angles else np.asarray
            signals[number] = np.concatenate(
                [_between(rows, time, unwrap(own), _period(part)) for rows, time, own in episodes]
            )
        else:
            signals[number] = np.concatenate([_held(rows, time, own, _period(base)) for rows, time, own in episodes])
        if np.isnan(signals[number]).all():
            raise InputError(
                f"{part.source} has {layout.axes[number]} from {part.time[0]:.12g} s to {part.time[-1]:.12g} s, "
                f"and the readings in {base.source} are from {base.time[0]:.12g} s to {base.time[-1]:.12g} s; "
                "they need one clock"
            )
    return base._replace(signals=signals)


def _unwrapped(angles: Array) -> Array:
    angles = angles.copy()
    angles[np.isfinite(angles)] = np.unwrap(angles[np.isfinite(angles)])
    return angles


def _period(table: Table) -> float:
    steps = np.diff(table.time)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def _between(rows: Array, time: Array, values: Array, period: float) -> Array:
    if len(time) < 2:
        return np.full(len(rows), np.nan)
    after = np.searchsorted(time, rows).clip(1, len(time) - 1)
    nearest = np.minimum(abs(time[after] - rows), abs(rows - time[after - 1]))
    is_bridged = (time[after] - time[after - 1] <= GAP * period) & (rows >= time[0]) & (rows <= time[-1])
    return np.where(is_bridged | (nearest <= _SAME_MOMENT * period), np.interp(rows, time, values), np.nan)


def _held(rows: Array, time: Array, values: Array, period: float) -> Array:
    rows, time = rows - rows[0], time - rows[0]
    ends = np.append(rows[1:], rows[-1] + period).clip(rows + 1e-6 * period, rows + GAP * period)
    nearest = rows[np.searchsorted((rows[1:] + rows[:-1]) / 2, time)]
    time = np.maximum.accumulate(np.where(abs(time - nearest) <= _SAME_MOMENT * period, nearest, time))
    # A topic may be written only when it changes, but one that has stopped for good says nothing more.
    last = time[-1] + GAP * np.diff(time).max(initial=0) + period if len(time) > 1 else np.inf
    knots = np.append(time, max(ends[-1], time[-1]) + period)
    integral = np.append(0, np.cumsum(np.diff(knots) * np.nan_to_num(values, posinf=0, neginf=0)))
    mean = (np.interp(ends, knots, integral) - np.interp(rows, knots, integral)) / (ends - rows)
    first, final = np.searchsorted(time, rows, side="right") - 1, np.searchsorted(time, ends) - 1
    unknown = np.append(0, np.cumsum(~np.isfinite(values)))
    return np.where(
        (first < 0) | (rows > last) | (unknown[final + 1] > unknown[first]),
        np.nan,
        np.where(first == final, values[first], mean),
    )
