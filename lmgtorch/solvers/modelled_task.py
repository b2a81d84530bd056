"""A task together with its model: what solvers and the check share, whatever the game is."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from lmgtorch import checks
from lmgtorch.dynamics.frozen import FrozenModel, Models
from lmgtorch.errors import InputError
from lmgtorch.solvers.costs import Costs
from lmgtorch.task import Function, Task

_SAMPLES = 512
_RUNAWAY = 10  # widths of a range from its middle
# Rollouts end early once every step is under this share of the typical step.
_STILL, _LOOK_EVERY = 1e-7, 8
_FEWEST_STEPS, _MOST_STEPS, _LONGEST_LEG_OF_AN_EPISODE = 25, 500, 125
COSTED_LEGS = 4
"""The check sums costs over this many time scales, and judges no rollout to have settled or stalled before then."""


class Path(NamedTuple):
    """A batch of rollouts. One that runs away, or becomes NaN, stays at its last sound state."""

    states: Float[Tensor, "steps+1 n state"]
    actions: Float[Tensor, "steps n action"]
    moved: Bool[Tensor, "steps n"]
    """False once the rollout has run away."""


class ModelledTask:
    def __init__(self, task: Task, model: Models, device: torch.device) -> None:
        self.task, self.device, self.model = task, device, FrozenModel(model, task, device)
        self.sample_states = x = task.state.scatter(_SAMPLES, device)
        self.sample_actions = u = task.random_actions(_SAMPLES, torch.Generator().manual_seed(0)).to(x)
        for name, function, given in (
            ("model", lambda x: self.checked_model(x, u), x),
            ("cost", task.step_cost, x),
            ("action cost", lambda u: task.step_action_cost(x, u), u),
        ):
            _require_repeatable(name, function, given)
        self.costs = Costs(task, device)

    def checked_model(self, x: Tensor, u: Tensor) -> Tensor:
        return checks.call_checked("the model", self.model, tuple(x.shape), x, u)

    def checked_outcomes(self, x: Tensor, u: Tensor) -> Tensor:
        """For a baseline on this model."""
        return checks.call_checked("the model", self.model.each_outcome, tuple(x.shape), x, u)

    @cached_property
    def typical_move(self) -> Float[Tensor, " state"]:
        """Along each axis, the mean size of a step under random actions, as a share of the range."""
        x, space = self.sample_states, self.task.state
        low, high, _ = space.bounds(x)
        return space.wrap(self.checked_model(x, self.sample_actions) - x).abs().mean(0) / (high - low)

    @cached_property
    def crossing_steps(self) -> int:
        """The plant's time scale: the steps in which the slowest axis crosses its range, or a part of an episode."""
        if self.task.is_episodic:
            return min(math.ceil((self.task.episode_steps or 1) / COSTED_LEGS) + 1, _LONGEST_LEG_OF_AN_EPISODE)
        slowest = float(self.typical_move.masked_fill(self.typical_move == 0, 1).min())
        return round(min(max(1 / slowest, _FEWEST_STEPS), _MOST_STEPS))

    def simulate(
        self,
        policy: Function,
        x: Tensor,
        steps: int,
        noise: Float[Tensor, "steps n _"] | None = None,
        members: Int[Tensor, " n"] | None = None,
    ) -> Path:
        """Run a policy on the model. `noise` is added to its actions, and `members` says which one each row is on."""
        low, high, periodic = self.task.state.bounds(x)
        centre, reach = (low + high) / 2, (_RUNAWAY * (high - low)).masked_fill(periodic, torch.inf)
        model = self.model.forward if members is None else self.model.member(members)
        still = _STILL * self.typical_move * (high - low)
        states, actions, moved = [x], [], [x.new_ones(len(x), 1, dtype=torch.bool)]
        with torch.inference_mode():  # it takes a fifth off these small operations
            for step in range(steps):
                actions.append(policy(x))
                ahead = model(x, actions[-1] if noise is None else actions[-1] + noise[step])
                moved.append(moved[-1] & ((ahead - centre).abs() < reach).all(-1, keepdim=True))
                states.append(x := torch.where(moved[-1], ahead, x))
                if step % _LOOK_EVERY == 0 and noise is None and ((x - states[-2]).abs() <= still).all():
                    for history in (states, actions, moved):
                        history.extend(history[-1:] * (steps - 1 - step))
                    break
        return Path(torch.stack(states), torch.stack(actions).nan_to_num(), torch.stack(moved[1:])[..., 0])

    def step_costs(self, path: Path) -> Float[Tensor, "steps n"]:
        x, u = path.states[:-1].flatten(0, 1), path.actions.flatten(0, 1)
        return (self.costs.of_states(x) + self.costs.of_actions(x, u)).view(path.moved.shape)


def _require_repeatable(name: str, function: Callable[[Tensor], Tensor], given: Tensor) -> None:
    first, second = function(given), function(given)
    # The allowance is for sums whose order a device may choose freely.
    if ((first - second).abs() > 2 * torch.finfo(torch.float32).eps * first.abs().amax(0)).any():
        raise InputError(
            f"the {name} gives different results for the same input, so no solve on it can converge. If it samples "
            "noise, return its mean or distribution; if it remembers earlier calls, make that memory part of the state"
        )
