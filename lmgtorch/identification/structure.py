"""For each order, find the lags at which each input acts on each reading, by the Bayesian information criterion."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lmgtorch.identification.equations import Equations, Fit, Mask, Noise
from lmgtorch.logs.table import Array

Windows = dict[tuple[int, int], range]
"""The lags, by reading and input."""

_ROUNDS, _RESCANS = 5, 4
_FIRST_POLES = (0.0, 0.8, 0.94)


class Structure(NamedTuple):
    order: int
    windows: Windows
    fit: Fit
    criterion: float


def used_weights(equations: Equations, windows: Windows) -> Mask:
    used, first = np.zeros((equations.readings, equations.columns.shape[1]), dtype=bool), equations.motion.shape[1]
    used[:, :first] = True
    for (reading, number), lags in windows.items():
        used[reading, first + number * equations.lags + np.array(lags, dtype=int)] = True
    return used


def fitted(equations: Equations, windows: Windows, noise: Noise, *, keeps_variances: bool = False) -> Structure:
    used = used_weights(equations, windows)
    fit = equations.refined(used, noise, _ROUNDS, keeps_variances=keeps_variances)
    return Structure(equations.order, windows, fit, fit.deviance + used.sum() * math.log(len(equations.rows)))


def best_structure(equations: Equations, simpler: Structure | None) -> Structure:
    """The likelihood has local optima, in which slow motion passes for drift and lags for dead time.

    So the search starts from a lower order's noise, and from sensor noise alone on a fast, a medium and a slow plant.
    """
    guesses = [Noise.of_sensor(equations.readings, equations.order, pole) for pole in _FIRST_POLES]
    first = [_rescanned(equations, noise, keeps_variances=True) for noise in guesses]
    starts = [fitted(equations, each.windows, each.fit.noise) for each in first]
    noises = [min(starts, key=_criterion).fit.noise, *([simpler.fit.noise] if simpler else [])]
    best = min(*starts, *(_rescanned(equations, noise) for noise in noises), key=_criterion)
    # A scan favours the dead time for which its noise was fitted, so shorter ones get a fit of their own.
    for pair in best.windows:
        while (lags := best.windows[pair]).start:
            earlier = range(lags.start - 1, min(lags.stop, lags.start + equations.order))
            if (other := fitted(equations, best.windows | {pair: earlier}, best.fit.noise)).criterion >= best.criterion:
                break
            best = other
    return best


def _rescanned(equations: Equations, noise: Noise, *, keeps_variances: bool = False) -> Structure:
    """Choose the lags and fit in turn, until the lags stay the same."""
    found: list[Structure] = []
    while len(found) < _RESCANS and (windows := _Scan(equations, noise).best()) not in [each.windows for each in found]:
        found.append(fitted(equations, windows, noise, keeps_variances=keeps_variances))
        noise = found[-1].fit.noise
    return min(found, key=_criterion)


def _criterion(structure: Structure) -> float:
    return structure.criterion


class _Scan:
    """Under one model of the noise, any choice of lags is judged from a single Gram matrix."""

    def __init__(self, equations: Equations, noise: Noise) -> None:
        self._equations, self._rows = equations, equations.target.size
        every = np.ones((equations.readings, equations.columns.shape[1]), dtype=bool)
        table = equations.whitened(noise, equations.design(every))
        table /= np.linalg.norm(table, axis=0).clip(min=math.ulp(1))
        self._gram = table.T @ table + 1e-13 * np.eye(table.shape[1])

    def best(self) -> Windows:
        equations = self._equations
        inputs = (equations.columns.shape[1] - equations.motion.shape[1]) // equations.lags
        windows = dict.fromkeys(itertools.product(range(equations.readings), range(inputs)), range(0))
        for _ in range(1 + (len(windows) > 1)):
            for pair in windows:
                windows[pair] = self._best_window(windows | {pair: range(0)}, pair)
        return windows

    def _best_window(self, others: Windows, pair: tuple[int, int]) -> range:
        equations, gram = self._equations, self._gram
        known = np.flatnonzero(used := used_weights(equations, others))
        free = np.append(np.flatnonzero(used_weights(equations, {pair: range(equations.lags)}) & ~used), -1)
        cross = gram[np.ix_(known, free)]
        left = gram[np.ix_(free, free)] - cross.T @ np.linalg.solve(gram[np.ix_(known, known)], cross)
        return min(self._windows(left), key=lambda each: each[1])[0]

    def _windows(self, left: Array) -> Iterator[tuple[range, float]]:
        """The best of each width. A dead time that is no whole number of periods takes one lag more than the order."""
        equations = self._equations
        for width in range(1, min(equations.order + 1, equations.lags) + 1):
            lags = np.arange(equations.lags - width + 1)[:, None] + np.arange(width)
            moments = left[lags, -1]
            weights = np.linalg.solve(left[lags[:, :, None], lags[:, None]], moments[..., None])[..., 0]
            squares = (left[-1, -1] - (weights * moments).sum(1)).clip(min=1e-12)
            first = int(squares.argmin())
            yield range(first, first + width), self._rows * math.log(squares[first]) + width * math.log(self._rows)
