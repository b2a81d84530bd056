"""Run a policy on the model until it is clear, for each start, whether the policy works from there.

Rollouts advance in legs, each as long as the plant's own time scale. After each leg, one that has arrived or settled
works, and one that has run away, touched a forbidden state or stopped making progress does not. An episodic
task has nowhere to settle, so there a rollout works if it ends its episode in or near the ranges.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from lmgtorch.data.collect import RELEVANT_MARGIN
from lmgtorch.solvers.modelled_task import COSTED_LEGS, ModelledTask, Path
from lmgtorch.task import Function

_MOST_LEGS = 40
# Legs without progress after which a rollout has stalled. One that is driven by noise advances by fits and starts.
_PATIENCE, _PATIENCE_WITH_NOISE = 4, 12
_PROGRESS = 0.02
_AT_REST = 0.01  # of the typical step


@dataclass(frozen=True)
class Standard:
    """When a rollout of a task without a goal has settled. Costs are means over a leg."""

    cost: float = -math.inf
    """Any rollout has settled at this cost, once its cost no longer rises."""
    predicted_cost: float = -math.inf
    """One that is driven by noise, or has come to rest, has also settled at this cost."""
    is_captured: Callable[[Tensor], Tensor] | None = None
    """True for the states from which the local law is known to hold the target."""
    target: Tensor | None = None
    """With the law, hovering near this is not enough. A low cost counts only in another valley of the cost."""
    must_be_steady: bool = True


class Rollouts(NamedTuple):
    works: Bool[Tensor, " n"]
    trespassed: Bool[Tensor, " n"]
    left_ranges: Bool[Tensor, " n"]
    """At any time."""
    ran_away: Bool[Tensor, " n"]
    """It ended outside the ranges."""
    overshoots: Bool[Tensor, " n"]
    """Its motion reverses at most steps and does not die down, or it leaps across a whole range in one step."""
    cost: Float[Tensor, " n"]
    final_cost: Float[Tensor, " n"]
    """Of one step, in the last leg."""
    later_cost: Float[Tensor, " n"]
    """What it pays after the costed legs, over the cost at which it would have settled."""
    steps: Float[Tensor, " n"]
    """How long it ran, in whole legs."""


def roll_out(
    modelled: ModelledTask,
    policy: Function,
    starts: Tensor,
    standard: Standard,
    value: Function | None = None,
    noisy: Bool[Tensor, " n"] | None = None,
    seed: int = 0,
    members: Int[Tensor, " n"] | None = None,
) -> Rollouts:
    """Args:
    value: Progress is a fall of this or of the cost. Without it, the rollouts end after the costed legs.
    noisy: The rollouts whose actions get the noise of the Gaussian baseline.
    members: The member of an uncertain model that each runs on, in place of their mean.
    """
    batch = _Batch(modelled, starts, standard, value, noisy)
    generator, steps = torch.Generator().manual_seed(seed), modelled.crossing_steps
    for leg in range(COSTED_LEGS if value is None or modelled.task.is_episodic else _MOST_LEGS):
        if not len(rows := batch.running.nonzero()[:, 0]):
            break
        noise = None
        if batch.noisy[rows].any():
            noise = modelled.task.random_actions(steps * len(rows), generator).to(starts).view(steps, len(rows), -1)
            noise = noise * batch.noisy[rows, None]
        batch.record(
            leg,
            rows,
            modelled.simulate(policy, batch.states[rows], steps, noise, None if members is None else members[rows]),
        )
    # A plant may be so slow that a rollout is still advancing steadily when the check's time is up.
    advancing = batch.running & batch.improved & ~batch.results.ran_away
    return batch.results._replace(works=batch.results.works | advancing)


class _Batch:
    def __init__(
        self, modelled: ModelledTask, starts: Tensor, standard: Standard, value: Function | None, noisy: Tensor | None
    ) -> None:
        self._modelled, self._task, self._standard, self._value = modelled, modelled.task, standard, value
        flags, numbers = starts.new_zeros(5, len(starts), dtype=torch.bool), starts.new_zeros(4, len(starts))
        self.results = Rollouts(*flags, *numbers)
        self.states, self.running = starts.clone(), ~flags[0]
        self.noisy = flags[0].clone() if noisy is None else noisy
        self.stalled_legs = torch.zeros_like(starts[:, 0])
        self.improved = flags[0].clone()
        self._best = starts.new_full((len(starts), 2), math.inf)

    def record(self, leg: int, rows: Tensor, path: Path) -> None:
        task, results, (before, after) = self._task, self.results, (path.states[:-1], path.states[1:])
        arrivals = task.arrives(before, after) & path.moved
        on_the_way = arrivals.cumsum(0) - arrivals.long() == 0
        costs, arrived = self._modelled.step_costs(path) * on_the_way, arrivals.any(0)
        results.trespassed[rows] |= (task.trespasses(before, after) & on_the_way).any(0)
        lost, outside = ~path.moved[-1] & ~arrived, ~task.state.contains(after, 1e-6) & on_the_way
        results.left_ranges[rows] |= lost | outside.any(0)
        results.ran_away[rows] = lost | outside[-1]
        results.steps[rows] += len(costs)
        if leg < COSTED_LEGS:  # one that is lost pays for the legs that it misses
            results.cost[rows] += costs.sum(0) + lost * costs[-1] * len(costs) * (COSTED_LEGS - 1 - leg)
        else:
            results.later_cost[rows] += (costs - max(self._standard.cost, 0)).clamp(min=0).sum(0)

        cost, (moves, overshoots) = costs.mean(0), self._motion(path, on_the_way)
        # Eq. 12 is a small-Δt limit, and overshoots if its gain is high. Actions with limits may rightly chatter.
        results.overshoots[rows] = overshoots & ~self.noisy[rows] & self.noisy.any()
        if task.is_episodic:
            done = task.state.contains(after[-1], RELEVANT_MARGIN)
        else:
            done = arrived if task.goal is not None else self._has_settled(rows, after[-1], cost, moves)
        done &= task.goal is not None or leg + 1 >= COSTED_LEGS
        is_rising = cost > (1 + 1e-3) * results.final_cost[rows]
        failed = lost | results.trespassed[rows]
        results.works[rows], results.final_cost[rows], self.states[rows] = done & ~failed, cost, after[-1]
        stalled = self._has_stalled(rows, path, cost, is_rising) & (leg + 1 >= COSTED_LEGS)
        self.running[rows] = ~(done | failed | stalled)

    def _motion(self, path: Path, on_the_way: Tensor) -> tuple[Tensor, Tensor]:
        """The mean size of the leg's last steps, against the typical step, and whether the rollout overshoots."""
        space = self._task.state
        low, high, _ = space.bounds(path.states)
        moves = space.wrap(path.states.diff(dim=0)) / (high - low) * on_the_way[..., None]
        earlier, later = (half.mean(0) for half in moves.norm(dim=-1).tensor_split(2))
        reversals = ((moves[1:] * moves[:-1]).sum(-1) < 0).sum(0) / path.moved[1:].sum(0).clamp(min=1)
        size = later / self._modelled.typical_move.norm()
        swings = (reversals > 0.6) & (~path.moved[-1] | ((size > 1e-3) & (later > 0.8 * earlier)))
        # The first large move decides: a leap out of a small move is the controller's doing, and not a runaway's.
        sizes = moves.abs().amax(-1)
        return size, swings | (sizes.gather(0, (sizes > 0.3).int().argmax(0, keepdim=True))[0] > 1)

    def _has_settled(self, rows: Tensor, x: Tensor, cost: Tensor, moves: Tensor) -> Bool[Tensor, " rows"]:
        standard, noisy, costs = self._standard, self.noisy[rows], self._modelled.costs
        rise = cost - self.results.final_cost[rows]
        # A cost that keeps falling outside the ranges is that of a runaway.
        change = torch.where(self.results.ran_away[rows], rise.abs(), rise)
        is_steady = change <= 1e-3 * cost.abs() + 1e-9 * costs.typical + costs.rounding
        is_cheap = (cost <= standard.cost) | ((cost <= standard.predicted_cost) & (noisy | (moves < _AT_REST)))
        settled = is_cheap & (is_steady | noisy | (not standard.must_be_steady))
        if standard.target is not None:
            between = x + torch.linspace(0, 1, 9).to(x)[:, None, None] * self._task.state.wrap(standard.target - x)
            settled &= costs.of_states(between.flatten(0, 1)).view(9, -1).amax(0) > standard.cost
        return settled if standard.is_captured is None else settled | standard.is_captured(x)

    def _has_stalled(self, rows: Tensor, path: Path, cost: Tensor, is_rising: Tensor) -> Bool[Tensor, " rows"]:
        if self._value is None:
            return torch.zeros_like(rows, dtype=torch.bool)
        now, best = torch.stack([cost, self._value(path.states[-1])], dim=1), self._best[rows]
        improved, standard = now + _PROGRESS * now.abs() < best, self._standard
        self._best[rows], self.improved[rows] = torch.where(improved, now, best), improved.any(1)
        # One that is cheap enough, and whose cost still rises, goes on until it settles or its cost is too high.
        is_drifting = (cost <= max(standard.cost, standard.predicted_cost)) & is_rising
        self.stalled_legs[rows] = (self.stalled_legs[rows] + 1) * ~(improved.any(1) | is_drifting)
        return self.stalled_legs[rows] >= torch.where(self.noisy[rows], _PATIENCE_WITH_NOISE, _PATIENCE)
