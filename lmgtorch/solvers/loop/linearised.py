"""A task's model and cost near its target, and the rest points that follow from them."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from scipy.linalg import null_space
from torch import Tensor

from lmgtorch.cheapest import cheapest_from
from lmgtorch.control.tracking import Tracking
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.dynamics.processes import Process
from lmgtorch.errors import InputError
from lmgtorch.logs.table import Array
from lmgtorch.policies.joined import LawRegion
from lmgtorch.space import Choice
from lmgtorch.task import Function, Task

# Of the ranges. A wide step passes over a learned model's ripples and a cost's kink.
_STEP = 0.02
# A rest point is not moved along a direction in which a whole range changes the cost's axes by less than this share.
_LEAST_LEVERAGE = 1e-3
_SETPOINTS_FIRST = 100.0  # so that no other term of the cost pulls a state off its set-point
_UNSTABLE = 1.005
_BAND = 3e-4  # of the ranges
_STILL_WITHIN = 5  # standard deviations of the noise


class Linearised:
    """e′ = A·e + B·(inputs − holding) + loads·load + drift, where e is the state's offset from `centre`.

    Args:
        task: As it was declared. The model's state may have memory beyond it.
        state: The declared state at which to linearise, and `action` the action that holds it.
        noise: The standard deviation of each reading, if it is known. A model with memory knows its own.
        is_tuned: Whether it is for a tuned loop, whose law gives the valve's opening. Other policies give the command.
    """

    def __init__(
        self,
        task: Task,
        model: FrozenModel,
        state: Tensor,
        action: Tensor,
        noise: Mapping[str, float] | None,
        *,
        is_tuned: bool,
    ) -> None:
        self.task, self.actions = task, len(task.action)
        self.process = process = model.inner if isinstance(model.inner, Process) else None
        self.space, self._is_tuned = task.state if process is None else process.memory.state, is_tuned
        self.valve = process.valve if process is not None and is_tuned else None
        self.noise: Array | None = task.measured.vector("the noise", noise, others=0).numpy() if noise else None
        if process is not None:
            self.noise = process.noise.cpu().numpy()
        inputs = task.with_usual_exogenous(action[None])
        holding = inputs if self.valve is None else self.valve.opening(inputs)
        centre = state[None] if process is None else process.memory.at_rest(state[None], process.openings(inputs))
        self._state, self.centre, self.holding, self.size = state, centre[0].cpu(), holding[0].cpu(), centre.shape[1]
        low, high = (torch.cat([self.space.bounds(state)[end], task.inputs.bounds(state)[end]]) for end in (0, 1))
        self.widths, point = (high - low).cpu().numpy(), torch.cat([centre, holding], dim=1)
        """Of the state's axes, and then of the inputs."""

        def change(points: Tensor) -> Tensor:
            z, openings = points.tensor_split([self.size], dim=1)
            ahead = model(z, openings if self.valve is None else self.valve.command(openings))
            return self.space.wrap(ahead - z)

        steps = torch.eye(len(low)).to(low) * _STEP * (high - low)
        ends = [point + steps, point - steps]
        for index, axis in enumerate([*self.space.axes, *task.inputs.axes]):
            if isinstance(axis, Choice):  # a value between two choices stands for switching between them
                ends[0][index, index], ends[1][index, index] = axis.high, axis.low
            elif index not in self.space.angles:
                for end in ends:
                    end[index, index] = end[index, index].clamp(axis.low, axis.high)
        slopes = ((change(ends[0]) - change(ends[1])).T / (ends[0] - ends[1]).diagonal()).cpu().numpy()
        self.a, self.b = slopes[:, : self.size] + np.eye(self.size), slopes[:, self.size :]
        self.drift = change(point)[0].cpu().numpy() * (task.goal is None)

    @cached_property
    def is_unstable(self) -> bool:
        """An integrator, whose estimate may lie just past 1, is not."""
        return bool(np.abs(np.linalg.eigvals(self.a)).max() > _UNSTABLE)

    @property
    def is_square(self) -> bool:
        return len(self.task.measured) == self.actions

    @property
    def loads(self) -> Array:
        """What an observer of the readings estimates. With an action for each reading, they add to the actions."""
        return self.b[:, : self.actions] if self.is_square else self.loads_on_readings

    @property
    def loads_on_readings(self) -> Array:
        """One load for each reading. It pushes on the rate of a position that has one."""
        if self.process is not None:
            return self.process.memory.loads.numpy()
        measured, rates, positions = self.task.sensing
        return np.eye(self.size)[:, [rates[positions.index(each)] if each in positions else each for each in measured]]

    @cached_property
    def _cheapest(self) -> Tensor:
        return cheapest_from(self.task, self._state[None], 40)[0]

    @cached_property
    def setpoint(self) -> Tensor:
        """The default: the cost's own target if the set-points move it, and otherwise the middle of their ranges."""
        if (space := self.task.setpoint) is None:
            return self.centre[:0]
        if not self.task.moves_cost:
            return space.middle(self.centre)
        low, high, _ = space.bounds(self.centre)
        target = self._cheapest[self.task.set_axes].cpu()
        if not space.contains(target, 1e-4):
            raise InputError(
                f"the cost's target, {space.label(target)}, is the default set-point, "
                f"and must lie within {space.describe()}"
            )
        return target.clamp(low, high)

    @cached_property
    def _curvature(self) -> Array:
        """Of the cost, by the declared state, the set-points and the measured inputs."""
        task, spaces = self.task, [self.task.state, *self.task.signals.values()]
        centre = torch.cat([self._cheapest, *(each.middle(self._state) for each in spaces[1:])])
        widths = centre.new_tensor([axis.high - axis.low for space in spaces for axis in space.axes])

        def cost(points: Tensor) -> Tensor:
            x, *signals = points.split([len(each) for each in spaces], dim=1)
            if not signals:
                return task.cost_anywhere(x)
            return task.state_cost(task.state.wrap(x), **dict(zip(task.signals, signals, strict=True))).to(x)

        return _second_derivatives(cost, centre, _STEP * widths)

    @cached_property
    def weights(self) -> Array:
        """Q, with which the cost of an offset e is about eᵀQe."""
        declared, widths = len(self._state), self.widths[: len(self._state)]
        values, vectors = np.linalg.eigh(self._curvature[:declared, :declared] * widths * widths[:, None] / 2)
        weights = (vectors * np.where(values > 1e-9 * values[-1], values, 0)) @ vectors.T / widths / widths[:, None]
        return np.pad(weights, (0, self.size - declared))

    @cached_property
    def action_weights(self) -> Array:
        if not self.task.has_action_cost:
            return np.zeros((self.actions, self.actions))
        steps = self._state.new_tensor(_STEP * self.widths[self.size :][: self.actions])
        centre = self.task.action.middle(steps)
        curvature = _second_derivatives(
            lambda u: self.task.step_action_cost(self._state.expand(len(u), -1), u), centre, steps
        )
        return np.diag(curvature.diagonal().clip(min=0) / 2)

    @cached_property
    def _pull(self) -> Array:
        """How far each set-point and each measured input moves the cheapest state."""
        task, declared, widths = self.task, len(self._state), self.widths[: len(self._state), None]
        scaled = self._curvature[:declared, :declared] * widths * widths.T
        pull = -widths * np.linalg.pinv(scaled, 1e-9) @ (widths * self._curvature[:declared, declared:])
        pull[task.set_axes, range(len(task.set_axes))] = 1
        for number, name in enumerate(task.setpoint.names if task.setpoint else ()):
            if not np.abs(self.weights[:declared, :declared] @ pull[:, number]).max() > 0:
                raise InputError(f"the set-point {name} changes nothing in the cost; give that state a weight")
        return np.pad(pull, ((0, self.size - declared), (0, 0)))

    @cached_property
    def _rest_equation(self) -> Array:
        """By the state and the action, all scaled by their ranges."""
        size, widths = self.size, self.widths[: self.size + self.actions]
        return np.asarray(np.hstack([self.a - np.eye(size), self.b[:, : self.actions]]) * widths / widths[:size, None])

    @cached_property
    def rest_directions(self) -> Array:
        """The ways in which state and action can move together and stay at rest, as shares of their ranges."""
        return np.asarray(null_space(self._rest_equation, 1e-11))

    @cached_property
    def cost_factor(self) -> Array:
        """F, with which |F·e|² is the cost. At most, |F·e| is 1 for an offset of one range."""
        widths = self.widths[: self.size]
        values, vectors = np.linalg.eigh(self.weights * widths * widths[:, None])
        kept = values > 1e-12 * values[-1]
        return np.asarray((vectors[:, kept] * np.sqrt(values[kept] / values[-1])).T / widths)

    def aim(self, loads: Array, *, to_cheapest: bool) -> Array:
        """From (load, set-points, measured inputs, 1) to the offsets of the cheapest rest point.

        Args:
            to_cheapest: Whether even the default aim is the cheapest state, whatever holding it costs.
        """
        size, widths, setpoints = self.size, self.widths[: self.size + self.actions, None], len(self.setpoint)
        if self.task.goal is not None:  # it has no rest point
            return np.zeros((len(widths), 1))
        pushes = np.column_stack(
            [loads, np.zeros((size, setpoints)), self.b[:, self.actions :], self.drift * to_cheapest]
        )
        offset = self.task.state.wrap(self._cheapest - self._state).cpu().numpy() * to_cheapest
        wanted = np.column_stack([0 * loads, self._pull, np.pad(offset, (0, size - len(offset)))])
        any_rest = -widths * np.linalg.pinv(self._rest_equation, 1e-11) @ (pushes / widths[:size])
        ways = widths * self.rest_directions
        factor = np.vstack([self.cost_factor, _SETPOINTS_FIRST * np.eye(size)[self.task.set_axes] / self.widths[:size]])
        left, leverage, right = np.linalg.svd(factor @ ways[:size], full_matrices=False)
        inverse = right.T @ np.diag(np.where(leverage > _LEAST_LEVERAGE, 1 / leverage.clip(min=1e-300), 0)) @ left.T
        aim = any_rest + ways @ inverse @ factor @ (wanted - any_rest[:size])
        aim[size:] *= [[not isinstance(axis, Choice)] for axis in self.task.action.axes]
        return np.asarray(aim)

    def tracking(
        self, loads: Array, observed: list[int], correction: Array, aim: Array, steps: int, region: LawRegion | None
    ) -> Tracking:
        size, inputs, count = self.size, self.b.shape[1], len(observed)
        # At rest, the earlier inputs in the state are the present ones, and nothing that is not observed moves.
        lags = [] if self.process is None else self.process.memory.earlier
        at_rest = np.hstack([np.eye(size)[:, observed], np.zeros((size, inputs + 1))])
        for number, axes in enumerate(lags):
            at_rest[axes, count + number] = ~np.isin(axes, observed)
        change = (self.a - np.eye(size)) @ at_rest + np.column_stack([np.zeros((size, count)), self.b, self.drift])
        on_readings, widths = np.linalg.pinv(self.loads_on_readings) @ change, self.widths[size:][: self.actions, None]
        is_action = np.isin(np.arange(change.shape[1]), count + np.arange(self.actions))
        holding = -widths * np.linalg.pinv(on_readings[:, is_action] * widths.T, 1e-6) @ on_readings[:, ~is_action]
        # With a load on an action, the state's earlier actions include it.
        unseen = np.eye(size)[:, np.setdiff1d(np.arange(size), observed)] * self.widths[:size, None]
        unknowns = np.hstack([(self.a - np.eye(size)) @ unseen, loads]) / self.widths[:size, None]
        scales = np.linalg.norm(unknowns, axis=0).clip(min=1e-300)
        solved = -(np.linalg.pinv(unknowns / scales, 1e-12) / scales[:, None]) @ (change / self.widths[:size, None])
        settled = np.vstack([at_rest + unseen @ solved[: unseen.shape[1]], solved[unseen.shape[1] :]])
        costed = np.abs(self.cost_factor).max(0, initial=0) * self.widths[:size] > 1e-6
        costed[self.task.sensing.rates] &= not costed[self.task.sensing.measured].any()
        costed[self.task.set_axes] = True
        band, noise = np.where(costed, _BAND * self.widths[:size], np.inf), np.zeros(size)
        noise[self.task.sensing.measured] = 0 if self.noise is None else self.noise
        return Tracking(
            system=self.task.system,
            space=self.space,
            centre=self.centre,
            holding=self.holding,
            setpoint=self.setpoint,
            prediction=torch.from_numpy(np.column_stack([self.a, loads, self.b, self.drift])),
            observed=observed,
            correction=torch.from_numpy(correction),
            aim=torch.from_numpy(aim),
            resting=torch.from_numpy(holding),
            settled=torch.from_numpy(settled),
            band=torch.from_numpy(band[observed]),
            stillness=torch.from_numpy(np.maximum(band, _STILL_WITHIN * noise)[observed]),
            settling_steps=steps,
            region=region,
            valve=self.valve,
            is_tuned=self._is_tuned,
        )


def _second_derivatives(function: Function, centre: Tensor, steps: Tensor) -> Array:
    signed = torch.stack([steps.diag(), -steps.diag()]) / 2
    offsets = signed[:, None, :, None] + signed[None, :, None, :]
    values = function(centre + offsets.reshape(-1, len(centre))).view(offsets.shape[:-1])
    differences = (values[0, 0] - values[0, 1]) - (values[1, 0] - values[1, 1])
    return (differences / steps / steps[:, None]).nan_to_num().cpu().numpy()
