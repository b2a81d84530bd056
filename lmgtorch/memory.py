"""The further state axes that hold a rig's recent past: the changes of its readings, and its earlier inputs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from lmgtorch.space import Axis, Gaussian, Range, Space
from lmgtorch.task import Function, System, Task

_DEVIATIONS = 4


def as_range(axis: Axis, dt: float) -> Range:
    """A Gaussian action has no limits, so several standard deviations of its baseline take their place."""
    if isinstance(axis, Gaussian):
        return Range(-(most := _DEVIATIONS * axis.sigma / dt**0.5), most)
    return Range(axis.low, axis.high)


class Memory:
    """The whole state begins with the declared one, in which a rate stands for the last change over dt.

    Args:
        order: How many values of each reading the state holds, the present one included.
        lags: How many earlier values of each input it holds.
        spans: For each reading, the largest change in one period.
    """

    def __init__(self, task: System, order: int, lags: Sequence[int], spans: Sequence[float]) -> None:
        self.system, self.order, self.lags, self.spans = task.system, order, list(lags), list(spans)
        measured, rates, positions = task.sensing
        names, axes = list(task.state.names), list[Axis](task.state.axes)

        def added(name: str, axis: Axis) -> int:
            names.append(name)
            axes.append(as_range(axis, task.dt))
            return len(axes) - 1

        self.changes = [
            [
                rates[positions.index(reading)]
                if age == 0 and reading in positions
                else added(f"Δ{names[reading]}[-{age}]", Range(-span, span))
                for reading, span in zip(measured, spans, strict=True)
            ]
            for age in range(order - 1)
        ]
        """The axis of each reading's change, by age and then by reading."""
        self.earlier = [
            [added(f"{name}[-{age + 1}]", axis) for age in range(count)]
            for name, axis, count in zip(task.inputs.names, task.inputs.axes, lags, strict=True)
        ]
        """The axis of each earlier input, by input and then by age."""
        self.state = Space(**dict(zip(names, axes, strict=True)))
        self.whole = System(state=self.state, action=task.action, dt=task.dt, exogenous=task.exogenous)
        self.seconds = torch.ones(len(axes), dtype=torch.float64)
        """What turns each axis into a change in one period: dt for a rate, and otherwise 1."""
        self.seconds[rates] = task.dt
        self.shift = self._shift()
        """The next state is this times the state, the readings' change and the inputs, side by side."""

    def _shift(self) -> Float[Tensor, "state state+reading+input"]:
        measured, size = self.system.sensing.measured, len(self.state)
        shift = torch.zeros(size, size + len(measured) + len(self.lags), dtype=torch.float64)
        for number, reading in enumerate(measured):
            shift[reading, [reading, size + number]] = 1
            source, seconds = size + number, 1.0
            for axis in (row[number] for row in self.changes):
                shift[axis, source] = seconds / self.seconds[axis]
                source, seconds = axis, float(self.seconds[axis])
        for number, axes in enumerate(self.earlier):
            shift[axes, [size + len(measured) + number, *axes][:-1]] = 1
        return shift

    @property
    def loads(self) -> Float[Tensor, "state reading"]:
        """What a change of the readings adds to the next state."""
        return self.shift[:, len(self.state) : -len(self.lags)]

    @property
    def depth(self) -> int:
        """How many periods back it reaches."""
        return max(self.order - 1, *self.lags)

    @property
    def run_up(self) -> int:
        """The periods after which a filter has seen the readings move under inputs that it knows."""
        return max(self.lags) + self.order - 1

    def advanced(self, z: Tensor, change: Tensor, inputs: Tensor) -> Float[Tensor, "n state"]:
        return torch.cat([z, change, inputs], dim=1) @ self.shift.T.to(z)

    def at_rest(self, x: Float[Tensor, "n declared"], inputs: Float[Tensor, "*n input"]) -> Float[Tensor, "n state"]:
        """After a long time with these inputs, in which the readings changed only at the declared rates."""
        held = inputs.expand(len(x), -1).repeat_interleave(torch.tensor(self.lags, device=x.device), dim=1)
        z = torch.cat([functional.pad(x, (0, len(self.state) - sum(self.lags) - x.shape[1])), held.to(x)], dim=1)
        for axes in self.changes[1:]:
            z[:, axes] = z[:, self.changes[0]] * self.seconds[self.changes[0]].to(z)
        return z

    def along(self, readings: Tensor, inputs: Tensor, rows: Int[Tensor, " n"]) -> Float[Tensor, "n state"]:
        """The states at these rows of a series whose angles are unwrapped."""
        z = readings.new_zeros(len(rows), len(self.state))
        z[:, self.system.sensing.measured] = readings[rows]
        for age, axes in enumerate(self.changes):
            z[:, axes] = readings[rows - age] - readings[rows - age - 1]
        for column, axes in zip(inputs.T, self.earlier, strict=True):
            z[:, axes] = column[rows[:, None] - 1 - torch.arange(len(axes))]
        return self.state.wrap(z / self.seconds)

    def whole_task(self, task: Task) -> Task:
        """The task on the whole state, at its default set-point."""

        def of_whole(function: Function | None) -> Any:
            return function and (lambda z: function(z[..., : len(task.state)]))

        functions = {name: of_whole(each) for name, each in (("goal", task.goal), ("forbidden", task.forbidden))}
        cost, declared = task.with_keywords(task.cost), len(task.state)
        functions["cost"] = (lambda z, u: cost(z[..., :declared], u)) if task.has_joint_cost else of_whole(cost)
        return dataclasses.replace(task, state=self.state, setpoint=None, **functions)

    def arguments(self) -> dict[str, Any]:
        return {"order": self.order, "lags": self.lags, "spans": self.spans}
