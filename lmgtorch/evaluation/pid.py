"""The best PID for a loop's step test, as a peer for its controller."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from lmgtorch.logs.table import Array
from lmgtorch.solvers.loop.simulation import Case
from lmgtorch.solvers.loop.steps import StepTest

# The gain is a multiple of the inverse of the step response. The integral and derivative times are in periods.
_COARSE = [*itertools.product(np.geomspace(0.02, 20, 9), np.geomspace(0.5, 1000, 9), (0, 1, 3, 10))]
_FINER = np.array([*itertools.product((-1, -0.5, 0, 0.5, 1), (-1, -0.5, 0, 0.5, 1), (-1, 0, 1))])
_FILTER = 5  # the derivative time over its filter's time constant


class PIDs:
    """One loop for each action. The derivative is of the reading, and the integral stops at the limits.

    Args:
        settings: For each controller, the factor on `scales`, the integral time and the derivative time.
    """

    def __init__(self, observed: list[int], paired: list[int], scales: Array, settings: Array) -> None:
        self.count, self.memory_size, self.observed = len(settings), 2 * len(paired), observed
        self.paired, self.scales, self.settings = paired, scales, settings
        factors, self._integral_time, self._derivative_time = settings.T[:, :, None, None]
        self._gains = factors * scales

    def command(self, memory: Array, readings: Array, aim: Array) -> tuple[Array, Array]:
        (integral, smooth), y = np.split(memory, 2, axis=-1), readings[..., self.paired]
        rate = (y - smooth) / (1 + self._derivative_time / _FILTER)
        error = aim[..., self.observed][..., self.paired] - y
        self._growth = self._gains * error / self._integral_time
        return self._gains * (error - self._derivative_time * rate) + integral, np.concatenate(
            [integral, smooth + rate], -1
        )

    def record(self, memory: Array, wanted: Array, applied: Array) -> Array:
        memory[..., : len(self.paired)] += self._growth * ((wanted - applied) * self._growth <= 0)
        return memory

    def having(self, settings: Array) -> "PIDs":
        return PIDs(self.observed, self.paired, self.scales, settings)


def best_pid(test: StepTest, cases: Sequence[Case]) -> PIDs | None:
    """None unless each reading that the cost weighs has an action of its own."""
    plant = test.plant
    observed, actions = plant.task.sensing.measured, plant.actions
    costed = [number for number, axis in enumerate(observed) if plant.weights[axis, axis] > 0]
    if len(costed) != actions:
        return None
    z = np.zeros((plant.size, actions))
    for _ in range(test.phase // 5):
        z = plant.a @ z + plant.b[:, :actions]
    response = z[observed][costed].T
    _, columns = linear_sum_assignment(np.log(np.abs(response).clip(min=1e-300)), maximize=True)
    pids = PIDs(
        observed, [costed[each] for each in columns], 1 / response[np.arange(actions), columns], np.ones((1, 3))
    )

    def best(settings: Array) -> Array:
        batches = np.array_split(settings, len(settings) // test.batch_size(len(cases)) + 1)
        return np.asarray(
            settings[np.concatenate([test.scores(pids.having(each), cases) for each in batches]).argmin()]
        )

    settings = best(np.array(_COARSE))
    for ratio in (2, 1.3):
        settings = best(settings * ratio**_FINER)
    return pids.having(settings[None])
