"""First-exit games. For α < 1 the equation is linear in z = exp(−β·v), with β = (1−α)/λ, but z underflows.

So it is solved for y = exp(−β·(v − φ)) instead, where the potential φ is near enough to v for y to fit in float64.
Two shortest-path problems bracket v: one pays the costs alone, and the other also −log p⁰/β, the price of forcing
each step. φ is the blend of them that best fits the equation. If y still overflows, Newton's method improves φ.
"""

import numpy as np
from scipy import sparse

from lmgtorch.game import Game
from lmgtorch.tabular import graph
from lmgtorch.tabular.newton import Equation, converge
from lmgtorch.tabular.problem import Array, Mask, Matrix, rows_of, with_entries
from lmgtorch.tabular.resolvent import BeyondPrecisionError, Solver, factorise_transpose, without_stays

# y times a residual must not overflow either.
_LOG_RANGE = 660
_SAMPLED_STATES = 5000
_BISECTIONS = 20
_MOST_SHORTCUTS = 3


class UnboundedError(BeyondPrecisionError):
    """Staying around `state` for ever pays."""


def finite_states(chain: Matrix, cost: Array, terminal: Mask, alpha: float) -> Mask:
    """Below α = 1 the controller can steer clear of a trap, at a price. At α = 1 any way into one is taken."""
    can_end = graph.can_reach(chain, terminal & np.isfinite(cost))
    return can_end if alpha < 1 or can_end.all() else ~graph.can_reach(chain, ~can_end)


def solve_first_exit(chain: Matrix, cost: Array, terminal: Mask, game: Game) -> Array:
    """The chain's rows at terminal states must stay there."""
    states = np.flatnonzero(finite_states(chain, cost, terminal, game.alpha) & ~terminal)
    v = np.where(terminal, cost, np.inf)
    if not len(states):
        return v
    equation = Equation(chain, states, cost, game, iterate=graph.is_wide(chain))
    if game.alpha == 1:
        v[states] = 0
        return converge(equation, v).value
    try:
        return _in_z(equation, chain, cost, terminal)
    except BeyondPrecisionError as error:
        ahead = graph.reachable(chain, np.arange(len(cost)) == error.state)
        suspects = states[(ahead & graph.on_a_cycle(chain) & (cost < 0))[states]]
        if not len(suspects):
            raise
        raise UnboundedError(int(suspects[cost[suspects].argmin()])) from error


def _in_z(equation: Equation, chain: Matrix, cost: Array, terminal: Mask) -> Array:
    beta, tries = -equation.game.exponent, 0

    def shortcut(potential: Array) -> tuple[Array, Solver] | None:
        nonlocal tries
        tries += 1
        return None if equation.iterate or tries > _MOST_SHORTCUTS else _leap(equation, potential)

    exits = np.flatnonzero(terminal & np.isfinite(cost))
    paid = np.where(terminal, 0, cost.clip(min=0))[rows_of(chain)]
    low, high = (
        np.where(terminal, cost, graph.shortest_ways(with_entries(chain, lengths), exits, cost[exits]))
        for lengths in (paid, paid - np.log(chain.data.clip(max=1)) / beta)
    )
    if leapt := shortcut(_blend(equation, chain, cost, low, high)):
        try:
            return converge(equation, leapt[0], solver=leapt[1]).value
        except BeyondPrecisionError:
            del leapt
    # `high` is the value of a controller that arrives, which is what policy iteration must start from.
    return converge(equation, high, shortcut=shortcut).value


def _blend(equation: Equation, chain: Matrix, cost: Array, low: Array, high: Array) -> Array:
    sampled = equation.states[:: len(equation.states) // _SAMPLED_STATES + 1]
    sample, gap = Equation(chain, sampled, cost, equation.game, iterate=False), np.zeros(len(low))
    gap[equation.states] = high[equation.states] - low[equation.states]
    share = 0.5
    if -equation.game.exponent * gap.max() > _LOG_RANGE:
        for halving in range(2, _BISECTIONS):
            share += np.sign(np.median(sample.residual(low + share * gap))) * 0.5**halving
    return np.asarray(low + share * gap)


def _leap(equation: Equation, potential: Array) -> tuple[Array, Solver] | None:
    """The value by one elimination, and the inverse of Newton's matrix, which is the same one scaled by y."""
    chain, states, beta = equation.chain, equation.states, -equation.game.exponent
    moves = without_stays(chain, states)
    leaves = moves.sum(1)
    with np.errstate(all="ignore"):
        exponents = np.log(moves.data) - beta * (equation.cost[rows_of(chain)] + equation.rises(potential))
        weights = with_entries(chain, np.exp(exponents))
        diagonal = leaves - np.where(leaves < 1, (1 - leaves) * np.expm1(-beta * equation.cost), 0)
    if not (np.isfinite(weights.data).all() and np.isfinite(diagonal).all()):
        return None
    outside = np.ones(chain.shape[1])
    outside[states] = 0
    factors = factorise_transpose(sparse.diags_array(diagonal, format="csr") - weights[:, states])
    if factors is None:
        return None
    y = factors.solve(weights @ outside, "T")
    if not ((y > np.exp(-_LOG_RANGE)) & (y < np.exp(_LOG_RANGE))).all():
        return None
    v = potential.copy()
    v[states] -= np.log(y) / beta
    return v, lambda residual: factors.solve(y * residual, "T") / y
