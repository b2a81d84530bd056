"""What a control problem is."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.hardware import PerDevice
from lmgtorch.regions import Region
from lmgtorch.space import Angle, Axis, Choice, Gaussian, Range, Space

Horizon = Literal["average cost", "first exit", "discounted"]
Function = Callable[[Tensor], Tensor]


class Sensing(NamedTuple):
    """Positions in the state: the axes that sensors read, the rates, and what each of those is the rate of."""

    measured: list[int]
    rates: list[int]
    positions: list[int]


@dataclass(frozen=True, kw_only=True)
class System:
    """The part of a task that is plain data. Models and controllers need no more, so it is what their files hold."""

    state: Space
    action: Space
    dt: float

    def __post_init__(self) -> None:
        if not (isinstance(self.state, Space) and isinstance(self.action, Space)):
            raise InputError("state and action must each be a Space, such as Space(theta=Angle())")
        if not all(isinstance(axis, Angle | Range) for axis in self.state.axes):
            raise InputError("a state axis must be an angle or a range; Gaussian and Choice are for actions")
        if not all(isinstance(axis, Range | Choice if self.bounded else Gaussian) for axis in self.action.axes):
            raise InputError("the action axes must be ranges and choices, or all be Gaussian")
        object.__setattr__(self, "dt", checks.positive("dt", self.dt))
        if any(map(_rate_of, self.action.axes)):
            raise InputError("only a state can be the rate of another; an action takes no rate_of")
        free = [name for name, axis in zip(self.state.names, self.state.axes, strict=True) if not _rate_of(axis)]
        for position in filter(None, map(_rate_of, self.state.axes)):
            if position not in free:
                raise InputError(
                    f"rate_of must name a measured state that has no other rate ({', '.join(free)}), not {position!r}"
                )
            free.remove(position)

    @cached_property
    def sensing(self) -> Sensing:
        names = self.state.names
        rates = {index: names.index(of) for index, axis in enumerate(self.state.axes) if (of := _rate_of(axis))}
        return Sensing([index for index in range(len(names)) if index not in rates], [*rates], [*rates.values()])

    @cached_property
    def measured(self) -> Space:
        """The state without its rates."""
        return self.state.part(self.sensing.measured)

    @property
    def bounded(self) -> bool:
        """Whether the actions have limits."""
        return not self.action.sigmas

    @property
    def system(self) -> "System":
        """This without a task's functions, which can be neither stored nor pickled."""
        return System(state=self.state, action=self.action, dt=self.dt)

    def nearest_action(self, u: Float[Tensor, "n action"]) -> Float[Tensor, "n action"]:
        """Within the limits, and one of the values of each choice."""
        nearest = self.action.confine(u)
        for index, axis in enumerate(self.action.axes):
            if isinstance(axis, Choice):
                values = u.new_tensor(axis.values)
                nearest[:, index] = values[(u[:, index, None] - values).abs().argmin(-1)]
        return nearest

    def random_actions(self, count: int, generator: torch.Generator) -> Float[Tensor, "count action"]:
        """Independent draws: uniform over a range or a choice, and N(0, σ²/dt) for a Gaussian."""
        if not self.bounded:
            noise = torch.randn(count, len(self.action), generator=generator, dtype=torch.float64)
            return noise * noise.new_tensor(self.action.sigmas) / math.sqrt(self.dt)
        draws = torch.rand(len(self.action), count, generator=generator, dtype=torch.float64)
        columns = [
            draw.new_tensor(axis.values)[(draw * len(axis.values)).long()]
            if isinstance(axis, Choice)
            else axis.low + (axis.high - axis.low) * draw
            for axis, draw in zip(self.action.axes, draws, strict=True)
        ]
        return torch.stack(columns, dim=-1)


