"""What a control problem is."""

import dataclasses
import inspect
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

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
    setpoint: Space | None = None
    """The targets that are given at run time."""
    exogenous: Space | None = None
    """The measured inputs that the controller does not set."""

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
        self._check_signals()

    def _check_signals(self) -> None:
        if any(isinstance(axis, Range) and axis.slew for axis in self.state.axes):
            raise InputError("only an action takes a slew limit")
        for name, space in self.signals.items():
            plain = isinstance(space, Space) and all(
                isinstance(axis, Range) and axis == Range(axis.low, axis.high) for axis in space.axes
            )
            if not plain:
                raise InputError(f"{name} must be a Space of plain ranges, such as Space(y=Range(30, 70))")
            if not self.bounded:
                raise InputError(f"{name} needs actions with limits")
        if self.exogenous and (shared := set(self.exogenous.names) & {*self.state.names, *self.action.names}):
            raise InputError(f"{min(shared)} cannot be both exogenous and a state or an action")

    @property
    def signals(self) -> dict[str, Space]:
        """Those of the set-points and the measured inputs that the task has, by their keywords."""
        both = {"setpoint": self.setpoint, "exogenous": self.exogenous}
        return {name: space for name, space in both.items() if space is not None}

    @cached_property
    def inputs(self) -> Space:
        """The action, and then the measured inputs."""
        pairs = (zip(each.names, each.axes, strict=True) for each in (self.action, self.exogenous) if each is not None)
        return Space(**dict(itertools.chain(*pairs)))

    @cached_property
    def driven(self) -> "System":
        """The system as data and learned models see it, with every input as an action."""
        return System(state=self.state, action=self.inputs, dt=self.dt)

    def with_usual_exogenous(self, u: Float[Tensor, "n action"]) -> Float[Tensor, "n input"]:
        """Actions with each measured input in the middle of its range. Rows that hold those stay as they are."""
        if u.shape[-1] == len(self.inputs):
            return u
        return torch.cat([u, self.inputs.middle(u)[len(self.action) :].expand(u.shape[0], -1)], dim=1)

    @cached_property
    def largest_moves(self) -> list[float]:
        """By how much each action may change in one period."""
        return [self.dt * ((axis.slew if isinstance(axis, Range) else None) or math.inf) for axis in self.action.axes]

    @property
    def needs_feedback(self) -> bool:
        """Whether the action depends on more than the state, whatever the model is."""
        return bool(self.signals) or min(self.largest_moves) < math.inf

    def with_keywords(self, function: Callable[..., Tensor], like: object = None) -> Callable[..., Tensor]:
        """A cost or a model that is given the signals that its signature, or that of `like`, names.

        The result takes `setpoint` and `exogenous` of shape (n, dim). Each defaults to the middle of its ranges.
        """
        wanted = self.keywords_of(like or function)

        def called(x: Tensor, *others: Tensor, **given: Tensor) -> Tensor:
            values: dict[str, Tensor] = {}
            for name, space in self.signals.items():
                values[name] = given.get(name, space.middle(x)).to(x).expand(*x.shape[:-1], -1)
                values = dict(zip(space.names, values[name].unbind(-1), strict=True)) | values
            return function(x, *others, **{name: values[name] for name in wanted})

        return called if self.signals else function

    def keywords_of(self, function: object) -> list[str]:
        """`setpoint` and `exogenous`, or the names of their axes, as far as a function takes them after the state."""
        if not self.signals:
            return []
        parameters = _parameters(function)[1:]
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            return list(self.signals)
        return [each.name for each in parameters if each.name in self._keywords]

    def takes_action(self, cost: object) -> bool:
        """Whether a cost needs a second argument that is no set-point or measured input."""
        return any(
            each.default is each.empty
            and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
            and each.name not in self._keywords
            for each in _parameters(cost)[1:2]
        )

    @property
    def _keywords(self) -> set[str]:
        return {*self.signals, *(name for space in self.signals.values() for name in space.names)}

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
        return System(**{field.name: getattr(self, field.name) for field in dataclasses.fields(System)})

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
        cost: The cost of one step: q(x), or a function of x and u together. It may take `setpoint` and `exogenous` as
            keywords. If it does not take `setpoint`, each set-point is the target of the state of its name, and moves
            the cost along that axis.
        action_cost: r(u), the cost of one step's action.
        goal: True where an episode ends. It makes the horizon first exit.
        forbidden: True where the state must not go.
        penalty: The cost of a step there, in multiples of the largest ordinary one.
        discount: γ in (0, 1). It makes the horizon discounted. With no goal either, the average cost is minimised.
        temperature: λ. The default is 1% of the largest one-step cost, or 1 for Gaussian actions.
        episode_steps: For a task that asks only for a low cost over an episode of this length, and not that the state
            settles at a target. It changes nothing if there is a goal.
    """

    cost: Callable[..., Tensor]
    action_cost: Function | None = None
    goal: Function | None = None
    forbidden: Function | None = None
    penalty: float = 100.0
    discount: float | None = None
    temperature: float | None = None
    episode_steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("cost", "action_cost", "goal", "forbidden"):
            function = getattr(self, name)
            if not callable(function) and (function is not None or name == "cost"):
                raise InputError(f"{name} must be a function, not {function!r}")
        if not self.bounded and self.has_action_cost:
            raise InputError(
                "Gaussian actions take no action_cost, nor a cost of the action: their price is temperature/sigma²"
            )
        if self.episode_steps is not None:
            object.__setattr__(self, "episode_steps", checks.whole("episode_steps", self.episode_steps, least=1))
            if not self.bounded or self.needs_feedback:
                raise InputError("episode_steps needs actions with limits, and no setpoint, exogenous input or slew")
        if not self.bounded and self.forbidden is not None:
            raise InputError("forbidden states need actions with limits; with Gaussian ones, add a smooth cost instead")
        if self.signals and self.goal is not None:
            raise InputError(f"{next(iter(self.signals))} is for a task that holds a target, and this one has a goal")
        if self.setpoint and self.moves_cost and (unknown := set(self.setpoint.names) - set(self.state.names)):
            raise InputError(
                f"the set-point {min(unknown)} must have the name of a state ({', '.join(self.state.names)}), "
                "or the cost must take `setpoint` as a keyword"
            )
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

    @property
    def is_episodic(self) -> bool:
        return self.episode_steps is not None and self.goal is None

    @cached_property
    def has_joint_cost(self) -> bool:
        """Whether `cost` takes the action too."""
        return self.takes_action(self.cost)

    @property
    def has_action_cost(self) -> bool:
        return self.action_cost is not None or self.has_joint_cost

    @cached_property
    def state_cost(self) -> Callable[..., Tensor]:
        """q, which is at the default set-point unless it is given another. A joint cost is at the least action."""
        cost = self.with_keywords(self.cost)
        if not self.has_joint_cost:
            return cost
        least = self.nearest_action(torch.zeros(1, len(self.action), dtype=torch.float64))[0]
        return lambda x, **signals: cost(x, least.to(x).repeat(*x.shape[:-1], 1), **signals)

    def cost_of_action(self, x: Tensor, u: Tensor) -> Tensor:
        """r, which is what the action adds to q. It is not checked, so it keeps its gradient."""
        own = (
            0
            if self.action_cost is None
            else checks.call_with_shape("the action cost", self.action_cost, u.shape[:1], u)
        )
        if not self.has_joint_cost:
            return u.new_zeros(len(u)) + own
        x, shape = self.state.wrap(x), u.shape[:1]
        whole = checks.call_with_shape("the cost", self.with_keywords(self.cost), shape, x, u)
        return whole - checks.call_with_shape("the cost", self.state_cost, shape, x) + own

    @property
    def moves_cost(self) -> bool:
        """Whether the set-points move a cost that does not itself know of them."""
        return self.setpoint is not None and not {"setpoint", *self.setpoint.names} & {*self.keywords_of(self.cost)}

    @cached_property
    def set_axes(self) -> list[int]:
        """The state axis that each set-point is the target of, if the set-points move the cost."""
        return (
            [self.state.names.index(name) for name in self.setpoint.names] if self.setpoint and self.moves_cost else []
        )

    @cached_property
    def regulates(self) -> bool:
        """Whether all that it asks is to hold readings at a target, with actions that are ranges."""
        has_ranges = all(isinstance(axis, Range) for axis in self.action.axes)
        has_target = self.goal is None and self.forbidden is None and not self.is_episodic
        return has_ranges and has_target and not self._weighs_only_rates

    @property
    def _weighs_only_rates(self) -> bool:
        if not self.sensing.rates:
            return False
        x = self.state.scatter(256)
        moved = x.index_copy(1, torch.tensor(self.sensing.measured), x[:, self.sensing.measured].roll(1, 0))
        try:
            return torch.equal(self.step_cost(x), self.step_cost(moved))
        except InputError:  # a cost that holds tensors on another device; any real fault is reported by the solve
            return False

    def step_cost(self, x: Float[Tensor, "n state"]) -> Float[Tensor, " n"]:
        return apply_to_rows("the cost", self.state_cost, self.state.wrap(x))

    def cost_anywhere(self, x: Float[Tensor, "n state"]) -> Float[Tensor, " n"]:
        """A cost need only be finite within the ranges. Where it is not, it is what it is at their edge."""
        try:
            return self.step_cost(x)
        except InputError:
            at_edge = self.step_cost(self.state.confine(x))
            cost = checks.call_in_own_precision("the cost", self.state_cost, self.state.wrap(x))[0].to(x)
            return torch.where(cost.isfinite(), cost, at_edge)

    def step_action_cost(self, x: Float[Tensor, "n state"], u: Float[Tensor, "n action"]) -> Float[Tensor, " n"]:
        if not (self.has_joint_cost and len(u)):
            return apply_to_rows("the action cost", self.action_cost, u)
        if (cost := self.cost_of_action(x, u).detach()).isfinite().all():
            return cost
        at_edge = checks.call_checked("the cost", self.cost_of_action, (len(u),), self.state.confine(x), u)
        return torch.where(cost.isfinite(), cost, at_edge)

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


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except ValueError:  # a built-in function
        return []


def _rate_of(axis: Axis) -> str | None:
    return axis.rate_of if isinstance(axis, Range) else None


def apply_to_rows(name: str, function: Function | None, rows: Tensor) -> Tensor:
    """One checked number a row; zeros if there is no function."""
    if function is None or not len(rows):
        return rows.new_zeros(len(rows))
    return checks.call_checked(name, function, (len(rows),), rows)
