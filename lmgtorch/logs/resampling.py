"""Bring an unbroken stretch of a log to the control period.

States and actions pass through the same moving average, one period wide. The averaged signals of a linear system
obey the same equations as the raw ones, so the filter takes out noise and what would alias, and adds no lag.
"""

from typing import NamedTuple

import numpy as np

from lmgtorch.logs.table import Array

# In periods. Rows this close to the grid are taken as they are.
_ON_GRID = 0.03


class Samples(NamedTuple):
    """One row a period. The action is held from its row to the next."""

    readings: Array
    """The nearest row's, carried to that instant. No later row bears on them."""
    smoothed: Array
    """The same with the filter, which looks half a period ahead."""
    actions: Array


def resample(time: Array, readings: Array, actions: Array, dt: float, delay: float) -> Samples:
    """`time` rises, and angles are unwrapped."""
    time, shift = time - time[0], round(delay / dt)
    if abs(delay / dt - shift) < _ON_GRID and np.abs(time / dt - np.arange(len(time))).max() < _ON_GRID:
        count = max(len(time) - abs(shift), 0)
        kept = readings[max(shift, 0) :][:count]
        return Samples(kept, kept, actions[max(-shift, 0) :][:count])
    # An action's window reaches from half a period before its row to half a period after the next.
    first, last = dt / 2 + max(delay, 0), time[-1] - 1.5 * dt + min(delay, 0)
    grid = dt * np.arange(np.ceil(first / dt), np.floor(last / dt + 1e-9) + 1)
    edges = np.append(grid - dt / 2, grid[-1:] + dt * np.array([0.5, 1.5]) if len(grid) else [])
    # Integrals are taken from the mean, which keeps them small, and their differences exact.
    centre, usual = readings.mean(0), actions.mean(0)
    pushed = np.cumsum(np.diff(time, prepend=0)[:, None] * np.roll(actions - usual, 1, axis=0), axis=0)
    return Samples(
        _sampled(time, readings, grid, dt),
        centre + np.diff(_integral(time, readings - centre, edges[:-1]), axis=0) / dt,
        usual + np.diff(_integral(time, pushed, edges - delay), n=2, axis=0) / dt**2,
    )


def _sampled(time: Array, readings: Array, grid: Array, dt: float) -> Array:
    nearest = np.searchsorted((time[1:] + time[:-1]) / 2, grid)
    earlier = (np.searchsorted(time, time[nearest] - dt / 4) - 1).clip(min=0)
    onward = (grid - time[nearest]) / (time[nearest] - time[earlier]).clip(min=dt / 4)
    return np.asarray(readings[nearest] + onward[:, None] * (readings[nearest] - readings[earlier]))


def _integral(time: Array, values: Array, ends: Array) -> Array:
    """Of the straight lines through the values, from the first time to each end."""
    spans = np.diff(time)[:, None]
    whole = np.cumsum(spans * (values[1:] + values[:-1]) / 2, axis=0)
    piece = (np.searchsorted(time, ends) - 1).clip(0, len(spans) - 1)
    left = (time[piece + 1] - ends)[:, None]
    slope = (values[piece + 1] - values[piece]) / spans[piece]
    return np.asarray(whole[piece] - left * (values[piece + 1] - slope * left / 2))
