"""Measure a solution's error between the nodes, to decide whether a finer grid or quadrature is needed.

A small residual at the nodes proves little, so it is measured between them, and with a finer quadrature than the solve
used. These figures only guide refinement. Whether an answer is accepted depends on its rollouts.
"""

import math
from typing import NamedTuple

from lmgtorch.solvers.grid.backup import Backup
from lmgtorch.solvers.grid.equation import Equation, Solution

_QUADRATURE_TARGET = 0.005
_GOAL_QUADRATURE_TARGET = 0.03
_PROBES = 2048


class Residuals(NamedTuple):
    residual: float
    """As a fraction of the largest one-step cost."""
    quadrature: float
    """The part of the residual that a finer quadrature reveals."""
    shift: float = 0.0
    """With a goal, how far v moved from the solve on a coarser grid, as a fraction of v."""
    quadrature_at_goal: float = 0.0
    """Within a step of a goal, what a finer quadrature changes, as a fraction of how much v varies there."""

    @property
    def wants_finer_quadrature(self) -> bool:
        return self.quadrature > _QUADRATURE_TARGET or self.quadrature_at_goal > _GOAL_QUADRATURE_TARGET

    def within(self, bound: float) -> bool:
        return max(self.residual, self.shift) <= bound


def measure(equation: Equation, solution: Solution, coarser: Solution | None) -> Residuals:
    basis, baseline, weights, task = solution.basis, solution.baseline, solution.weights, equation.task
    probes = task.state.scatter(_PROBES, equation.device)
    probes = probes[~task.in_goal(probes)]
    backup = Backup(equation, basis, baseline, probes, reused=False)
    as_solved = finer = backup(weights)
    if baseline.refined() is not baseline:
        backup = Backup(equation, basis, baseline.refined(), probes, reused=False)
        finer = backup(weights)
    value = solution(probes)
    residual, quadrature = finer - solution.average_cost - value, finer - as_solved
    if task.goal is None and not task.bounded:
        return Residuals(equation.relative_rms(residual), equation.relative_rms(quadrature))
    # v jumps at a goal's edge and wherever the actions' limits decide the outcome, and the residual near a jump
    # is large on any grid. The median looks past them. What they cost shows in how v differs from a coarser solve.
    away = backup.exit_probability() < 1e-4
    medians = [
        float(part[away].abs().median()) / equation.cost_scale if away.any() else 0.0 for part in (residual, quadrature)
    ]
    if task.goal is None:
        return Residuals(*medians)
    shift = math.inf if coarser is None else float((value - coarser(probes)).abs().median() / value.abs().median())
    at_goal = float(quadrature[~away].square().mean().sqrt() / value[~away].std()) if (~away).sum() > 1 else 0.0
    return Residuals(medians[0], medians[1], shift, at_goal)
