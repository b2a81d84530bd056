"""The check of a solution's accuracy that every solver's answer passes through.

A small residual at the collocation states proves little, so it is measured between them, and with a finer
quadrature than the solve used. All figures are fractions: of the largest one-step cost, or of v for `shift`.
"""

from typing import NamedTuple

from torch import Tensor

from lmgtorch.solver.backup import Backup
from lmgtorch.solver.solution import Problem, Solution

# On the paper's pendulum a residual of 6% leaves u within a few percent, and one of 25% does not.
LIMIT = 0.15
TARGET = 0.03
QUADRATURE_TARGET = 0.005
_PROBES = 2048


class Accuracy(NamedTuple):
    residual: float
    quadrature: float
    """The part of the residual that a finer quadrature reveals."""
    shift: float
    """With a goal, how far v moved from the solve before. Otherwise 0."""

    def within(self, bound: float) -> bool:
        return self.residual <= bound and self.shift <= bound


def measure(problem: Problem, solution: Solution, coarser: Solution | None) -> Accuracy:
    basis, baseline, weights, average_cost = solution
    probes = problem.task.state.scatter(_PROBES, problem.device)
    probes = probes[~problem.task.in_goal(probes)]
    as_solved, finer = (
        Backup(problem, basis, rule, probes, reused=False)(weights) for rule in (baseline, baseline.refined())
    )
    value = solution.value(probes)
    residual = finer - average_cost - value
    if problem.task.goal is None:
        return Accuracy(problem.relative_rms(residual), problem.relative_rms(finer - as_solved), 0.0)
    # v jumps at a goal's edge, so the residual there is large on any grid. The median looks past the edge,
    # and what the edge costs in accuracy shows in how v changes with the grid.
    shift = float("inf") if coarser is None else float((value - coarser.value(probes)).norm() / value.norm())
    return Accuracy(_median(problem, residual), _median(problem, finer - as_solved), shift)


def _median(problem: Problem, residual: Tensor) -> float:
    return float(residual.abs().median()) / problem.cost_scale


def complaint(accuracy: Accuracy, solution: Solution) -> str:
    finer = [round(1.5 * count) for count in solution.basis.resolution]
    advice = f"Raise the resolution (try {finer}) or the temperature, or narrow the ranges"
    if accuracy.quadrature > LIMIT:
        return (
            f"the baseline's {solution.baseline.successor_count} successors cannot represent a control this strong: "
            f"their error is {accuracy.quadrature:.0%} of the largest one-step cost, and {LIMIT:.0%} is the limit. "
            "Raise the temperature or sigma, or narrow the ranges"
        )
    if accuracy.residual <= LIMIT:
        moved = f"v moves by {accuracy.shift:.0%} from" if accuracy.shift < float("inf") else "it cannot be solved on"
        return (
            f"a {solution.basis} basis does not resolve the goal: {moved} a coarser grid. {advice}, or widen the goal"
        )
    return (
        f"the residual between the collocation states of a {solution.basis} basis is {accuracy.residual:.0%} of the "
        f"largest one-step cost, and {LIMIT:.0%} is the limit. {advice}"
    )
