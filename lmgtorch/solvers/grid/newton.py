"""Newton's method on the values y at the collocation states: y + ρ = T(fit y).

Its derivative is an expectation under the Eq. 9 chain, so a full step is a step of policy iteration. Far
from the answer that chain can be all but absorbing, and a basis that is not monotone makes full steps unsafe.
So each step is damped as if it looked only 1/μ time steps ahead, and μ falls as the linear model proves good.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from lmgtorch.baselines.base import Baseline
from lmgtorch.basis.base import Basis, LinearMap
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.basis.rbf import RBF
from lmgtorch.basis.spline import Spline
from lmgtorch.errors import InputError, SolveError
from lmgtorch.solvers.grid.actions import actions_of
from lmgtorch.solvers.grid.backup import MOST_PREPARED_ENTRIES, Backup
from lmgtorch.solvers.grid.equation import Equation, Solution
from lmgtorch.solvers.grid.gmres import gmres
from lmgtorch.solvers.grid.solver import GridSolver, Method
from lmgtorch.task import Function, Task

_KRYLOV_VECTORS = 200
_BASES: dict[str, type[Basis]] = {basis.name: basis for basis in (Multilinear, Spline, RBF)}


@dataclass(frozen=True, kw_only=True)
class Newton(GridSolver):
    """Args:
    basis: "multilinear", "spline" or "rbf". The default is the first with limits on the actions, else the second.
    """

    name = "newton"
    basis: str | None = None

    def kind_of_basis(self, task: Task) -> type[Basis]:
        name = actions_of(task).bases[0] if self.basis is None else self.basis
        if not isinstance(name, str) or name not in _BASES:
            raise InputError(f"basis must be one of {', '.join(_BASES)}, not {name!r}")
        return _BASES[name]

    def method(self) -> Method:
        return _solve

    def memory(self, basis: Basis, baseline: Baseline, device: torch.device) -> int:
        successors = basis.node_count * baseline.successor_count
        prepared = 18 * min(successors * basis.numbers_per_state, MOST_PREPARED_ENTRIES)
        vectors = 8 * (basis.node_count * (_KRYLOV_VECTORS + 20) + 4 * basis.weight_count)
        return prepared + vectors + 8 * successors * (len(basis.space) + 4) + basis.fitting_bytes


def _solve(
    equation: Equation,
    basis: Basis,
    baseline: Baseline,
    start: Function | None,
    max_steps: int,
    report: Callable[[float], None],
) -> Solution:
    nodes, fit = basis.nodes(equation.device), basis.fitter(equation.device)
    backup = Backup(equation, basis, baseline, nodes, reused=True)
    # With an average cost, ρ takes up the residual's mean, and v's own mean is left alone.
    drop_mean = _drop_mean if equation.task.horizon == "average cost" else _unchanged

    values = torch.zeros_like(backup.cost) if start is None else start(nodes)
    damping = 0.1 if start is None else 1e-3
    change = backup(fit(values)) - values
    size = equation.relative_rms(drop_mean(change))
    report(size)
    for _ in range(max_steps):
        if size < equation.tolerance:
            break
        residual = drop_mean(change)
        operator = partial(_damped, backup.derivative(fit(values)), fit, drop_mean, damping)
        step, left, reduction = gmres(
            operator, residual, reduction=0.02, vectors=_KRYLOV_VECTORS, check_every=20, cycles=3
        )
        trial = backup(fit(values + step)) - (values + step)
        predicted = left + damping * step
        surprise = equation.relative_rms(drop_mean(trial) - predicted) / size
        if surprise < 2 and reduction < 0.9:  # written so that NaN rejects the step
            values, change = values + step, trial
            size = equation.relative_rms(drop_mean(change))
            damping *= 0.1 if surprise < 0.1 else 0.3 if surprise < 0.5 else 1
        else:
            damping = max(8 * damping, 1e-4)
        report(size)
    if not size < equation.tolerance:
        raise SolveError(
            f"the solve did not converge in {max_steps} steps on a {basis} basis: the residual is still {size:.2g} of "
            "the largest one-step cost. Raise the temperature, the resolution or max_steps, and check that "
            f"{equation.condition}"
        )
    if equation.task.horizon != "average cost":
        return Solution(basis, baseline, fit(values), 0.0)
    lowest = basis.sampler(nodes)(fit(values)).min()
    values = values - lowest
    return Solution(basis, baseline, fit(values), float((backup(fit(values)) - values).mean()))


def _damped(derivative: LinearMap, fit: LinearMap, drop_mean: LinearMap, damping: float, step: Tensor) -> Tensor:
    return drop_mean((1 + damping) * step - derivative(fit(step)))


def _drop_mean(values: Tensor) -> Tensor:
    return values - values.mean()


def _unchanged(values: Tensor) -> Tensor:
    return values
