"""What the solvers on a grid share: their options, the refinement of the grid, and the making of the policy."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch

from lmgtorch import checks
from lmgtorch.baselines.base import Baseline
from lmgtorch.baselines.uncertain import on_model, plain
from lmgtorch.basis.base import Basis
from lmgtorch.errors import InputError, SolveError, TooLargeError
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.base import Solver
from lmgtorch.solvers.checkpoint import Checkpoints
from lmgtorch.solvers.grid.actions import FINE_GRID_AXES, actions_of
from lmgtorch.solvers.grid.equation import Equation, Solution, usable_bytes
from lmgtorch.solvers.grid.refinement import refine
from lmgtorch.solvers.grid.residuals import measure
from lmgtorch.solvers.handover import with_local_law
from lmgtorch.solvers.problem import Problem
from lmgtorch.task import Function, Task
from lmgtorch.values.grid import GridValue

LONG_HORIZON = 10_000  # steps
_SMALL_RESIDUAL, _ROUGH_TOLERANCE = 0.03, 1e-3

Report = Callable[[float], None]
Method = Callable[[Equation, Basis, Baseline, Function | None, int, Report], Solution]
"""From an equation, a basis, a baseline, a first guess and the most steps to take, to the solution."""


@dataclass(frozen=True, kw_only=True)
class GridOptions:
    """Args:
    resolution: Nodes or centres along each state axis. By default it is raised until the residual is small.
    action_nodes: Nodes along each action axis that is not a Choice.
    lookahead: With limits, the steps for which an action is held when planning. The default suits the grid.
    tolerance: The residual at which a solve ends, as a share of the largest one-step cost.
    max_steps: The most steps of one solve on one grid.
    local_law: Whether the local law takes over near the target, in a task that has one.
    memory_gb: What the solve may take. The default is all that is free.
    checkpoint_seconds: The least time between two saves of a long solve.
    """

    resolution: int | Sequence[int] | None = None
    action_nodes: int | None = None
    lookahead: int | None = None
    tolerance: float | None = None
    max_steps: int = 150
    local_law: bool = True
    memory_gb: float | None = None
    checkpoint_seconds: float = 30.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_steps", checks.whole("max_steps", self.max_steps, least=1))
        if self.lookahead is not None:
            object.__setattr__(self, "lookahead", checks.whole("lookahead", self.lookahead, least=1))
        for name in ("tolerance", "memory_gb"):
            if getattr(self, name) is not None:
                checks.positive(name, getattr(self, name))
        checks.flag("local_law", self.local_law)
        checks.finite("checkpoint_seconds", self.checkpoint_seconds)


@dataclass(frozen=True, kw_only=True)
class GridSolver(GridOptions, Solver):
    name: ClassVar[str]
    default_tolerance: ClassVar[float] = 1e-6

    @abstractmethod
    def kind_of_basis(self, task: Task) -> type[Basis]: ...

    @abstractmethod
    def method(self) -> Method:
        """A new one for each solve, since a method may keep its tables from one call to the next."""

    @abstractmethod
    def memory(self, basis: Basis, baseline: Baseline, device: torch.device) -> int: ...

    def bases(self, task: Task) -> list[Basis]:
        """Those to try, coarsest first."""
        kind, actions = self.kind_of_basis(task), actions_of(task)
        if kind.name not in actions.bases:
            names = ", ".join(actions.bases)
            raise InputError(f"solver {kind.name!r} does not apply to {actions.description}; choose from auto, {names}")
        resolutions = kind.default_resolutions(task.state) if self.resolution is None else [self.resolution]
        return [kind(task.state, counts) for counts in resolutions]

    def validate(self, task: Task, device: torch.device) -> None:
        basis = self.bases(task)[0]
        self._require_memory(basis, actions_of(task, self.action_nodes, self.lookahead).plain_baseline(), device)

    def solve(self, problem: Problem) -> Answer:
        task, modelled = problem.task, problem.modelled
        actions, bases, method = actions_of(task, self.action_nodes, self.lookahead), self.bases(task), self.method()
        baseline, fitted = on_model(actions.baseline(problem, bases[0]), modelled.model), set[tuple[Basis, Baseline]]()

        def solve_on(
            equation: Equation, basis: Basis, baseline: Baseline, start: Function | None, watch: Report | None = None
        ) -> Solution:
            def report(residual: float) -> None:
                problem.log(residual, str(basis))
                if watch is not None:
                    watch(residual)

            if (basis, baseline) not in fitted:  # once it has been solved, its own tables no longer count as free
                self._require_memory(basis, baseline, modelled.device)
                fitted.add((basis, baseline))
            return method(equation, basis, baseline, start, self.max_steps, report)

        checkpoints = None if problem.checkpoint is None else Checkpoints(problem.checkpoint, self.checkpoint_seconds)
        scale = baseline.lookahead * modelled.costs.scale
        exact = Equation(
            modelled, problem.game, scale, self.tolerance or self.default_tolerance, self.memory_gb, checkpoints
        )
        # States with no way back have an infinite v, which would fail the solve for all states. So it starts with a
        # long horizon, and goes on without one if that still converges.
        is_cut = actions.may_have_no_way_back and task.discount is None
        cut = dataclasses.replace(exact, game=dataclasses.replace(problem.game, discount=1 - 1 / LONG_HORIZON))
        first = dataclasses.replace(cut, tolerance=max(exact.tolerance, _ROUGH_TOLERANCE)) if is_cut else exact
        solution, measured = refine(first, partial(solve_on, first), bases, baseline, problem.guess)
        if is_cut:
            try:
                solution = solve_on(exact, solution.basis, solution.baseline, solution, _stopping_if_stalled())
                is_cut = False
            except SolveError:
                solution = solve_on(cut, solution.basis, solution.baseline, solution)
            measured = measured._replace(residual=measure(cut if is_cut else exact, solution, None).residual)

        value = _value_function(problem, solution)
        finer = [round(1.5 * count) for count in solution.basis.resolution]
        answer = Answer(
            solver=self.name,
            game=problem.game,
            value=value,
            policy=actions.policy(problem, value, plain(solution.baseline)),
            step_cost=_step_cost(problem, solution, value),
            is_fine=len(task.state) <= FINE_GRID_AXES and measured.within(_SMALL_RESIDUAL),
            residual=measured.residual,
            cut_at=LONG_HORIZON if is_cut else None,
            advice=f"A {solution.basis} grid may be too coarse: try a resolution of {finer}, or narrower ranges",
        )
        return with_local_law(problem, answer) if self.local_law else answer

    def _require_memory(self, basis: Basis, baseline: Baseline, device: torch.device) -> None:
        needed, free = self.memory(basis, baseline, device), usable_bytes(device, self.memory_gb)
        if needed > free:
            smaller = (basis.scaled(0.97**shrinks) for shrinks in range(1, 1000))
            fitting = next((each for each in smaller if self.memory(each, baseline, device) <= free), None)
            advice = (
                "no resolution fits" if fitting is None else f"a resolution of {list(fitting.resolution)} would fit"
            )
            raise TooLargeError(
                f"a solve on a {basis} basis needs about {needed / 1e9:,.3g} GB, "
                f"and {free / 1e9:,.3g} GB is free for it; {advice}"
            )


def _stopping_if_stalled() -> Report:
    residuals: list[float] = []

    def watch(residual: float) -> None:
        residuals.append(residual)
        if len(residuals) > 2 and residual > residuals[-3] / 2:
            raise SolveError("stalled")

    return watch


def _value_function(problem: Problem, solution: Solution) -> GridValue:
    task, basis, baseline, weights = problem.task, solution.basis, solution.baseline, solution.weights
    marks_goal = task.goal is not None and not baseline.pins_goal
    discount, floor = problem.game.discount**baseline.lookahead, baseline.lookahead * problem.modelled.costs.floor
    offset = floor / (1 - discount) if discount < 1 else 0.0
    return GridValue(basis, weights, task.in_goal(basis.nodes(weights.device)) if marks_goal else None, offset)


def _step_cost(problem: Problem, solution: Solution, value: GridValue) -> float:
    if problem.task.horizon == "discounted" and problem.task.goal is None:
        return (1 - problem.game.discount) * float(value(problem.target.state[None]))
    return solution.average_cost / solution.baseline.lookahead
