"""Tune a linear-quadratic law and its Kalman filter together, by the worst case of the step test.

There are two knobs: the price of the action, and how fast the filter takes the load to change. Neither has a right
value that the task could give. A low price or a fast filter does best on the model, and fails first on the rig.
"""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_discrete_are

from lmgtorch.errors import SolveError
from lmgtorch.logs.table import Array
from lmgtorch.solvers.loop.simulation import Case, Loop, ObserverLaws
from lmgtorch.solvers.loop.steps import StepTest

GAINS = (0.75, 1.33)
_PRICES, _SPEEDS = np.array([-7.0, -5, -4, -3, -2, -1, 0, 1, 2, 3]), np.arange(-11.0, 4.1, 1.5)  # powers of ten
_WHITE_NOISES = (0.0, 4.0)  # variances, over that of the load's step in a period
_FOR_MARGINS = (30.0, 300.0)  # these recover the law's own margins, of which an unstable rig needs all
_REFINED = np.linspace(-2 / 3, 2 / 3, 5)
_STABILITY_MARGIN = 1.2  # beyond the gains of the uncertainty set
_MOST_TRIED_FOR_MARGIN = 120
_MOST_FOR_MARGIN = 1.5  # times the best score
_MOST_DESIGNS = 4
_MOST_STARTS, _PENALTY_FOR_LOSS = 40, 10
_RIDGE = 1e-8


class Knobs(NamedTuple):
    price: float
    speed: float
    white_noise: float


class Design(NamedTuple):
    gain: Array
    matrix: Array
    """The cost to go, with the price of the action."""
    correction: Array
    settling_steps: int


def usual_cases(gain_error: float) -> list[Case]:
    """The model itself comes first."""
    low, high = min(GAINS[0], 1 - gain_error), max(GAINS[1], 1 + gain_error)
    return [Case(), Case(low), Case(high), Case(delay=1)]


def tuned(test: StepTest, cases: Sequence[Case], starts: Array) -> Iterator[Design]:
    """The best design, and then ever gentler ones, which stay within the limits from further away."""
    tuner = _Tuner(test, cases, starts)
    noises = _WHITE_NOISES + _FOR_MARGINS * test.plant.is_unstable
    scores = tuner.scores([*itertools.starmap(Knobs, itertools.product(_PRICES, _SPEEDS, noises))])
    if not scores:
        raise SolveError(
            "the actions cannot hold the target: the model has a mode that grows, and no action reaches it"
        )
    for reach in (1, 0.4):
        # The best that keeps its margins often lies between the best of all and a poor one that keeps them.
        for price, speed, _ in (min(scores, key=scores.__getitem__), tuner.robust(scores)):
            near = itertools.product(price + reach * _REFINED[::2], speed + 1.5 * reach * _REFINED, noises)
            scores |= tuner.scores([each for each in itertools.starmap(Knobs, near) if each not in scores])
    for _ in range(_MOST_DESIGNS):
        if not scores:
            return
        yield tuner.design(best := tuner.robust(scores))
        scores = {each: score for each, score in scores.items() if each.price > best.price + 0.5}


