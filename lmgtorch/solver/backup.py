"""The right side of the equation, T v(x) = q(x) + S[r(u) + γ·v(x′)], at a fixed set of states."""

import itertools
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.basis.base import Basis, LinearMap
from lmgtorch.control.baseline import Baseline
from lmgtorch.solver.solution import Problem

# Up to this many basis entries, successors are prepared for repeated use. Past it they are located afresh each time.
MOST_PREPARED_ENTRIES = 100_000_000
# At a low temperature most successors are less likely than this, and the derivative is far cheaper without them.
_NEGLIGIBLE = 1e-5


class _Chunk(NamedTuple):
    successors: Float[Tensor, "n k state"]
    sample: LinearMap
    log_weights: Float[Tensor, " k"]
    action_costs: Float[Tensor, " k"]
    carries: Float[Tensor, "n k"]


class Backup:
    """Works through its states in chunks. A step into the goal ends there."""

    def __init__(self, problem: Problem, basis: Basis, baseline: Baseline, states: Tensor, *, reused: bool) -> None:
        task, self._game, self._basis = problem.task, problem.game, basis
        self._pinned = task.in_goal(states) & baseline.reads_goal_from_value
        self.cost = state_costs(problem, basis, baseline, states).masked_fill(self._pinned, 0)
        entries = len(states) * baseline.successor_count * basis.numbers_per_state
        self._prepare = reused and entries <= MOST_PREPARED_ENTRIES
        rows = max(1, basis.chunk_size // baseline.successor_count)
        self._chunks = []
        for x, pinned in zip(states.split(rows), self._pinned.split(rows), strict=True):
            successors, log_weights, action_costs = baseline.successors(problem.checked_model, x)
            flat = successors.flatten(0, 1)
            carries = self._game.discount**baseline.lookahead * (
                ~pinned[:, None] & ~task.in_goal(flat).reshape(len(x), -1)
            ).to(x)
            self._chunks.append(_Chunk(successors, self._sampler(flat), log_weights, action_costs, carries))

    def __call__(self, weights: Tensor) -> Float[Tensor, " n"]:
        soft = [self._game.soft_expectation(_outcomes(chunk, weights), chunk.log_weights) for chunk in self._chunks]
        return (self.cost + torch.cat(soft)).masked_fill(self._pinned, 0)

    def exit_probability(self) -> Float[Tensor, " n"]:
        """The baseline's chance of stepping into the goal."""
        return torch.cat([((chunk.carries == 0) * chunk.log_weights.exp()).sum(-1) for chunk in self._chunks])

    def derivative(self, weights: Tensor) -> LinearMap:
        """The change of T v for a change of the weights: an expectation under the Eq. 9 chain."""
        parts = [self._expectation(chunk, weights) for chunk in self._chunks]
        return lambda change: torch.cat([part(change) for part in parts])

    def _expectation(self, chunk: _Chunk, weights: Tensor) -> LinearMap:
        chain = self._game.joint_tilt(_outcomes(chunk, weights), chunk.log_weights)
        likely = chain > _NEGLIGIBLE
        if likely.sum() > likely.numel() / 2:
            dense = chunk.carries * chain
            return lambda change: torch.linalg.vecdot(chunk.sample(change).reshape(dense.shape), dense)
        # Rows must still sum to 1, or the derivative would seem to discount.
        shares = (chunk.carries * chain / (chain * likely).sum(-1, keepdim=True))[likely]
        sample, rows = self._sampler(chunk.successors[likely]), likely.nonzero()[:, 0]
        return lambda change: change.new_zeros(len(likely)).index_add_(0, rows, shares * sample(change))

    def _sampler(self, x: Tensor) -> LinearMap:
        return self._basis.sampler(x) if self._prepare else partial(self._basis.value, x=x)


def _outcomes(chunk: _Chunk, weights: Tensor) -> Float[Tensor, "n k"]:
    return torch.addcmul(chunk.action_costs, chunk.carries, chunk.sample(weights).reshape(chunk.carries.shape))


def state_costs(problem: Problem, basis: Basis, baseline: Baseline, states: Tensor) -> Float[Tensor, " n"]:
    return baseline.lookahead * problem.task.step_cost(states) + _penalty(problem, basis, states)


def _penalty(problem: Problem, basis: Basis, states: Tensor) -> Float[Tensor, " n"]:
    """A state pays for the half cell around it, so that the grid neither misses an obstacle nor trims its edge."""
    task, touches = problem.task, states.new_zeros(len(states), dtype=torch.bool)
    if task.forbidden is not None:
        # More samples where they are cheap, for walls thinner than a cell.
        fractions = torch.linspace(-0.5, 0.5, 5 if len(task.state) <= 2 else 3).tolist()
        spacing = states.new_tensor(task.state.spacing(basis.node_counts))
        for offset in itertools.product(fractions, repeat=len(task.state)):
            touches |= task.is_forbidden(task.state.confine(states + spacing * states.new_tensor(offset)))
    return task.penalty * problem.cost_scale * touches.to(states)
