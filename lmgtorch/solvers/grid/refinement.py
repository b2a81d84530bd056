"""Solve again with a finer quadrature or a finer basis, whichever is at fault, until the residual is small."""

from collections.abc import Callable
from contextlib import suppress

from lmgtorch.baselines.base import Baseline
from lmgtorch.basis.base import Basis
from lmgtorch.errors import SolveError, TooLargeError
from lmgtorch.solvers.grid.equation import Equation, Solution
from lmgtorch.solvers.grid.residuals import Residuals, measure
from lmgtorch.task import Function

_MOST_SUCCESSORS_A_NODE = 300
_MOST_SUCCESSORS = 1_500_000


def refine(
    equation: Equation,
    solve_on: Callable[[Basis, Baseline, Function | None], Solution],
    bases: list[Basis],
    baseline: Baseline,
    start: Function | None,
) -> tuple[Solution, Residuals]:
    """The first solution that meets its basis's target for the error or, failing that, the finest that was found."""
    coarser = finest = None
    if equation.task.goal is not None:
        with suppress(SolveError):  # without it, the shift counts as too large
            coarser = solve_on(bases[0].coarser(), baseline, start)
            start = start or coarser
        baseline = baseline.refined()
    while True:
        try:
            solution = solve_on(bases[0], baseline, start)
        except (SolveError, TooLargeError):
            if finest is not None:
                return finest
            if len(bases) == 1:
                raise
            bases, start = bases[1:2], None  # too coarse a basis may have no solution; one finer try tells
            continue
        measured, start = measure(equation, solution, coarser), solution
        finest = solution, measured
        if measured.wants_finer_quadrature and _affordable(bases[0], baseline.refined()):
            baseline = baseline.refined()
        elif not measured.within(bases[0].target_error) and len(bases) > 1:
            bases, coarser = bases[1:], solution
        else:
            return finest


def _affordable(basis: Basis, baseline: Baseline) -> bool:
    return baseline.successor_count <= min(_MOST_SUCCESSORS_A_NODE, _MOST_SUCCESSORS / basis.node_count)