class _Tuner:
    def __init__(self, test: StepTest, cases: Sequence[Case], starts: Array) -> None:
        # Only an unstable rig can be lost while the action is at its limit.
        self._starts = starts[:: len(starts) // _MOST_STARTS + 1] if test.plant.is_unstable else starts[:0]
        self._test, self._plant, self._cases = test, test.plant, cases
        self._loads, self._observed = test.plant.loads, test.plant.task.sensing.measured
        self._law, self._filter, self._unstable = (
            cache(self._regulator),
            cache(self._kalman),
            cache(self._unstable_cases),
        )

    def scores(self, knobs: Sequence[Knobs]) -> dict[Knobs, float]:
        usable = [each for each in knobs if self._law(each.price) and self._filter(*each[1:]) is not None]
        size = self._test.batch_size(len(self._cases))
        batches = (usable[first : first + size] for first in range(0, len(usable), size))
        found = [score for batch in batches for score in self._scores(self._laws(batch)).tolist()]
        return dict(zip(usable, found, strict=True))

    def _scores(self, laws: ObserverLaws) -> Array:
        scores = self._test.scores(laws, self._cases)
        if not len(starts := self._starts):
            return scores
        loop = Loop(self._plant, laws, [Case()] * len(starts))
        return np.asarray(scores * np.exp(_PENALTY_FOR_LOSS * (1 - loop.recovers(starts, self._test.phase).mean(1))))

    def robust(self, scores: dict[Knobs, float]) -> Knobs:
        """The best that stays stable well past the uncertainty set, or in as much of it as any does."""
        ranked = sorted(scores, key=scores.__getitem__)[:_MOST_TRIED_FOR_MARGIN]
        ranked = [each for each in ranked if scores[each] <= _MOST_FOR_MARGIN * scores[ranked[0]]]
        return next((each for each in ranked if not self._unstable(each)), None) or min(ranked, key=self._unstable)

    def design(self, knobs: Knobs) -> Design:
        law, correction = self._law(knobs.price), self._filter(*knobs[1:])
        assert law is not None
        assert correction is not None
        slowest = min(float(Loop(self._plant, self._laws([knobs]), [Case()]).poles().max()), 1 - 1e-9)
        return Design(*law, correction, min(math.ceil(-4 / math.log(max(slowest, 0.5))), self._test.phase))

    def _unstable_cases(self, knobs: Knobs) -> int:
        """Those of the uncertainty set count more than those past it."""
        gains, delays = zip(*self._cases, strict=True)
        wider = [
            Case(min(gains) / _STABILITY_MARGIN),
            Case(max(gains) * _STABILITY_MARGIN),
            Case(max(gains), max(delays)),
        ]
        is_unstable = ~Loop(self._plant, self._laws([knobs]), [*self._cases, *wider]).is_stable()[0]
        return int(is_unstable @ ([len(wider) + 1] * len(self._cases) + [1] * len(wider)))

    def _laws(self, knobs: Sequence[Knobs]) -> ObserverLaws:
        gains = np.array([law[0] for each in knobs if (law := self._law(each.price))])
        corrections = np.array([self._filter(*each[1:]) for each in knobs])
        return ObserverLaws(self._plant, self._loads, self._observed, gains, corrections)

    def _regulator(self, price: float) -> tuple[Array, Array] | None:
        plant = self._plant
        states, actions = plant.widths[: plant.size], plant.widths[plant.size :][: plant.actions]
        a, b = plant.a * states / states[:, None], plant.b[:, : plant.actions] * actions / states[:, None]
        weights = plant.weights * states * states[:, None]
        largest = np.linalg.norm(weights, 2)
        prices = 10**price * np.eye(plant.actions) + plant.action_weights * actions**2 / largest
        if (matrix := _riccati(a, b, weights / largest + _RIDGE * np.eye(plant.size), prices)) is None:
            return None
        gain = np.linalg.solve(prices + b.T @ matrix @ b, b.T @ matrix @ a)
        return actions[:, None] * gain / states, largest * matrix / states / states[:, None]

    def _kalman(self, speed: float, white_noise: float) -> Array | None:
        """It works in units of the noise."""
        plant, noise, steps = self._plant, self._test.noise, self._load_steps()
        size, count = self._loads.shape
        units = plant.widths[:size] * np.mean(noise / plant.widths[self._observed])
        units = np.append(np.maximum(units, np.linalg.norm(self._loads @ steps, axis=1)), np.linalg.norm(steps, axis=1))
        a = np.block([[plant.a, self._loads], [np.zeros((count, size)), np.eye(count)]]) * units / units[:, None]
        reads = np.eye(size + count)[self._observed] * units / noise[:, None]
        pushes = block_diag(math.sqrt(white_noise) * self._loads @ steps, steps) / units[:, None]
        if (covariance := _riccati(a.T, reads.T, 10**speed * pushes @ pushes.T, np.eye(len(noise)))) is None:
            return None
        gain = np.linalg.solve(np.eye(len(noise)) + reads @ covariance @ reads.T, reads @ covariance).T
        return np.asarray(units[:, None] * gain / noise)

    def _load_steps(self) -> Array:
        """A root of the covariance of the load's step, which moves the readings by about their noise.

        A load on the readings' equations is taken to push mostly as the actions do.
        """
        plant, noise = self._plant, self._test.noise[:, None]
        widths = plant.widths[plant.size :][: plant.actions]
        registers = [] if plant.process is None else plant.process.memory.earlier
        taps = [plant.b[:, : plant.actions] * widths]
        taps += [plant.a[:, axes] * width for axes, width in zip(registers, widths, strict=False)]
        pushes = np.linalg.pinv(plant.loads_on_readings) @ np.hstack(taps) / noise
        if plant.is_square:
            return np.asarray(np.diag(widths) / np.linalg.norm(pushes))
        return np.asarray(noise * np.hstack([pushes / np.linalg.norm(pushes), 0.1 * np.eye(len(noise))]))


def _riccati(a: Array, b: Array, q: Array, r: Array) -> Array | None:
    with suppress(np.linalg.LinAlgError, ValueError), warnings.catch_warnings(action="ignore"):
        return np.asarray(solve_discrete_are(a, b, (q + q.T) / 2, r))
    return None
