"""Fit a linear difference equation to a series, with a model of its noise.

    y(t+1) − y(t) = Θ·[y(t), Δy(t), …] + Σ b·u(t − k) + w(t) + d(t),        reading = y + v

Here v is the sensor's noise, w a white disturbance, and d a load that drifts as a random walk. Plain least squares
take v and d for part of the plant, and under feedback they take the controller for it too. But the difference of
the equation's error is a moving average whose covariance is known from Θ and the three variances. That matrix is
banded, so its Cholesky factor whitens the regression exactly, and gives the likelihood. Whitening, regressing and
choosing the variances are done in turn, as Steiglitz and McBride do for sensor noise alone.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky_banded, lapack

from lmgtorch.logs.table import Array

Mask = NDArray[np.bool_]

# The variances of w and of d's steps that are tried, over that of v.
_WHITE, _DRIFT = [10.0**power for power in range(-7, 4)], [10.0**power for power in range(-12, 3)]
_FINEST = 1e-6  # of a reading's usual change. A smaller error is rounding


class Noise(NamedTuple):
    polynomial: Array
    """The equation's weights on y(t+1), y(t) and so on, through which v enters it."""
    sensor: Array
    """The standard deviation of v."""
    white: float
    drift: float

    @classmethod
    def of_sensor(cls, readings: int, order: int, pole: float) -> "Noise":
        """Sensor noise alone, on a plant whose poles all lie here. At 0 it is that of plain least squares."""
        polynomial = np.poly([pole] * order)[:, None, None] * np.eye(readings)
        return cls(polynomial, np.ones(readings), _WHITE[0], _DRIFT[0])


class Fit(NamedTuple):
    weights: Array
    """Of shape (reading, column). The columns are y, then Δy by age, and then each input by lag."""
    noise: Noise
    deviance: float
    """Minus twice the log-likelihood, up to a constant."""


class Equations:
    """The differences of the equation at the given rows. Readings and inputs should be scaled to changes near 1."""

    def __init__(self, readings: Array, inputs: Array, rows: NDArray[np.int64], order: int, lags: int) -> None:
        self.order, self.lags, self.readings, self.rows = order, lags, readings.shape[1], rows
        first = np.diff(readings, axis=0, prepend=0)
        second = np.diff(first, axis=0, prepend=0)
        self.target = second[rows + 1]
        self.motion = np.hstack([first[rows], *(second[rows - age] for age in range(order - 1))])
        self.columns = np.hstack([self.motion, self.lagged(inputs)])
        ends = np.append(np.flatnonzero(np.diff(rows) != 1), len(rows) - 1)
        self._rows_left = ends[np.searchsorted(ends, np.arange(len(rows)))] - np.arange(len(rows))

    def lagged(self, signals: Array) -> Array:
        """The columns of each signal at every lag."""
        changes = np.diff(signals, axis=0, prepend=0)[self.rows[:, None] - np.arange(self.lags)]
        return np.reshape(changes.transpose(0, 2, 1), (len(self.rows), -1))

    def design(self, used: Mask) -> Array:
        """One row for each time and reading, and one column for each weight that is used."""
        outputs, columns = np.nonzero(used)
        design = np.zeros((len(self.rows), self.readings, len(columns)))
        design[:, outputs, np.arange(len(columns))] = self.columns[:, columns]
        return design.reshape(-1, len(columns))

    def whitened(self, noise: Noise, design: Array) -> Array:
        """With the target as the last column."""
        return _solved(self._factor(noise), np.column_stack([design, self.target.ravel()]))

    def refined(self, used: Mask, noise: Noise, rounds: int, *, keeps_variances: bool = False) -> Fit:
        design, best = self.design(used), None
        for _ in range(rounds):
            table, weights = self.whitened(noise, design), np.zeros(used.shape)
            weights[used] = least_squares(table[:, :-1], table[:, -1])
            noise, errors = noise._replace(polynomial=self._polynomial(weights)), self.target - self.columns @ weights.T
            for name, values in () if keeps_variances else (("drift", _DRIFT), ("white", _WHITE)):
                noise = self._likeliest(errors, noise, name, values)
            fit = Fit(weights, *self._judged(errors, noise))
            has_converged = best is not None and abs(best.deviance - fit.deviance) < 0.5
            best, noise = fit if best is None or fit.deviance < best.deviance else best, fit.noise
            if has_converged:
                break
        assert best is not None
        return best

    def _likeliest(self, errors: Array, noise: Noise, name: str, values: list[float]) -> Noise:
        """Every third value is tried, and then the neighbours of the best."""

        def deviance(value: float) -> float:
            return self._judged(errors, noise._replace(**{name: value}))[1]  # type: ignore[arg-type]

        tried = {index: deviance(values[index]) for index in range(1, len(values), 3)}
        best = min(tried, key=tried.__getitem__)
        tried |= {index: deviance(values[index]) for index in (best - 1, best + 1) if index < len(values)}
        return noise._replace(**{name: values[min(tried, key=tried.__getitem__)]})  # type: ignore[arg-type]

    def _judged(self, errors: Array, noise: Noise) -> tuple[Noise, float]:
        """The noise scaled to fit these errors, and their deviance."""
        factor = self._factor(noise)
        white = _solved(factor, errors.reshape(-1, 1)).reshape(errors.shape)
        squares = np.mean(white**2, axis=0) + (_FINEST / noise.sensor) ** 2
        deviance = len(errors) * np.log(squares).sum() + 2 * np.log(factor[0]).sum()
        return noise._replace(sensor=noise.sensor * np.sqrt(squares)), float(deviance)

    def _polynomial(self, weights: Array) -> Array:
        count = self.readings
        level, *changes = weights[:, : count * self.order].reshape(count, self.order, count).transpose(1, 0, 2)
        polynomial = np.zeros((self.order + 1, count, count))
        polynomial[0], polynomial[1] = np.eye(count), -np.eye(count) - level
        for age, change in enumerate(changes, start=1):
            polynomial[age] -= change
            polynomial[age + 1] += change
        return polynomial

    def _factor(self, noise: Noise) -> Array:
        count, variances = self.readings, np.diag(noise.sensor**2)
        taps = np.diff(noise.polynomial, axis=0, prepend=0, append=0) * noise.sensor
        blocks = np.stack([np.einsum("kij,klj->il", taps[lag:], taps[: len(taps) - lag]) for lag in range(len(taps))])
        # The small share of the diagonal keeps rounding from making the matrix indefinite.
        blocks[0] += (2 * noise.white + noise.drift) * variances + 1e-13 * np.diag(blocks[0].diagonal())
        blocks[1] -= noise.white * variances
        below = np.arange(count * len(taps))[:, None] + np.arange(count)
        band = np.pad(blocks.reshape(-1, count), ((0, count), (0, 0)))[below, np.arange(count)]
        # Errors in different stretches are independent.
        within = self._rows_left[:, None, None] >= (below // count).T
        return np.asarray(cholesky_banded((band.T * within).reshape(-1, len(band)).T, True, True, False))


def least_squares(design: Array, target: Array) -> Array:
    sizes = np.linalg.norm(design, axis=0).clip(min=math.ulp(1))
    return np.asarray(np.linalg.lstsq(design / sizes, target, rcond=1e-11)[0] / sizes)


def _solved(factor: Array, table: Array) -> Array:
    return np.asarray(lapack.dtbtrs(factor, table, uplo="L")[0])
