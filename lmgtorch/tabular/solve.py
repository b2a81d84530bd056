"""Solve a finite game exactly."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lmgtorch.errors import InputError, SolveError
from lmgtorch.game import Game
from lmgtorch.tabular import graph
from lmgtorch.tabular.average_cost import solve_average_cost
from lmgtorch.tabular.first_exit import UnboundedError, solve_first_exit
from lmgtorch.tabular.newton import Equation, converge
from lmgtorch.tabular.problem import Array, Problem, pose
from lmgtorch.tabular.resolvent import BeyondPrecisionError
from lmgtorch.tabular.solution import Solution, complete


def solve(
    transitions: Iterable[Any],
    cost: ArrayLike,
    terminal: ArrayLike | None = None,
    alpha: float = 0.75,
    *,
    temperature: float = 1.0,
    discount: float | None = None,
    baseline: ArrayLike | None = None,
) -> Solution:
    """Solve v + ρ = q + S[γ·v′], where S is over the baseline's transitions, and v = q at a terminal state.

    Args:
        transitions: One sparse or dense (states, states) matrix for each action. Row x holds x's successors.
        cost: q, for each state.
        terminal: A boolean mask. With none, and no discount, the average cost is minimised.
        baseline: π⁰, as (states, actions) or (actions,). A zero forbids that action. The default is uniform.

    Raises:
        InputError: The input is malformed, or the game is unbounded or has no single average cost.
        SolveError: float64 cannot resolve the answer.
    """
    problem = pose(transitions, cost, terminal, baseline, discount, "the baseline")
    game = Game(alpha, temperature, problem.discount)
    try:
        return complete(problem, game, *_value(problem, game))
    except UnboundedError as error:
        raise InputError(
            f"the game is unbounded, or too near it for floating point: with the cost {problem.cost[error.state]:g} "
            f"of state {error.state}, never arriving pays. Raise that cost or the temperature, or give a discount"
        ) from error
    except BeyondPrecisionError as error:
        raise SolveError(f"{error} at alpha = {game.alpha:.12g}: {_advice(problem, game)}") from error


def _advice(problem: Problem, game: Game) -> str:
    if problem.horizon == "average cost":
        return (
            "the chain all but splits into parts. If two places are equally cheap, make one a little cheaper; or give "
            "a discount, or raise the temperature"
        )
    remedies = ["lower alpha"] * (game.alpha > 0) + ["raise the temperature"] * (game.alpha < 1)
    remedies.append("lower the discount" if game.discount < 1 else "give a discount")
    cause = "its value over the temperature, or its time to the end, is astronomical"
    return f"{cause}. {', or '.join(remedies).capitalize()}"


def _value(problem: Problem, game: Game) -> tuple[Array, float]:
    chain, cost, terminal = problem.chain, problem.cost, problem.terminal
    if problem.horizon == "average cost":
        return solve_average_cost(chain, cost, game)
    if problem.horizon == "first exit" or terminal.all():
        return solve_first_exit(chain, cost, terminal, game), 0.0
    equation = Equation(chain, np.flatnonzero(~terminal), cost, game, iterate=graph.is_wide(chain))
    return converge(equation, np.where(terminal, cost, 0)).value, 0.0
