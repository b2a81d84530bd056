"""The check of a solution's accuracy that every solver's answer passes through.

A small residual at the collocation states proves little, so it is measured between them, and with a finer
quadrature than the solve used. All figures are fractions: of the largest one-step cost, or of v for `shift`.
"""

import math
from typing import NamedTuple

from lmgtorch.errors import SolveError
from lmgtorch.solver.backup import Backup
from lmgtorch.solver.solution import Problem, Solution

# On the paper's pendulum a residual of 6% leaves u within a few percent, and one of 25% does not.
LIMIT = 0.15
_QUADRATURE_TARGET = 0.005
_RIPPLE_TARGET = 0.03
# On a coarse grid with a goal the residual may instead be this share of v, if the controller then proves itself.
_SHARE_OF_VALUE, _PROVING_ARRIVALS = 0.05, 0.9
_PROBES = 2048


class Accuracy(NamedTuple):
    residual: float
    quadrature: float
    """The part of the residual that a finer quadrature reveals."""
    shift: float = 0.0
    """With a goal, how far v moved from the solve before."""
    ripple: float = 0.0
    """Within a step of a goal, what a finer quadrature changes, as a fraction of how much v varies there."""
    leeway: float = 1.0
    """How many times the usual bound the residual may be."""

    @property
    def wants_finer_quadrature(self) -> bool:
        return self.quadrature > _QUADRATURE_TARGET or self.ripple > _RIPPLE_TARGET

    def within(self, bound: float) -> bool:
        return self.residual <= self.leeway * bound and self.shift <= bound


def measure(problem: Problem, solution: Solution, coarser: Solution | None) -> Accuracy:
    basis, baseline, weights, average_cost = solution
    probes = problem.task.state.scatter(_PROBES, problem.device)
    probes = probes[~problem.task.in_goal(probes)]
    backups = [Backup(problem, basis, rule, probes, reused=False) for rule in (baseline, baseline.refined())]
    as_solved, finer = (backup(weights) for backup in backups)
    value = solution.value(probes)
    residual, quadrature = finer - average_cost - value, finer - as_solved
    if problem.task.goal is None and not problem.task.bounded:
        return Accuracy(problem.relative_rms(residual), problem.relative_rms(quadrature))
    # v jumps at a goal's edge and wherever the actions' limits decide the outcome, and the residual near a jump
    # is large on any grid. The median looks past them. What they cost shows in how v differs from a coarser solve.
    away = backups[1].exit_probability() < 1e-4
    medians = [
        float(part[away].abs().median()) / problem.cost_scale if away.any() else 0.0 for part in (residual, quadrature)
    ]
    if problem.task.goal is None:
        return Accuracy(*medians)
    shift = (
        math.inf if coarser is None else float((value - coarser.value(probes)).abs().median() / value.abs().median())
    )
    ripple = float(quadrature[~away].square().mean().sqrt() / value[~away].std()) if (~away).sum() > 1 else 0.0
    # Between the nodes of a coarse grid v is off by a share of itself, and a far goal makes that many steps' cost.
    is_coarse = problem.task.bounded and problem.task.state.is_large
    leeway = max(_SHARE_OF_VALUE * float(value.abs().median()) / problem.cost_scale / LIMIT, 1) if is_coarse else 1
    return Accuracy(medians[0], medians[1], shift, ripple, leeway)


def require_proof(problem: Problem, accuracy: Accuracy, solution: Solution, arrivals: float | None) -> None:
    if accuracy.residual > LIMIT and (arrivals or 0) < _PROVING_ARRIVALS:
        raise SolveError(complaint(problem, accuracy._replace(leeway=1), solution))


def complaint(problem: Problem, accuracy: Accuracy, solution: Solution) -> str:
    finer = [round(1.5 * count) for count in solution.basis.resolution]
    advice = f"Raise the resolution (try {finer}) or the temperature, or narrow the ranges"
    if problem.task.goal is not None:
        advice += ". Lower alpha if it is near 1, and check that the goal can be reached and spans several nodes"
    if accuracy.quadrature > LIMIT:
        return (
            f"the baseline's {solution.baseline.successor_count} successors cannot represent a control this strong: "
            f"their error is {accuracy.quadrature:.0%} of the largest one-step cost, and {LIMIT:.0%} is the limit. "
            "Raise the temperature or sigma, or narrow the ranges"
        )
    if accuracy.residual <= accuracy.leeway * LIMIT:
        moved = f"v moves by {accuracy.shift:.0%} from" if accuracy.shift < math.inf else "it cannot be solved on"
        return f"a {solution.basis} basis does not resolve the goal: {moved} a coarser grid. {advice}"
    return (
        f"the residual between the collocation states of a {solution.basis} basis is {accuracy.residual:.0%} of the "
        f"largest one-step cost, and {LIMIT:.0%} is the limit. {advice}"
    )
