"""Solve again with a finer quadrature or a finer basis, whichever is at fault, until the answer is accurate."""

from collections.abc import Callable
from contextlib import suppress

from lmgtorch.basis.base import Basis
from lmgtorch.control.baseline import Baseline
from lmgtorch.errors import SolveError, TooLargeError
from lmgtorch.solver import accuracy
from lmgtorch.solver.accuracy import Accuracy
from lmgtorch.solver.solution import Problem, Solution, ValueFunction

_MOST_SUCCESSORS_A_NODE = 300
_MOST_SUCCESSORS = 1_500_000


def refine(
    problem: Problem,
    solve_on: Callable[[Basis, Baseline, ValueFunction | None], Solution],
    bases: list[Basis],
    baseline: Baseline,
    start: ValueFunction | None,
) -> tuple[Solution, Accuracy]:
    """The first solution that meets the target or, failing that, the last that is within the limit."""
    coarser = acceptable = None
    if problem.task.goal is not None:
        with suppress(SolveError):  # without it the accuracy check fails, and says so
            coarser = solve_on(bases[0].coarser(), baseline, start)
            start = start or coarser.value
        baseline = baseline.refined()
    while True:
        try:
            solution = solve_on(bases[0], baseline, start)
        except (SolveError, TooLargeError):
            if acceptable is not None:
                return acceptable
            if len(bases) == 1:
                raise
            bases, start = bases[1:2], None  # too coarse a basis may have no solution; one finer try tells
            continue
        measured, start = accuracy.measure(problem, solution, coarser), solution.value
        if measured.within(accuracy.LIMIT):
            acceptable = solution, measured
        if measured.wants_finer_quadrature and _affordable(bases[0], baseline.refined()):
            baseline = baseline.refined()
        elif not measured.within(bases[0].target_error) and len(bases) > 1:
            bases, coarser = bases[1:], solution
        elif measured.within(accuracy.LIMIT):
            return solution, measured
        else:
            raise SolveError(accuracy.complaint(problem, measured, solution))


def _affordable(basis: Basis, baseline: Baseline) -> bool:
    return baseline.successor_count <= min(_MOST_SUCCESSORS_A_NODE, _MOST_SUCCESSORS / basis.node_count)
