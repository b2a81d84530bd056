"""The right side of the equation, T v(x) = q(x) + S[γ·v(x′)], at a fixed set of states."""

from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch.basis.base import Basis, LinearMap
from lmgtorch.control.baseline import Baseline
from lmgtorch.solver.solution import Problem

# Up to this many basis entries, successors are prepared for repeated use. Past it they are located afresh each time.
MOST_PREPARED_ENTRIES = 100_000_000


class _Chunk(NamedTuple):
    sample: LinearMap
    log_weights: Float[Tensor, " k"]
    carries: Float[Tensor, "n k"]


class Backup:
    """Works through its states in chunks. v = 0 on the goal, and a step into the goal ends there."""

    cost: Float[Tensor, " n"]
    in_goal: Bool[Tensor, " n"]

    def __init__(self, problem: Problem, basis: Basis, baseline: Baseline, states: Tensor, *, reused: bool) -> None:
        task, self.game = problem.task, problem.game
        self.in_goal = task.in_goal(states)
        self.cost = task.step_cost(states).masked_fill(self.in_goal, 0)
        prepare = reused and len(states) * baseline.successor_count * basis.numbers_per_state <= MOST_PREPARED_ENTRIES
        rows = max(1, basis.chunk_size // baseline.successor_count)
        self._chunks = []
        for x, ended in zip(states.split(rows), self.in_goal.split(rows), strict=True):
            successors, log_weights = baseline.successors(problem.checked_model, x)
            flat = successors.flatten(0, 1)
            continues = ~(ended[:, None] | task.in_goal(flat).reshape(len(x), -1))
            sample = basis.sampler(flat) if prepare else partial(basis.value, x=flat)
            self._chunks.append(_Chunk(sample, log_weights, self.game.discount * continues.to(x)))

    def __call__(self, weights: Tensor) -> Float[Tensor, " n"]:
        soft = [self.game.soft_expectation(_outcomes(chunk, weights), chunk.log_weights) for chunk in self._chunks]
        return self.cost + torch.cat(soft)

    def exit_probability(self) -> Float[Tensor, " n"]:
        """The baseline's chance of stepping into the goal."""
        return torch.cat([((chunk.carries == 0) * chunk.log_weights.exp()).sum(-1) for chunk in self._chunks])

    def derivative(self, weights: Tensor) -> LinearMap:
        """The change of T v for a change of the weights: an expectation under the Eq. 9 chain."""
        chains = [
            (chunk.sample, chunk.carries * self.game.joint_tilt(_outcomes(chunk, weights), chunk.log_weights))
            for chunk in self._chunks
        ]
        return lambda change: torch.cat(
            [torch.linalg.vecdot(sample(change).reshape(chain.shape), chain) for sample, chain in chains]
        )


def _outcomes(chunk: _Chunk, weights: Tensor) -> Float[Tensor, "n k"]:
    return chunk.carries * chunk.sample(weights).reshape(chunk.carries.shape)
