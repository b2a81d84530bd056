"""Value iteration for large multilinear grids. It needs two dozen vectors where Newton's method needs hundreds.

Plain value iteration is slow for three reasons, and each has its cure:
- Values must spread across the grid, so the first guess is the answer on a coarser grid.
- A state that mostly maps to itself converges slowly. Every third iteration solves for its self-transition exactly.
- v as a whole converges along a few slow modes, which Anderson's method extrapolates.
Iterations are grouped in rounds, and rounds in steps. While steps end no better than the best one so far, every other
step uses plain iterations, which cannot increase the residual.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lmgtorch.baselines.base import Baseline
from lmgtorch.basis.base import Basis
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.errors import SolveError
from lmgtorch.game import Game
from lmgtorch.solvers.checkpoint import Checkpoint, Saved
from lmgtorch.solvers.grid.anderson import Anderson
from lmgtorch.solvers.grid.equation import Equation, Solution, usable_bytes
from lmgtorch.solvers.grid.solver import GridSolver, Method
from lmgtorch.solvers.grid.tabled_backup import TabledBackup, working_bytes
from lmgtorch.task import Function, Task

TOLERANCE = 1e-3
_ITERATIONS_A_ROUND, _ROUNDS_A_STEP = 9, 12
_VECTORS = 12 + _ROUNDS_A_STEP
_RELAX_EVERY, _LOCAL_STEPS, _LONGEST_STAY = 3, 3, 100
_COARSEST, _COARSE_STEPS = 100_000, 2
# The kernel works in float32, at nearly twice the speed, while a rounding is under this share of the tolerance.
_MOST_ROUNDING = 0.03


@dataclass(frozen=True, kw_only=True)
class ValueIteration(GridSolver):
    name = "value_iteration"

    def kind_of_basis(self, task: Task) -> type[Basis]:
        return Multilinear

    def method(self) -> Method:
        return _Method()

    def memory(self, basis: Basis, baseline: Baseline, device: torch.device) -> int:
        return _memory(basis, baseline, device)


def _memory(basis: Basis, baseline: Baseline, device: torch.device) -> int:
    assert isinstance(basis, Multilinear)
    return working_bytes(basis, baseline, device) + 8 * _VECTORS * basis.weight_count


class _Method:
    """It keeps its last table, for the solve without the discount that follows."""

    def __init__(self) -> None:
        self._last: TabledBackup | None = None

    def __call__(
        self,
        equation: Equation,
        basis: Basis,
        baseline: Baseline,
        start: Function | None,
        max_steps: int,
        report: Callable[[float], None],
    ) -> Solution:
        assert isinstance(basis, Multilinear)
        if start is None:
            start = _coarse_answer(equation, basis, baseline)
        if self._last is None or self._last.basis is not basis:
            self._last = None  # before the next is made
            self._last = _backup(equation, basis, baseline)
        iteration = _Iteration(equation, self._last, baseline)
        reached = iteration.run(start, max_steps, report)
        if not reached.size < TOLERANCE:
            raise SolveError(
                f"the solve did not converge in {max_steps} steps on a {basis} basis: an iteration's change still "
                f"spans {reached.size:.2g} of the largest one-step cost. Raise the temperature or max_steps, or set a "
                "discount"
            )
        return iteration.solution(reached)


def _backup(equation: Equation, basis: Multilinear, baseline: Baseline) -> TabledBackup:
    spare = usable_bytes(equation.device, equation.memory_gb) - _memory(basis, baseline, equation.device)
    return TabledBackup(equation, basis, baseline, spare)


def _coarse_answer(equation: Equation, basis: Multilinear, baseline: Baseline) -> Function | None:
    coarse = basis.halved()
    if basis.node_count < _COARSEST or coarse.node_count == basis.node_count:
        return None
    start = _coarse_answer(equation, coarse, baseline)
    iteration = _Iteration(equation, _backup(equation, coarse, baseline), baseline)
    return iteration.solution(iteration.run(start, _COARSE_STEPS, lambda _: None)).value


class _Iterate(NamedTuple):
    values: Tensor
    size: float
    """The span of T v − v, over the largest one-step cost."""
    gain: float
    """What T adds to the lowest value, where only differences of v matter."""


class _Iteration:
    def __init__(self, equation: Equation, backup: TabledBackup, baseline: Baseline) -> None:
        self._equation, self._backup, self._baseline, self._game = equation, backup, baseline, equation.game
        self._discount = equation.game.discount**baseline.lookahead
        self._is_relative, self._dtype = equation.task.goal is None, torch.float64

    def run(self, start: Function | None, max_steps: int, report: Callable[[float], None]) -> _Iterate:
        backup, equation = self._backup, self._equation
        description = [dataclasses.asdict(self._game), str(backup.basis), self._discount, equation.cost_scale]
        checkpoint = Checkpoint(equation.checkpoints, description, backup.tensors)
        saved = checkpoint.load()
        values, sizes = (
            (self._first_values(start), [])
            if saved is None
            else (saved.tensors["values"].to(equation.device), saved.progress)
        )
        reached = self._measure(values)
        sizes = sizes or [reached.size]
        for size in sizes:
            report(size)
        while not reached.size < TOLERANCE and len(sizes) <= max_steps:
            # Only the residuals so far decide, so that a resumed solve takes the same steps.
            reached = self._step(reached.values, accelerate=len(sizes) % 2 == 1 or sizes[-1] <= min(sizes))
            sizes.append(reached.size)
            if not math.isfinite(reached.size):
                raise SolveError(f"v overflowed on a {backup.basis} basis; check the cost, or set a discount")
            checkpoint.offer(Saved({"values": reached.values}, sizes), is_last=reached.size < TOLERANCE)
            report(reached.size)
        return reached

    def solution(self, reached: _Iterate) -> Solution:
        values, basis = reached.values, self._backup.basis
        is_average = self._equation.task.horizon == "average cost"
        if self._is_relative:
            values = values + (-values.min() if is_average else reached.gain / (1 - self._discount))
        return Solution(basis, self._baseline, basis.fitter(values.device)(values), reached.gain * is_average)

    def _first_values(self, start: Function | None) -> Tensor:
        values, basis = torch.zeros_like(self._backup.cost), self._backup.basis
        if start is not None:
            for rows in torch.arange(len(values), device=values.device).split(basis.chunk_size):
                values[rows] = start(basis.space.grid_rows(basis.node_counts, rows))
        return values - values.min() if self._is_relative else values.masked_fill(self._backup.pinned, 0)

    def _step(self, values: Tensor, *, accelerate: bool) -> _Iterate:
        anderson = Anderson()
        for rounds in range(1, _ROUNDS_A_STEP + 1):
            result = values
            for iteration in range(_ITERATIONS_A_ROUND):
                result, reached = self._iterate(result, relax=accelerate and iteration % _RELAX_EVERY == 0)
                if reached.size < TOLERANCE:
                    return self._measure(reached.values)
            if self._is_relative:
                result -= (result - values).mean()
            # Half a step keeps plain iterations from cycling.
            values = (
                anderson(values, result, extrapolate=rounds < _ROUNDS_A_STEP)
                if accelerate
                else result.lerp(reached.values, 0.5)
            )
        return self._measure(values)

    def _measure(self, values: Tensor) -> _Iterate:
        """Also chooses the precision for the step that starts here."""
        game = self._game
        largest = float(values.abs().max()) + (game.temperature / (1 - game.alpha) if game.alpha < 1 else 0)
        rounding = torch.finfo(torch.float32).eps * largest / self._equation.cost_scale
        self._dtype = torch.float32 if rounding < _MOST_ROUNDING * TOLERANCE else torch.float64
        return self._iterate(values, relax=False)[1]

    def _iterate(self, values: Tensor, *, relax: bool) -> tuple[Tensor, _Iterate]:
        """The next values, and how these ones stand."""
        backup = self._backup
        change = backup(self._game, values, self._dtype)
        gain = change[values.argmin()].clone() if self._is_relative else change.new_zeros(())
        low, high = change.sub_(gain).aminmax()
        size = float(high.clamp(min=0) - low.clamp(max=0)) / self._equation.cost_scale
        if relax:
            outcomes, own = backup.sticky_outcomes(self._game)
            change[backup.sticky] = _own_change(
                self._game, outcomes, self._discount * own, backup.log_weights, change[backup.sticky]
            )
        return change.add_(values), _Iterate(values, size, float(gain))


def _own_change(game: Game, outcomes: Tensor, own: Tensor, log_weights: Tensor, residual: Tensor) -> Tensor:
    """The change that meets each state's equation if all others stay: δ = residual + S[y + own·δ] − S[y].

    A small leak keeps it finite where every action stays. S is concave, so Newton's steps converge from above.
    """
    leak, change = 1 / _LONGEST_STAY, torch.zeros_like(residual)
    target = (1 + leak) * residual - game.quick_soft_expectation(outcomes.T, log_weights[:, None])
    for _ in range(_LOCAL_STEPS):
        moved = torch.addcmul(outcomes, own, change[:, None])
        excess = target + game.quick_soft_expectation(moved.T, log_weights[:, None]) - (1 + leak) * change
        change = change + excess / (1 + leak - (game.joint_tilt(moved, log_weights) * own).sum(-1))
    return change
