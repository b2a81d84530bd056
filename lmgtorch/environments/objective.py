"""The cost and the goal that follow from an environment's learned reward and termination."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from lmgtorch import seeds
from lmgtorch.archive import damage_reported, read_archive, write_archive
from lmgtorch.data.collect import RELEVANT_MARGIN
from lmgtorch.data.transitions import Transitions
from lmgtorch.environments.reward import JOINT, LearnedCost, fit_cost
from lmgtorch.environments.termination import Boundary, best_rate, held_out_rank, is_falling, successes
from lmgtorch.errors import FileError, InputError
from lmgtorch.space import Space
from lmgtorch.task import System

_QUICK_STEPS, _FINAL_STEPS = 700, 2500
_FEWEST_ROWS = 20
# A whole episode's steps cost this share of a goal's bonus, so that setting off is better than waiting.
_SHARE_OF_BONUS = 0.1
_DEAREST_FAILURE = 200  # times the reward's spread
_TEMPERATURE = 0.005  # of that spread
_PULL = 0.3  # of the cost of failing, if the reward is the same everywhere


class Objective(nn.Module):
    """A failure is a smooth cost, which any solver can follow. A success is a goal.

    Where episodes can fail, the state is also pulled toward the best-rewarded safe states, or else toward the starts.
    The data show only some ways to fail, and a reward for staying alive gives no other reason to keep still.
    """

    centre: Tensor
    pull: Tensor
    failure_cost: Tensor
    step_cost: Tensor
    blur: Tensor

    def __init__(self, cost: LearnedCost, success: Boundary | None, failure: Boundary | None) -> None:
        super().__init__()
        self.state, self.learned, self.success, self.failure = cost.state, cost, success, failure
        self.register_buffer("centre", torch.zeros(len(self.state), dtype=torch.float64))
        for name in ("pull", "failure_cost", "step_cost", "blur"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))

    @property
    def is_empty(self) -> bool:
        """Whether nothing so far makes one state better than another."""
        return not self.learned.span and self.success is None and self.failure is None

    @property
    def temperature(self) -> float | None:
        """The solvers' default follows the largest cost, and that of a failure would make it far too high."""
        return float(f"{_TEMPERATURE * self.learned.span:.2g}") if self.failure and self.learned.span else None

    @property
    def cost(self) -> Callable[..., Tensor]:
        return self._cost if self.learned.form == JOINT else lambda x: self._cost(x, None)

    @property
    def action_cost(self) -> Callable[[Tensor], Tensor] | None:
        return (lambda u: self._on(u).learned.action_cost(u)) if self.learned.of_action.any() else None

    def goal(self, x: Tensor) -> Tensor:
        success = self._on(x).success
        assert success is not None
        return success.forward(x) > 0

    def allow_for(self, errors: Float[Tensor, " state"], data: Transitions) -> None:
        """Soften the failures' edge, as noise the size of a model's errors does, so that it is kept clear of."""
        if self.failure is not None:
            x = data.next_state[data.terminated][:, None]
            ahead, behind = (self.failure.forward(x + sign * errors.diag()) for sign in (1, -1))
            # Averaged over normal noise, a logistic curve is nearly one that is this many times as wide.
            self.blur = (1 + torch.pi / 8 * ((ahead - behind) / 2).square().sum(-1).median()).sqrt() - 1

    def _on(self, like: Tensor) -> "Objective":
        return self if self.centre.device == like.device else self.to(like.device)

    def _cost(self, x: Tensor, u: Tensor | None) -> Tensor:
        cost = self._on(x).learned.forward(x, u) + self.step_cost
        if self.failure is None:
            return cost
        low, high, periodic = self.state.bounds(x)
        offset = x - self.centre
        distances = torch.where(periodic, (1 - offset.cos()) / 2, (2 * offset / (high - low)).square())
        return (
            cost
            + self.pull * distances.mean(-1)
            + self.failure_cost * (self.failure.forward(x) / (1 + self.blur)).sigmoid()
        )

    def save(self, path: Path) -> None:
        boundaries = {name: getattr(self, name) is not None for name in ("success", "failure")}
        write_archive(
            path, {"state": self.state.describe(), "cost": self.learned.arguments(), **boundaries}, self.state_dict()
        )

    @classmethod
    def load(cls, path: Path) -> "Objective":
        if not path.is_file():
            raise FileError(f"{path} is missing, and it holds the task's learned cost; restore it or train again")
        document, tensors = read_archive(path)
        with damage_reported(path):
            state = Space.from_description(document["state"])
            boundaries = (Boundary(state) if document[name] else None for name in ("success", "failure"))
            objective = cls(LearnedCost(state, **document["cost"]), *boundaries).requires_grad_(False)
            objective.load_state_dict(tensors)
        return objective


