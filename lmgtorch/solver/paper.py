"""The paper's least squares on z = Φ·w (Eq. 11), or on v = Φ·w at α = 1.

With an average cost, the printed objective is minimised by w = 0. This one fixes the mean of z at 1 and fits

    κ·z(x) = exp((α−1)·q(x)/λ) · E[z(x′)],      κ = exp((α−1)·ρ/λ),

in w and κ together, by Gauss–Newton. With a goal, κ = 1, and z′ = 1 for a step into it.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from lmgtorch.basis.base import Basis
from lmgtorch.basis.paper import PaperBasis
from lmgtorch.control.baseline import Baseline
from lmgtorch.errors import InputError, SolveError
from lmgtorch.solver.backup import Backup
from lmgtorch.solver.solution import Problem, Solution, ValueFunction

_INVERSE_ITERATIONS = 100
_ADVICE = "Raise the temperature or the resolution, or use solver=spline, which works with v"


def memory(basis: Basis, baseline: Baseline, device: torch.device) -> int:
    return 8 * basis.node_count * (8 * basis.weight_count + baseline.successor_count * len(basis.space))


def solve(
    problem: Problem,
    basis: Basis,
    baseline: Baseline,
    start: ValueFunction | None,
    max_steps: int,
    report: Callable[[float], None],
) -> Solution:
    task, exponent = problem.task, problem.game.exponent
    if task.horizon == "discounted":
        raise InputError("a discounted game is not linear in z, so solver=paper cannot solve it; use solver=spline")
    basis = PaperBasis(basis.space, basis.resolution, exponent)
    nodes = basis.nodes(problem.device)
    backup = Backup(problem, basis, baseline, nodes, reused=False)
    here, (ahead, ending) = basis.features(nodes), _expected_features(problem, basis, baseline, nodes)

    average_cost = 0.0
    if task.horizon == "first exit":
        decay = problem.game.desirability(backup.cost)
        weights = _least_squares(here - decay[:, None] * ahead, decay * ending if exponent else backup.cost)
    elif exponent:
        cheapest = backup.cost.min()
        decay = problem.game.desirability(backup.cost - cheapest)
        weights, eigenvalue = _principal_pair(here, decay[:, None] * ahead, max_steps)
        weights, average_cost = weights / (here @ weights).max(), float(cheapest + eigenvalue.log() / exponent)
    else:
        weights, average_cost = _passive_value(here, ahead, backup.cost)

    if exponent:
        _require_positive(basis.sampler(basis.space.grid([2 * n for n in basis.node_counts], problem.device))(weights))
    solution = Solution(basis, baseline, weights, average_cost)
    report(problem.relative_rms(backup(weights) - average_cost - solution.value(nodes)))
    return solution


def _expected_features(problem: Problem, basis: PaperBasis, baseline: Baseline, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """E[Φ(x′)] over the steps that go on, and the probability of those that end in the goal."""
    successors, log_weights, _ = baseline.successors(problem.checked_model, nodes)
    ahead, ending = nodes.new_zeros(len(nodes), basis.weight_count), nodes.new_ones(len(nodes))
    for states, weight in zip(successors.unbind(1), log_weights.exp(), strict=True):
        going_on = weight * ~problem.task.in_goal(states)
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
