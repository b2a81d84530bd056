"""The paper's least squares on z = Φ·w (Eq. 11), or on v = Φ·w at α = 1.

With an average cost, the printed objective is minimised by w = 0. This one fixes the mean of z at 1 and fits

    κ·z(x) = exp((α−1)·q(x)/λ) · E[z(x′)],      κ = exp((α−1)·ρ/λ),

in w and κ together, by Gauss–Newton. With a goal, κ = 1, and z′ = 1 for a step into it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lmgtorch.baselines.base import Baseline
from lmgtorch.basis.base import Basis
from lmgtorch.basis.paper import PaperBasis
from lmgtorch.errors import InputError, SolveError
from lmgtorch.solvers.grid.backup import Backup
from lmgtorch.solvers.grid.equation import Equation, Solution
from lmgtorch.solvers.grid.solver import GridSolver, Method
from lmgtorch.task import Function, Task

_INVERSE_ITERATIONS = 100
_ADVICE = "Raise the temperature or the resolution, or use solver=spline, which works with v"


@dataclass(frozen=True, kw_only=True)
class Paper(GridSolver):
    name = "paper"

    def kind_of_basis(self, task: Task) -> type[Basis]:
        return PaperBasis

    def validate(self, task: Task, device: torch.device) -> None:
        super().validate(task, device)
        if self.tolerance is not None:
            raise InputError("tolerance does not apply to solver=paper, which solves by least squares")
        if task.horizon == "discounted":
            raise InputError("a discounted game is not linear in z, so solver=paper cannot solve it; use solver=spline")

    def method(self) -> Method:
        return _solve

    def memory(self, basis: Basis, baseline: Baseline, device: torch.device) -> int:
        return 8 * basis.node_count * (8 * basis.weight_count + baseline.successor_count * len(basis.space))


def _solve(
    equation: Equation,
    basis: Basis,
    baseline: Baseline,
    start: Function | None,
    max_steps: int,
    report: Callable[[float], None],
) -> Solution:
    task, exponent = equation.task, equation.game.exponent
    if equation.modelled.model.is_uncertain:
        raise InputError("on an uncertain model the game is not linear in z, so solver=paper cannot solve it")
    basis = PaperBasis(basis.space, basis.resolution, exponent)
    nodes = basis.nodes(equation.device)
    backup = Backup(equation, basis, baseline, nodes, reused=False)
    here, (ahead, ending) = basis.features(nodes), _expected_features(equation, basis, baseline, nodes)

    average_cost = 0.0
    if task.horizon == "first exit":
        decay = equation.game.desirability(backup.cost)
        weights = _least_squares(here - decay[:, None] * ahead, decay * ending if exponent else backup.cost)
    elif exponent:
        cheapest = backup.cost.min()
        decay = equation.game.desirability(backup.cost - cheapest)
        weights, eigenvalue = _principal_pair(here, decay[:, None] * ahead, max_steps)
        weights, average_cost = weights / (here @ weights).max(), float(cheapest + eigenvalue.log() / exponent)
    else:
        weights, average_cost = _passive_value(here, ahead, backup.cost)

    if exponent:
        _require_positive(basis.sampler(basis.space.grid([2 * n for n in basis.node_counts], equation.device))(weights))
    solution = Solution(basis, baseline, weights, average_cost)
    report(equation.relative_rms(backup(weights) - average_cost - solution(nodes)))
    return solution


def _expected_features(
    equation: Equation, basis: PaperBasis, baseline: Baseline, nodes: Tensor
) -> tuple[Tensor, Tensor]:
    """E[Φ(x′)] over the steps that go on, and the probability of those that end in the goal."""
    successors, log_weights, *_ = equation.successors(baseline, nodes)
    ahead, ending = nodes.new_zeros(len(nodes), basis.weight_count), nodes.new_ones(len(nodes))
    for states, weight in zip(successors.unbind(1), log_weights.exp(), strict=True):
        going_on = weight * ~equation.task.in_goal(states)
        ahead += going_on[:, None] * basis.features(states)
        ending -= going_on
    return ahead, ending


def _principal_pair(here: Tensor, ahead: Tensor, max_steps: int) -> tuple[Tensor, Tensor]:
    """The w and κ that minimise |κ·here·w − ahead·w| with z's mean at 1."""
    # Every eigenpair is a local minimum. No κ exceeds 1, so inverse iteration about 1 leads to the principal one.
    inverse = torch.linalg.lstsq(here - ahead, here, driver="gels").solution
    weights = _least_squares(here, here.new_ones(len(here)))
    for _ in range(_INVERSE_ITERATIONS):
        weights = inverse @ weights
        weights = weights / (here @ weights).mean()
    eigenvalue = (ahead @ weights).mean()
    normalisation = torch.cat([here.sum(0), here.new_zeros(1)])
    target = torch.cat([here.new_zeros(len(here)), here.new_tensor([len(here)])])
    for _ in range(max_steps):
        linearised = torch.column_stack([eigenvalue * here - ahead, here @ weights])
        weights, shift = _least_squares(torch.vstack([linearised, normalisation]), target).split(len(weights))
        eigenvalue = eigenvalue + shift[0]
        if shift.abs() < 1e-9:
            return weights, eigenvalue
    _require_positive(here @ weights)
    raise SolveError(f"the least squares on z did not converge in {max_steps} steps. {_ADVICE}")


def _passive_value(here: Tensor, ahead: Tensor, cost: Tensor) -> tuple[Tensor, float]:
    """Eq. 7 with an average cost: v + ρ = q + E[v′]. v's mean is fixed at 0."""
    equations = torch.column_stack([here - ahead, torch.ones_like(cost)])
    normalisation = torch.cat([here.sum(0), here.new_zeros(1)]) / math.sqrt(len(here))
    fitted = _least_squares(torch.vstack([equations, normalisation]), torch.cat([cost, cost.new_zeros(1)]))
    return fitted[:-1], float(fitted[-1])


def _least_squares(matrix: Tensor, target: Tensor) -> Tensor:
    solution: Tensor = torch.linalg.lstsq(matrix, target[:, None], driver="gels").solution
    return solution[:, 0]


def _require_positive(desirability: Tensor) -> None:
    share = float((~(desirability > 0)).double().mean())
    if share:
        raise SolveError(f"z is not positive on {100 * share:.2g}% of the states, so there is no v there. {_ADVICE}")
