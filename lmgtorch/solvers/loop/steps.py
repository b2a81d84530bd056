"""The test by which a loop is tuned: a step of the set-point, a load, a step back, and the load's end."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from lmgtorch.logs.table import Array
from lmgtorch.solvers.loop.linearised import Linearised
from lmgtorch.solvers.loop.simulation import Case, Laws, Loop

_STEP, _WIDE_STEP, _LOAD = 0.12, 0.4, 0.08  # of the ranges
_MOST_ROOM = 0.6  # of what is left of an action's range
_SHORTEST_PHASE, _LONGEST_PHASE, _PHASE_OVER_RISE = 150, 1500, 10
# The mean move of an action in one period, as a share of its range. Beyond it, noise wears the actuator out.
# An unstable rig may take more, since a slow filter would drop it.
_MOST_MOVEMENT, _MOST_MOVEMENT_IF_UNSTABLE = 0.012, 0.05
_PENALTY_FOR_LOSS = 30.0
_MOST_NUMBERS = 10**7


class Responses(NamedTuple):
    """Of shape (time, controller, case, action stepped, ...)."""

    errors: Array
    """The declared state's offset from its aim."""
    actions: Array


class StepTest:
    """Each action is tested by itself. Its set-point step is a move of the rest point that it can make.

    Args:
        noise: The standard deviation of each reading.
    """

    def __init__(self, plant: Linearised, noise: Array) -> None:
        self.plant, self.noise, size, actions = plant, noise, plant.size, plant.actions
        ways = plant.rest_directions
        # Where it can be done, each step moves one reading and leaves the others alone.
        on_readings = ways[plant.task.sensing.measured]
        leading = np.argsort(-np.linalg.norm(on_readings, axis=1), kind="stable")[:actions]
        ways = ways @ np.linalg.pinv(on_readings[np.sort(leading)], 1e-3)
        ways = ways[:, np.arange(actions) % ways.shape[1]]
        shown = np.abs(np.vstack([ways[: len(plant.task.state)], ways[size:]])).max(0).clip(min=1e-12)
        self.steps = (_STEP * ways / shown).T * plant.widths[: size + actions]
        low, high, _ = (each.numpy() for each in plant.task.action.bounds(plant.holding))
        holding = plant.holding[:actions].numpy()
        toward_middle = np.where(holding > (low + high) / 2, -1, 1)
        self.steps *= np.where(((self.steps[:, size:] / (high - low)) @ toward_middle)[:, None] < 0, -1, 1)
        if min(plant.task.largest_moves) < math.inf:
            self.steps *= self._longest_multiples(np.maximum(high - holding, holding - low))[:, None]
        self.loads = np.diag(-_LOAD * (high - low) * toward_middle)
        self.phase = int(np.clip(_PHASE_OVER_RISE * self._rise_steps(), _SHORTEST_PHASE, _LONGEST_PHASE))

    @property
    def stepped_axes(self) -> list[int]:
        """For each action's test, the declared state that its step moves most."""
        declared = len(self.plant.task.state)
        return [int(each.argmax()) for each in np.abs(self.steps[:, :declared] / self.plant.widths[:declared])]

    def run(self, laws: Laws, cases: Sequence[Case], *, noisy: bool = True) -> Responses:
        count, declared = self.plant.actions, len(self.plant.task.state)
        aims, loads = (
            np.repeat(np.array(pattern)[:, None, None] * np.tile(each, (len(cases), 1)), self.phase, axis=0)
            for pattern, each in (([1, 1, 0, 0], self.steps), ([0, 1, 1, 0], self.loads))
        )
        noise = noisy * self.noise * np.random.default_rng(0).standard_normal((len(aims), 1, len(self.noise)))
        states, actions = Loop(self.plant, laws, [case for case in cases for _ in range(count)]).run(aims, loads, noise)
        states -= aims[:, None, :, :declared]
        return Responses(*(each.reshape(len(aims), laws.count, len(cases), count, -1) for each in (states, actions)))

    def errors_and_movement(self, responses: Responses) -> tuple[Array, Array]:
        """The summed absolute error of each controller in each case, and its movement in the first case."""
        plant, (errors, actions) = self.plant, responses
        factor = plant.cost_factor[:, : errors.shape[-1]].T.astype("f4")
        with np.errstate(over="ignore", invalid="ignore"):
            sizes = np.linalg.norm(errors.reshape(-1, len(factor)) @ factor, axis=1).reshape(errors.shape[:-1])
            summed = np.nan_to_num(sizes.sum((0, 3), dtype="f8"), nan=np.inf, posinf=np.inf)
        moves = np.abs(np.diff(actions[:, :, 0], axis=0)).mean((0, 2)) / plant.widths[plant.size :][: plant.actions]
        if plant.valve is not None:  # where the curve is flat, the command moves further than the opening
            nudge = plant.holding.new_tensor(1e-3 * plant.widths[plant.size :])
            stretch = plant.valve.command(plant.holding + torch.stack([-nudge, nudge])).diff(dim=0)[0] / (2 * nudge)
            moves = moves * stretch[: plant.actions].numpy()
        return summed, np.nan_to_num(moves.max(-1), nan=np.inf)

    def scores(self, laws: Laws, cases: Sequence[Case]) -> Array:
        """Lower is better. The worst case counts most, and too much movement is a steep penalty.

        A very unstable rig may be lost in some case whatever the controller is, so each such case is a factor instead.
        """
        errors, movement = self.errors_and_movement(self.run(laws, cases))
        is_lost = errors > 4 * self.phase * self.plant.actions  # a whole range, on average
        scores = (2 * np.where(is_lost, 0, errors).max(1) + errors[:, 0]) * _PENALTY_FOR_LOSS ** is_lost.sum(1)
        most = _MOST_MOVEMENT_IF_UNSTABLE if self.plant.is_unstable else _MOST_MOVEMENT
        return np.asarray(scores * (movement / most).clip(1, 1e3) ** 3)

    def batch_size(self, cases: int) -> int:
        """How many controllers to run at once."""
        return max(_MOST_NUMBERS // (4 * self.phase * cases * self.plant.actions * len(self.plant.task.state)), 1)

    def _longest_multiples(self, room: Array) -> Array:
        """Under a slew limit, a loop that takes small steps well may overshoot a large one by far."""
        task, size = self.plant.task, self.plant.size
        spans = _WIDE_STEP * self.plant.widths[: len(task.state)]
        if task.setpoint is not None and task.set_axes:
            spans[task.set_axes] = [axis.high - axis.low for axis in task.setpoint.axes]
        shares = np.hstack([self.steps[:, : len(spans)] / spans, self.steps[:, size:] / (_MOST_ROOM * room)])
        return np.asarray(np.maximum(1 / np.abs(shares).max(1).clip(min=1e-12), 1))

    def _rise_steps(self) -> int:
        """Until a third of an action's range has moved the readings by as much as a step does."""
        plant, count = self.plant, self.plant.actions
        pushes, z = plant.b[:, :count] * plant.widths[plant.size :][:count] / 3, np.zeros((plant.size, count))
        wanted = np.linalg.norm(plant.cost_factor @ self.steps[:, : plant.size].T, axis=0).min()
        for step in range(1, _LONGEST_PHASE // _PHASE_OVER_RISE):
            if np.linalg.norm(plant.cost_factor @ (z := plant.a @ z + pushes), axis=0).max() >= wanted:
                return step
        return _LONGEST_PHASE
