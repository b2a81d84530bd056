"""What a policy costs and where it goes, under any dynamics, by linear solves."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lmgtorch.errors import InputError, SolveError
from lmgtorch.game import Game
from lmgtorch.tabular import graph
from lmgtorch.tabular.newton import Equation, converge
from lmgtorch.tabular.problem import Array, Indices, Mask, Matrix, Problem, pose, vector
from lmgtorch.tabular.resolvent import BeyondPrecisionError, Resolvent

# Visits cannot be refined as costs are, and lose a digit for each digit of the expected number of steps.
_MOST_STEPS = 1e10
_SCOUTING_LEAK = 1e-9


class Evaluation(NamedTuple):
    cost: Array
    """From each state: the expected sum of q, infinite if it may never end; or, with no end at all, q's mean."""
    visits: Array
    """From the start: the expected number of visits to each state, discounted if the cost is, so the chance of ending
    there for a terminal one; or, with no end at all, the long-run share of time."""
    cost_from_start: float


def evaluate(
    transitions: Iterable[Any],
    cost: ArrayLike,
    terminal: ArrayLike | None,
    policy: ArrayLike,
    start: int | ArrayLike | None = None,
    *,
    discount: float | None = None,
) -> Evaluation:
    """Args:
    policy: (states, actions), such as a solution's.
    start: A state, or a probability for each. The default is uniform over those that are not terminal.
    """
    problem = pose(transitions, cost, terminal, policy, discount, "the policy")
    shares = _start(start, problem.terminal)
    try:
        costs, visits = (_long_run if problem.horizon == "average cost" else _until_the_end)(problem, shares)
    except BeyondPrecisionError as error:
        remedy = "give a discount" if discount is None else "lower the discount"
        raise SolveError(f"{error}: the policy takes astronomically long to get away from it; {remedy}") from error
    return Evaluation(costs, visits, float(shares[shares > 0] @ costs[shares > 0]))


def _start(start: int | ArrayLike | None, terminal: Mask) -> Array:
    if start is None:
        chosen = ~terminal | terminal.all()
        return np.asarray(chosen / chosen.sum())
    if isinstance(start, Integral):
        if not 0 <= int(start) < len(terminal):
            raise InputError(f"the start must be a state from 0 to {len(terminal) - 1}, not {start}")
        return np.asarray(np.arange(len(terminal)) == start, dtype=np.float64)
    shares = vector("the start", start, len(terminal))
    if not ((shares >= 0).all() and abs(shares.sum() - 1) < 1e-5):
        raise InputError("the start must be a state, or probabilities that sum to 1")
    return np.asarray(shares / shares.sum())


def _until_the_end(problem: Problem, start: Array) -> tuple[Array, Array]:
    chain, terminal = problem.chain, problem.terminal
    trapped = (graph.closed_classes(chain) >= 0) & ~terminal & (problem.discount == 1)
    endless = trapped | np.isinf(problem.cost)
    costs, visits = _absorb(chain, np.where(endless, 0, problem.cost), terminal | trapped, start, problem.discount)
    if endless.any():
        costs[graph.can_reach(chain, endless)] = np.inf
        visits[trapped & graph.reachable(chain, start > 0)] = np.inf
    return costs, visits


def _long_run(problem: Problem, start: Array) -> tuple[Array, Array]:
    chain, classes = problem.chain, graph.closed_classes(problem.chain)
    recurrent = np.flatnonzero(classes >= 0)
    labels, shares = classes[recurrent], _stationary(chain, recurrent, classes[recurrent])
    gains = np.zeros(len(classes))
    gains[recurrent] = np.bincount(labels, shares * problem.cost[recurrent])[labels]
    costs, entries = _absorb(chain, gains, classes >= 0, start, 1.0)
    visits = np.zeros(len(classes))
    visits[recurrent] = shares * np.bincount(labels, entries[recurrent])[labels]
    return costs, visits


def _stationary(chain: Matrix, states: Indices, labels: Indices) -> Array:
    """Within each closed class: the visits on a round trip from its busiest state, normalised."""
    scout = Resolvent(chain[states], states, _SCOUTING_LEAK, iterate=graph.is_wide(chain))
    order = np.lexsort((-scout(np.ones(len(states)), transposed=True), labels))
    is_base = np.zeros(chain.shape[0], dtype=np.bool_)
    is_base[states[order[np.diff(labels[order], prepend=-1) > 0]]] = True
    stops = np.ones(chain.shape[0], dtype=np.bool_)
    stops[states] = is_base[states]
    visits = _absorb(chain, np.zeros(len(stops)), stops, is_base @ chain, 1.0)[1][states]
    return np.asarray(visits / np.bincount(labels, visits)[labels])


def _absorb(chain: Matrix, cost: Array, stops: Mask, start: Array, discount: float) -> tuple[Array, Array]:
    """The cost from each state, and the visits from the start, up to and including the first stop."""
    states, visits = np.flatnonzero(~stops), start.copy()
    if not len(states):
        return cost.copy(), visits
    equation = Equation(chain, states, cost, Game(1, discount=discount), iterate=graph.is_wide(chain))
    costs, _, resolvent = converge(equation, np.where(stops, cost, 0))
    passing = resolvent(start[states], transposed=True).clip(min=0)
    if passing @ resolvent.steps > _MOST_STEPS * passing.sum():
        raise BeyondPrecisionError(int(states[passing.argmax()]))
    visits += discount * (passing @ equation.chain)
    visits[states] = passing
    return costs, visits