class Accuracy(NamedTuple):
    """On data that the fits did not see."""

    reward_rmse: float
    reward_unexplained: float
    endings: dict[str, dict[str, Any]]
    """For successes and failures, their `count`, and the `rank` that `held_out_rank` gives."""


def fit_objective(
    system: System,
    data: Transitions,
    derived: Float[Tensor, "n derived"],
    held_out: Bool[Tensor, " n"],
    starts: Float[Tensor, "m state"],
    episode_steps: int,
    seed: int,
    *,
    is_final: bool,
) -> tuple[Objective, Accuracy]:
    assert data.reward is not None
    assert data.terminated is not None
    state = system.state
    rows = ~data.terminated & state.contains(data.state, RELEVANT_MARGIN) & state.contains(data.next_state)
    if (rows & ~held_out).sum() < _FEWEST_ROWS or not (rows & held_out).any():
        raise InputError(
            f"too little data: {int(rows.sum())} steps within the ranges do not show the reward; raise data.steps"
        )
    rate = best_rate(data)
    kinds = {"success": (won := successes(data, rate)), "failure": data.terminated & ~won}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seeds.stream(seed, "objective"))
        cost, *errors = fit_cost(
            state, data[rows], derived[rows], held_out[rows], _FINAL_STEPS if is_final else _QUICK_STEPS
        )
        boundaries = [Boundary(state).fit(data.next_state, ends) if ends.any() else None for ends in kinds.values()]
        endings = {
            name: {"count": int(ends.sum()), "rank": held_out_rank(state, data, ends) if is_final else None}
            for name, ends in kinds.items()
            if ends.any()
        }
    objective = Objective(cost, *boundaries)
    if objective.failure is not None:
        penalty = -float(data.reward[kinds["failure"]].median())
        loss, span = penalty + max(rate, 0) * episode_steps / 2, float(cost.span)
        # A model goes on after a failure, so one step there must cost what the episode loses. If every state earns the
        # same, nothing tempts the controller toward it, and a smaller cost is easier to solve for.
        least = max(rate, penalty / 10, 3 * span) or 1.0
        objective.failure_cost.fill_(max(min(loss, _DEAREST_FAILURE * span), least))
        objective.pull.fill_(cost.span or _PULL * objective.failure_cost)
        safe = data[rows & ~is_falling(data, rate)] if cost.span else None
        best = (
            starts
            if safe is None
            else safe.next_state[cost(safe.next_state, safe.action).argsort()[: len(safe) // 5 + 1]]
        )
        objective.centre = best[0] + state.wrap(best - best[0]).mean(0)
    if objective.success is not None:
        _price_time(objective, system, _SHARE_OF_BONUS * float(data.reward[won].median().abs() or 1) / episode_steps)
    return objective, Accuracy(*errors, endings)  # type: ignore[call-arg, arg-type]


def _price_time(objective: Objective, system: System, least: float) -> None:
    """With a goal, no step may be free."""
    learned = objective.learned
    u = system.random_actions(4096, torch.Generator().manual_seed(0))
    lowest = float(learned.floor + learned.action_cost(u).min())
    objective.step_cost.fill_(max(least - lowest, 0))
