"""The right side of the equation, T v(x) = q(x) + S[r(u) + γ·v(x′)], at a fixed set of states."""

from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.baselines.base import Baseline
from lmgtorch.basis.base import Basis, LinearMap
from lmgtorch.solvers.grid.equation import Equation
from lmgtorch.task import Function

# Up to this many basis entries, successors are prepared for repeated use. Past it they are located afresh each time.
MOST_PREPARED_ENTRIES = 100_000_000
# At a low temperature most successors are less likely than this, and the derivative is far cheaper without them.
_NEGLIGIBLE = 1e-5


class _Chunk(NamedTuple):
    successors: Float[Tensor, "n k state"]
    sample: LinearMap
    log_weights: Float[Tensor, " k"]
    costs: Float[Tensor, "#n k"]
    carries: Float[Tensor, "n k"]
    """The weight of each successor's value: the discount, or 0 once the goal is reached."""


class Backup:
    """Works through its states in chunks. A move that reaches the goal ends there."""

    def __init__(self, equation: Equation, basis: Basis, baseline: Baseline, states: Tensor, *, reused: bool) -> None:
        self._game, self._basis, self._baseline = equation.game, basis, baseline
        self._pinned = equation.task.in_goal(states) & baseline.pins_goal
        self.cost = state_costs(equation, basis, baseline)(states).masked_fill(self._pinned, 0)
        entries = len(states) * baseline.successor_count * basis.numbers_per_state
        self._prepare = reused and entries <= MOST_PREPARED_ENTRIES
        rows = max(1, basis.chunk_size // baseline.successor_count)
        self._chunks = []
        for x, pinned in zip(states.split(rows), self._pinned.split(rows), strict=True):
            moves = equation.successors(baseline, x)
            goes_on = ~pinned[:, None].expand(moves.states.shape[:2]) & (
                True if moves.goes_on is None else moves.goes_on
            )
            carries = self._game.discount**baseline.lookahead * goes_on.to(x)
            sample = self._sampler(moves.states.flatten(0, 1))
            self._chunks.append(_Chunk(moves.states, sample, moves.log_weights, moves.costs, carries))

    def __call__(self, weights: Tensor) -> Float[Tensor, " n"]:
        soft = [
            self._game.soft_expectation(self._baseline.merged(self._game, _outcomes(chunk, weights)), chunk.log_weights)
            for chunk in self._chunks
        ]
        return (self.cost + torch.cat(soft)).masked_fill(self._pinned, 0)

    def exit_probability(self) -> Float[Tensor, " n"]:
        """The baseline's chance of stepping into the goal."""
        ends = ((chunk.carries == 0).to(self.cost).unflatten(1, (len(chunk.log_weights), -1)) for chunk in self._chunks)
        return torch.cat([each.mean(-1) for each in ends]) @ self._chunks[0].log_weights.exp()

    def derivative(self, weights: Tensor) -> LinearMap:
        """The change of T v for a change of the weights: an expectation under the Eq. 9 chain."""
        parts = [self._expectation(chunk, weights) for chunk in self._chunks]
        return lambda change: torch.cat([part(change) for part in parts])

    def _expectation(self, chunk: _Chunk, weights: Tensor) -> LinearMap:
        game, baseline, outcomes = self._game, self._baseline, _outcomes(chunk, weights)
        tilt = game.joint_tilt(baseline.merged(game, outcomes), chunk.log_weights)
        chain = (tilt[..., None] * baseline.shares(game, outcomes)).flatten(1)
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
    return torch.addcmul(chunk.costs, chunk.carries, chunk.sample(weights).reshape(chunk.carries.shape))


def state_costs(equation: Equation, basis: Basis, baseline: Baseline) -> Function:
    """The cost of a lookahead from each state.

    A state within half a cell of a forbidden one pays the penalty too. Interpolation would otherwise carry the low
    values behind a thin wall through it.
    """
    task, of_states = equation.task, equation.modelled.costs.of_states
    if task.forbidden is None:
        return lambda x: baseline.lookahead * of_states(x)
    is_near = task.forbidden_region(equation.modelled.sample_states).map.within(
        [cell / 2 for cell in task.state.spacing(basis.node_counts)]
    )
    return lambda x: baseline.lookahead * of_states(x) + baseline.penalty * is_near(x).to(x)
