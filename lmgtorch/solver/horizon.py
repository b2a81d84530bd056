"""With limits on the actions, some states may have no way back, and then an undiscounted v is infinite there.

So such a task is first solved with a long horizon, which keeps v finite, and the discount is then taken away
if the solve goes on converging without it.
"""

import dataclasses
from collections.abc import Callable

from lmgtorch.errors import SolveError
from lmgtorch.solver.solution import Problem, Solution

LONG_HORIZON = 10_000  # steps


def without_discount(
    problem: Problem, solve: Callable[[Problem, Callable[[float], None]], Solution]
) -> Solution | None:
    """`solve` starts from the discounted answer, and reports each step's residual. None if it stalls."""
    residuals: list[float] = []

    def stop_if_stalled(residual: float) -> None:
        residuals.append(residual)
        if len(residuals) > 2 and residual > residuals[-3] / 2:
            raise SolveError("stalled")

    try:
        return solve(
            dataclasses.replace(problem, game=dataclasses.replace(problem.game, discount=1.0)), stop_if_stalled
        )
    except SolveError:
        return None