@dataclass(frozen=True, kw_only=True)
class Task(System):
    """Spaces, a time step and a cost. Each function maps a tensor of shape (..., dim) to shape (...).

    Args:
        cost: q(x), the cost of one step.
        action_cost: r(u), the cost of one step's action.
        goal: True where an episode ends. It makes the horizon first exit.
        forbidden: True where the state must not go.
        penalty: The cost of a step there, in multiples of the largest ordinary one.
        discount: γ in (0, 1). It makes the horizon discounted. With no goal either, the average cost is minimised.
        temperature: λ. The default is 1% of the largest one-step cost, or 1 for Gaussian actions.
    """

    cost: Function
    action_cost: Function | None = None
    goal: Function | None = None
    forbidden: Function | None = None
    penalty: float = 100.0
    discount: float | None = None
    temperature: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("cost", "action_cost", "goal", "forbidden"):
            function = getattr(self, name)
            if not callable(function) and (function is not None or name == "cost"):
                raise InputError(f"{name} must be a function, not {function!r}")
        if not self.bounded and self.action_cost is not None:
            raise InputError("Gaussian actions take no action_cost: their price is temperature/sigma²")
        if not self.bounded and self.forbidden is not None:
            raise InputError("forbidden states need actions with limits; with Gaussian ones, add a smooth cost instead")
        object.__setattr__(self, "penalty", checks.positive("penalty", self.penalty))
        if self.temperature is not None:
            object.__setattr__(self, "temperature", checks.positive("temperature", self.temperature))
        if self.discount is not None:
            object.__setattr__(self, "discount", checks.finite("discount", self.discount))
            if not 0 < self.discount < 1:
                raise InputError(f"discount must lie in (0, 1), not {self.discount:g}; leave it out for no discount")

    @property
    def horizon(self) -> Horizon:
        if self.discount is not None:
            return "discounted"
        return "average cost" if self.goal is None else "first exit"

    def step_cost(self, x: Float[Tensor, "n state"]) -> Float[Tensor, " n"]:
        return apply_to_rows("the cost", self.cost, self.state.wrap(x))

    def cost_anywhere(self, x: Float[Tensor, "n state"]) -> Float[Tensor, " n"]:
        """A cost need only be finite within the ranges. Where it is not, it is what it is at their edge."""
        try:
            return self.step_cost(x)
        except InputError:
            at_edge = self.step_cost(self.state.confine(x))
            cost = checks.call_in_own_precision("the cost", self.cost, self.state.wrap(x))[0].to(x)
            return torch.where(cost.isfinite(), cost, at_edge)

    def step_action_cost(self, u: Float[Tensor, "n action"]) -> Float[Tensor, " n"]:
        return apply_to_rows("the action cost", self.action_cost, u)

    def in_goal(self, x: Float[Tensor, "n state"]) -> Bool[Tensor, " n"]:
        return apply_to_rows("the goal", self.goal, self.state.wrap(x)) != 0

    def is_forbidden(self, x: Float[Tensor, "n state"]) -> Bool[Tensor, " n"]:
        return apply_to_rows("forbidden", self.forbidden, self.state.wrap(x)) != 0

    def goal_region(self, like: Tensor) -> Region:
        """Surveyed on the device of `like`, where the task's functions may keep their own tensors."""
        return self._regions(like)[0]

    def forbidden_region(self, like: Tensor) -> Region:
        return self._regions(like)[1]

    @cached_property
    def _regions(self) -> PerDevice[tuple[Region, Region]]:
        return PerDevice(self._make_regions)

    def _make_regions(self, like: Tensor) -> tuple[Region, Region]:
        return Region(self.state, self.in_goal, like.device), Region(self.state, self.is_forbidden, like.device)

    def arrives(self, start: Tensor, end: Float[Tensor, "*batch state"]) -> Bool[Tensor, "*batch"]:
        """Whether each step reaches the goal. A step that is longer than the goal is thick may also pass through it.

        With Gaussian actions only its end counts, because a noisy step does not follow a straight line.
        """
        if self.goal is None or not self.bounded:
            return self.in_goal(end.reshape(-1, end.shape[-1])).reshape(end.shape[:-1])
        return (goal := self.goal_region(end)).is_met(start, end, goal.thickness)

    def trespasses(self, start: Tensor, end: Float[Tensor, "*batch state"]) -> Bool[Tensor, "*batch"]:
        """Whether each step touches a forbidden state anywhere along its way."""
        if self.forbidden is None:
            return end.new_zeros(end.shape[:-1], dtype=torch.bool)
        return (forbidden := self.forbidden_region(end)).is_met(start, end, forbidden.finest_detail)


def _rate_of(axis: Axis) -> str | None:
    return axis.rate_of if isinstance(axis, Range) else None


def apply_to_rows(name: str, function: Function | None, rows: Tensor) -> Tensor:
    """One checked number a row; zeros if there is no function."""
    if function is None or not len(rows):
        return rows.new_zeros(len(rows))
    return checks.call_checked(name, function, (len(rows),), rows)
