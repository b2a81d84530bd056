"""Value iteration for multilinear grids, accelerated in the way that suits the size of the table of successors.

Values must spread across the grid, so the first guess for a large one is the answer on a coarser grid. While steps end
no better than the best one so far, every other step uses plain iterations, which cannot increase the residual.
"""

import dataclasses
import math
from dataclasses import dataclass

import torch

from lmgtorch.baselines.base import Baseline
from lmgtorch.basis.base import Basis
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.errors import SolveError
from lmgtorch.solvers.checkpoint import Checkpoint, Saved
from lmgtorch.solvers.grid.compact_table import CompactTable, working_bytes
from lmgtorch.solvers.grid.equation import Equation, Solution, usable_bytes, values_at_nodes
from lmgtorch.solvers.grid.matrix_table import MatrixTable, matrix_bytes
from lmgtorch.solvers.grid.solver import GridSolver, Method, Report
from lmgtorch.solvers.grid.successor_table import Iterate, SuccessorTable
from lmgtorch.task import Function, Task

MOST_STORED_ENTRIES = 100_000_000
_COARSEST, _COARSE_STEPS = 100_000, 2
_EFFORT_NEAR_THE_END = 4


@dataclass(frozen=True, kw_only=True)
class ValueIteration(GridSolver):
    name = "value_iteration"
    default_tolerance = 1e-3

    def kind_of_basis(self, task: Task) -> type[Basis]:
        return Multilinear

    def method(self) -> Method:
        return _Method()

    def memory(self, basis: Basis, baseline: Baseline, device: torch.device) -> int:
        assert isinstance(basis, Multilinear)
        return working_bytes(basis, baseline, device)


class _Method:
    """It keeps its last table, for the solve without the discount that follows."""

    def __init__(self) -> None:
        self._last: SuccessorTable | None = None

    def __call__(
        self,
        equation: Equation,
        basis: Basis,
        baseline: Baseline,
        start: Function | None,
        max_steps: int,
        report: Report,
    ) -> Solution:
        assert isinstance(basis, Multilinear)
        if start is None:
            start = _coarse_answer(equation, basis, baseline)
        if self._last is None or self._last.basis is not basis:
            self._last = None  # before the next is made
            self._last = _table(equation, basis, baseline)
        reached = _iterate(equation, self._last, start, max_steps, report)
        if not reached.size < equation.tolerance:
            raise SolveError(
                f"the solve did not converge in {max_steps} steps on a {basis} basis: an iteration's change still "
                f"spans {reached.size:.2g} of the largest one-step cost. Raise the temperature or max_steps, and "
                f"check that {equation.condition}"
            )
        return _solution(equation, self._last, reached)


def _table(equation: Equation, basis: Multilinear, baseline: Baseline) -> SuccessorTable:
    spare = usable_bytes(equation.device, equation.memory_gb) - working_bytes(basis, baseline, equation.device)
    entries = basis.node_count * baseline.successor_count * basis.numbers_per_state
    fits = entries <= MOST_STORED_ENTRIES and matrix_bytes(basis, baseline) <= spare
    return (MatrixTable if fits else CompactTable)(equation, basis, baseline)


def _coarse_answer(equation: Equation, basis: Multilinear, baseline: Baseline) -> Solution | None:
    coarse = basis.halved()
    if basis.node_count < _COARSEST or coarse.node_count == basis.node_count:
        return None
    start, table = _coarse_answer(equation, coarse, baseline), _table(equation, coarse, baseline)
    return _solution(equation, table, _iterate(equation, table, start, _COARSE_STEPS, lambda _: None))


def _iterate(
    equation: Equation, table: SuccessorTable, start: Function | None, max_steps: int, report: Report
) -> Iterate:
    description = [dataclasses.asdict(equation.game), str(table.basis), table.baseline.lookahead, equation.cost_scale]
    checkpoint = Checkpoint(equation.checkpoints, [*description, equation.tolerance], table.tensors)
    if (saved := checkpoint.load()) is not None:
        values = saved.tensors["values"].to(equation.device)
    elif start is None:
        values = torch.zeros_like(table.cost)
    else:
        values = values_at_nodes(start, table.basis, equation.device)
        values = values - values.min() if equation.task.goal is None else values.masked_fill(table.pinned, 0)
    reached = table.measure(equation, values)
    sizes = [reached.size] if saved is None else saved.progress
    is_near = isinstance(start, Solution) and start.basis is table.basis
    for size in sizes:
        report(size)
    while not reached.size < equation.tolerance and len(sizes) <= max_steps:
        # Only the residuals so far decide, so that a resumed solve takes the same steps.
        accelerate = len(sizes) % 2 == 1 or sizes[-1] <= min(sizes)
        reached = table.step(equation, reached, len(sizes) + _EFFORT_NEAR_THE_END * is_near, accelerate=accelerate)
        sizes.append(reached.size)
        if not math.isfinite(reached.size):
            raise SolveError(f"v overflowed on a {table.basis} basis; check the cost, or set a discount")
        checkpoint.offer(Saved({"values": reached.values}, sizes), is_last=reached.size < equation.tolerance)
        report(reached.size)
    return reached


def _solution(equation: Equation, table: SuccessorTable, reached: Iterate) -> Solution:
    values, average_cost = reached.values, 0.0
    forgetting = 1 - equation.game.discount**table.baseline.lookahead
    if equation.task.horizon == "average cost":
        lowest = float(values.min())
        # If the horizon is cut, shifting v also changes what a backup adds to it.
        values, average_cost = values - lowest, reached.gain + forgetting * lowest
    elif equation.task.goal is None:
        values = values + reached.gain / forgetting
    return Solution(table.basis, table.baseline, table.basis.fitter(values.device)(values), average_cost, values)
