"""Newton's method on v + ρ = q + S[γ·v′], which is policy iteration on the Eq. 9 chain.

The residual is formed from the differences v(x′) − v(x), which are exact, and not from v itself. So further steps
with the same factors recover the digits that an ill-conditioned solve loses, and the last step bounds the error.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lmgtorch.game import Game
from lmgtorch.tabular.problem import Array, Indices, Matrix, rows_of, with_entries
from lmgtorch.tabular.resolvent import BeyondPrecisionError, Resolvent, Solver
from lmgtorch.tabular.rows import Rows

ACCURACY = 1e-7
_CONVERGED = 1e-12
_MOST_STEPS = 500
# Factors serve until log z has moved by this much.
_STALE = 1e-3
_ROUNDING = 4 * np.finfo(np.float64).eps


class Equation:
    """The equation at `states`. At all others v is given, and may be infinite.

    Args:
        leak: The share of v(x) that each step loses. The default is the discount's.
        iterate: Whether iteration suits the chain better than elimination.
    """

    def __init__(
        self, chain: Matrix, states: Indices, cost: Array, game: Game, *, iterate: bool, leak: float | None = None
    ) -> None:
        self.chain, self.states, self.cost, self.game, self.iterate = chain[states], states, cost[states], game, iterate
        self.leak = 1 - game.discount if leak is None else leak
        self.rows, self._origins = Rows(self.chain), states[rows_of(self.chain)]

    def rises(self, v: Array) -> Array:
        """γ·(v(x′) − v(x)) for each transition."""
        return np.asarray(self.game.discount * (v[self.chain.indices] - v[self._origins]))

    def residual(self, v: Array) -> Array:
        return self.cost + self.rows.reduce(self.game.soft_expectation, self.rises(v)) - self.leak * v[self.states]

    def derivative(self, v: Array) -> Matrix:
        """γ times the Eq. 9 chain."""
        if self.game.alpha == 1:
            return self.game.discount * self.chain
        return with_entries(self.chain, self.game.discount * self.rows.tilt(self.game.joint_tilt, self.rises(v)))

    def rounding(self, v: Array, derivative: Matrix) -> Array:
        """A bound on the error of `residual`."""
        sizes = np.abs(np.nan_to_num(self.rises(v), posinf=0))
        spread = with_entries(derivative, derivative.data * sizes).sum(1)
        return np.asarray(_ROUNDING * (np.abs(self.cost) + spread + self.leak * np.abs(v[self.states])))


class Answer(NamedTuple):
    value: Array
    average_cost: float
    resolvent: Resolvent


def converge(
    equation: Equation,
    start: Array,
    *,
    pinned: int | None = None,
    solver: Solver | None = None,
    shortcut: Callable[[Array], tuple[Array, Solver] | None] | None = None,
    vouch: bool = True,
) -> Answer:
    """Args:
    pinned: For an average cost, the row at which v stays as it is, so that ρ is solved for in its place.
    solver: An inverse of the derivative at `start`.
    shortcut: May leap from a rough v to the answer and such an inverse.
    vouch: Raise unless the error is within `ACCURACY`.
    """
    v, states, sharpness = start.copy(), equation.states, -equation.game.exponent
    costs = np.abs(np.append(equation.cost, start[np.isfinite(start)]))
    negligible = 1e-3 * costs[costs > 0].min(initial=equation.game.temperature)
    step, drift, previous = _Step(equation, v, pinned, solver), 0.0, np.inf
    for _ in range(_MOST_STEPS):
        change, average_cost = step(equation.residual(v))
        v[states] += change
        if not np.isfinite(v[states]).all():
            raise BeyondPrecisionError(int(states[np.isfinite(v[states]).argmin()]))
        size = float((np.abs(change) / (np.abs(v[states]) + abs(average_cost) + negligible)).max())
        drift += sharpness * float(np.abs(change).max())
        stalled = size > previous / 2
        if size < _CONVERGED or (stalled and drift < _STALE and solver is None):
            break
        previous = size
        if drift >= _STALE or stalled:
            del step  # two sets of factors would double the memory
            v, solver = (shortcut(v) if shortcut and not stalled else None) or (v, None)
            step, drift, previous = _Step(equation, v, pinned, solver), 0.0, np.inf

    error = np.abs(change) + step.bound(equation.rounding(v, step.derivative))
    # Where costs of both signs cancel, v is known only to their rounding.
    floor = max(min(equation.game.temperature, costs.max() or np.inf), 1e-6 * costs.max())
    excess = error / (np.abs(v[states]) + abs(average_cost) + floor)
    if vouch and not excess.max() <= ACCURACY:
        raise BeyondPrecisionError(int(states[excess.argmax()]))
    return Answer(v, average_cost, step.resolvent)


class _Step:
    """Solves A·change + ρ = residual, with ρ = 0 or with the change 0 at one row."""

    def __init__(self, equation: Equation, v: Array, pinned: int | None, solver: Solver | None) -> None:
        self.derivative, self._pinned = equation.derivative(v), pinned
        chain, states = self.derivative, equation.states
        if pinned is not None:
            self._free = np.delete(np.arange(len(states)), pinned)
            self._onward = chain[[pinned]][:, states[self._free]].toarray()[0]
            chain, states = chain[self._free], states[self._free]
        self.resolvent = Resolvent(chain, states, equation.leak, iterate=equation.iterate, solver=solver)

    def __call__(self, residual: Array) -> tuple[Array, float]:
        if self._pinned is None:
            return self.resolvent(residual), 0.0
        sums, mean = self._over_a_return(residual - residual[self._pinned])
        return np.insert(sums - mean * self.resolvent.steps, self._pinned, 0), float(residual[self._pinned] + mean)

    def bound(self, errors: Array) -> Array:
        """The most that errors of these sizes in the residual can change the step."""
        if self._pinned is None:
            return np.abs(self.resolvent(errors))
        sums, mean = self._over_a_return(errors)
        return np.insert(np.abs(sums + mean * self.resolvent.steps), self._pinned, 0)

    def _over_a_return(self, terms: Array) -> tuple[Array, float]:
        """Their sums until the pinned state is reached, and their mean over a round trip from it."""
        sums = self.resolvent(terms[self._free])
        return sums, float((terms[self._pinned] + self._onward @ sums) / (1 + self._onward @ self.resolvent.steps))
