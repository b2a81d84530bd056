"""New terminal costs from solved ones. A first-exit game is linear in z for α < 1, and in v at α = 1."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike

from lmgtorch.errors import InputError, SolveError
from lmgtorch.game import Game
from lmgtorch.tabular.newton import ACCURACY
from lmgtorch.tabular.problem import Array, vector
from lmgtorch.tabular.solution import Solution, complete

_SUM_TOLERANCE = 1e-12


def compose(solutions: Sequence[Solution], weights: ArrayLike, offsets: ArrayLike | None = None) -> Solution:
    """The game with z = Σ weight·exp((α−1)·(v + offset)/λ) or, at α = 1, v = Σ weight·(v + offset).

    Its terminal costs are its value at the terminal states. The games must differ in their terminal costs alone.

    Args:
        weights: Not negative; or at α = 1, of any sign, with a sum of 1.
        offsets: A constant to add to each game's terminal costs. It does what a weight does, without underflow.
    """
    if (
        not isinstance(solutions, Sequence)
        or not solutions
        or not all(isinstance(solution, Solution) for solution in solutions)
    ):
        raise InputError("compose needs a list of solutions from lmg.tabular.solve")
    problem, game = solutions[0].problem, solutions[0].game
    for number, other in enumerate(solutions):
        if (difference := _difference(solutions[0], other)) is not None:
            raise InputError(f"only first-exit games that differ in terminal costs compose; {difference} {number}")
    shares = vector("weights", weights, len(solutions))
    shifts = np.zeros(len(shares)) if offsets is None else vector("offsets", offsets, len(shares))
    if not (np.isfinite(shares).all() and np.isfinite(shifts).all() and shares.any()):
        raise InputError("weights and offsets must be finite, and some weight must not be 0")
    values = (np.column_stack([solution.value for solution in solutions]) + shifts)[:, shares != 0]
    value = (_linear if game.alpha == 1 else _soft)(game, values, shares[shares != 0])
    if not np.isfinite(value[problem.terminal]).any():
        raise InputError("every composed terminal cost is infinite; at alpha = 1, solve the parts with finite ones")
    cost = np.where(problem.terminal, value, problem.cost)
    solution = complete(dataclasses.replace(problem, cost=cost), game, value, 0.0)
    if not solution.residual <= ACCURACY:
        raise SolveError(
            "the parts' values are too large against the result to leave it enough digits, as infinite terminal costs "
            "make them near alpha = 1; solve the new game afresh"
        )
    return solution


def _linear(_: Game, values: Array, weights: Array) -> Array:
    if abs(weights.sum() - 1) > _SUM_TOLERANCE * np.abs(weights).sum():
        raise InputError(f"at alpha = 1 the weights must sum to 1, not to {weights.sum():.12g}")
    endless = np.isinf(values).any(1)
    if (endless & ~np.isinf(values[:, weights > 0]).any(1)).any():
        raise InputError("an infinite value cannot have a negative weight")
    return np.where(endless, np.inf, np.nan_to_num(values, posinf=0) @ weights)


def _soft(game: Game, values: Array, weights: Array) -> Array:
    if (weights < 0).any():
        raise InputError(f"below alpha = 1 no weight may be negative: {weights.tolist()}")
    relative, finite = weights / weights.max(), np.isfinite(values).any(1)
    log_total = np.log(relative.sum()) + np.log(weights.max())
    # Near α = 1 the rounding in a sum that is meant to be 1 would add a large constant.
    shift = 0 if abs(log_total) < _SUM_TOLERANCE else log_total / game.exponent
    value = np.full(len(values), np.inf)
    value[finite] = game.soft_expectation(
        torch.from_numpy(values[finite]), torch.tensor(relative / relative.sum()).log()
    )
    return np.asarray(value + shift)


def _difference(first: Solution, other: Solution) -> str | None:
    ours, theirs = first.problem, other.problem
    if theirs.horizon != "first exit":
        return f"the horizon is {theirs.horizon} in solution"
    if other.game != first.game:
        return "alpha or the temperature differs in solution"
    if not np.array_equal(ours.terminal, theirs.terminal):
        return "every goal must be terminal in every game, and the terminal states differ in solution"
    if not np.array_equal(ours.cost[~ours.terminal], theirs.cost[~ours.terminal]):
        return "the other states' costs differ in solution"
    pairs = zip(ours.transitions, theirs.transitions, strict=False)
    if not np.array_equal(ours.weights, theirs.weights) or any((one != two).nnz for one, two in pairs):
        return "the transitions or the baseline differ in solution"
    return None
