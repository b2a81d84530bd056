"""The size of a task's costs, and the checks that they pose a problem at all."""

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch import checks
from lmgtorch.cheapest import cheapest_from
from lmgtorch.errors import InputError
from lmgtorch.space import Range
from lmgtorch.task import Task

_SAMPLES, _ACTION_SAMPLES, _HALVINGS = 2**16, 1024, 12
_NEGLIGIBLE = 0.02
_MOST_ROUNDING = 0.01  # of the cost's spread


class Costs:
    """A task's costs above their lowest values.

    Without a goal, a constant in the cost changes no decision, but it would use up the digits of v. So solvers work
    with these costs, and `floor` is added back to ρ or v at the end. With a goal the floor is 0.
    """

    def __init__(self, task: Task, device: torch.device) -> None:
        self._task, x = task, task.state.scatter(_SAMPLES, device)
        x = x[~task.in_goal(x) & ~task.is_forbidden(x)]
        if task.goal is not None and task.is_forbidden(_within_ranges(task, task.goal_region(x).points.to(x))).all():
            raise InputError(
                "the goal is unreachable: it covers no noticeable part of the allowed states within the ranges"
            )
        if not len(x):
            raise InputError(
                "the goal and the forbidden states cover all of the state ranges; change them or the ranges"
            )
        of_states, u = task.step_cost(x), _sample_actions(task).to(x)
        of_actions = task.step_action_cost(x[torch.arange(len(u)) % len(x)], u)
        self.cheapest = x[of_states.argmin()]
        """A state with about the lowest cost."""
        self.state_floor = self.action_floor = 0.0
        if task.goal is None:
            self.cheapest = cheapest_from(task, self.cheapest[None], _HALVINGS)[0]
            self.state_floor = float(task.step_cost(self.cheapest[None]))
            self.action_floor = float(of_actions.min())
        lowest = float(of_states.min() + of_actions.min())
        if task.has_joint_cost:  # an action may save much in a costly state, and little in a cheap one
            states = torch.cat([x, self.cheapest.expand(len(u), -1)])
            actions = u[torch.arange(len(states)) % len(u)]
            lowest = float((task.step_cost(states) + task.step_action_cost(states, actions)).min())
            self.action_floor = (lowest - self.state_floor) * (task.goal is None)
        self.floor = self.state_floor + self.action_floor
        self.action_spread = float(of_actions.max() - of_actions.min())
        lowest -= self.floor
        highest = float(of_states.max() + of_actions.max()) - self.floor
        self.lowest = lowest
        self.scale = max(highest, -lowest) or 1.0
        """The largest cost of one step, without the penalty for forbidden states."""
        excess = of_states - self.state_floor + (of_actions.median() - self.action_floor)
        self.typical = float(excess[excess > 0].median()) if (excess > 0).any() else self.scale
        """The median cost of one step over the ranges."""
        self.negligible = _NEGLIGIBLE * self.typical
        """An excess cost of one step that does not matter. A grid's policy only hovers near its target."""
        dtype = checks.call_in_own_precision("the cost", task.state_cost, x[:2])[0].dtype
        self.rounding = torch.finfo(dtype if dtype.is_floating_point else x.dtype).eps * (abs(self.floor) + self.scale)

        if task.goal is not None:
            _require_incentive(task, lowest, highest)
            return
        if highest == lowest and task.forbidden is None:
            raise InputError(
                "the cost is the same in every state, so there is nothing to control; change it or add a goal"
            )
        if self.rounding > _MOST_ROUNDING * self.scale:
            raise InputError(
                f"the cost is {self.floor:.3g} plus at most {self.scale:.3g}, so rounding hides its differences; "
                "subtract the constant from it"
            )
        if not task.is_episodic:
            self._require_target_inside()

    def of_states(self, x: Float[Tensor, "n state"]) -> Float[Tensor, " n"]:
        return self._task.cost_anywhere(x) - self.state_floor

    def of_actions(self, x: Float[Tensor, "n state"], u: Float[Tensor, "n action"]) -> Float[Tensor, " n"]:
        return self._task.step_action_cost(x, u) - self.action_floor

    def _require_target_inside(self) -> None:
        """Where the cheapest state lies at a range's end, follow that axis outward to see if the cost has a minimum."""
        space, cheapest = self._task.state, self.cheapest
        for index, (name, axis) in enumerate(zip(space.names, space.axes, strict=True)):
            if isinstance(axis, Range) and float(cheapest[index]) in (axis.low, axis.high):
                outward = (axis.high - axis.low) * (1 if cheapest[index] == axis.high else -1)
                line = cheapest.repeat(2000, 1)
                line[:, index] += outward * torch.logspace(-3, 3, len(line)).to(line)
                cost = self.of_states(line)
                rises = (cost > cost.cummin(0).values + 10 * self.rounding).nonzero()
                if len(rises) and cost[best := cost[: int(rises[0])].argmin()] < -10 * self.rounding:
                    raise InputError(
                        f"the cost is lowest near {name} = {float(line[best, index]):.3g}, which is outside its range "
                        f"[{axis.low:g}, {axis.high:g}]; widen the range, or move the target"
                    )


def _within_ranges(task: Task, x: Tensor) -> Tensor:
    x = task.state.confine(x)
    return x[task.in_goal(x)]


def _sample_actions(task: Task) -> Float[Tensor, "n action"]:
    """Random actions, each also moved to the nearest corner of the limits, and the middle and zero action."""
    u = task.random_actions(_ACTION_SAMPLES, torch.Generator().manual_seed(0))
    if not task.has_action_cost:
        return u[:1]
    low, high, _ = task.action.bounds(u)
    middle = (low + high)[None] / 2
    return task.nearest_action(torch.cat([u, torch.where(u < middle, low, high), middle, 0 * middle]))


def _require_incentive(task: Task, lowest: float, highest: float) -> None:
    if task.discount is None and lowest < 0:
        raise InputError("with a goal and no discount the cost must not be negative, or never arriving would pay")
    if lowest == highest == 0:
        raise InputError("the cost is zero everywhere outside the goal, so nothing leads there; give each step a cost")
