"""The automatic choice of a solver, and the remedies that it tries when an answer fails the check."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from lmgtorch.errors import SolveError, TooLargeError
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.base import Solver
from lmgtorch.solvers.check.verdict import Cause, Failure
from lmgtorch.solvers.grid.actions import FINE_GRID_AXES, LimitedActions
from lmgtorch.solvers.grid.newton import Newton
from lmgtorch.solvers.grid.solver import GridOptions, GridSolver
from lmgtorch.solvers.grid.value_iteration import ValueIteration
from lmgtorch.solvers.handover import is_better
from lmgtorch.solvers.problem import Problem
from lmgtorch.solvers.riccati import Riccati
from lmgtorch.space import Range
from lmgtorch.task import Task

# By the number of state axes. Newton's method gains more digits, but past this it takes too long.
_MOST_NODES_FOR_NEWTON = {1: 400_000, 2: 400_000, 3: 70_000}
# Up to the first number of state axes a default grid is useful, and up to the second it is still worth a try.
_USEFUL_GRID_AXES, _MOST_GRID_AXES = 4, 6
_NEARLY_AS_PREDICTED = 1.25
_MORE_NODES = 2.5


class _Attempt(NamedTuple):
    problem: Problem
    solver: GridSolver
    answer: Answer | None
    failure: Failure | None
    score: float


class _Remedy(NamedTuple):
    description: str
    problem: Problem
    solver: GridSolver


@dataclass(frozen=True, kw_only=True)
class Auto(GridOptions, Solver):
    """Chooses between the local law and a grid. It never changes an option or a temperature that was given.

    Args:
        basis: The grid's basis. Naming one rules out the local law alone.
        quick: Use a coarser grid than the default and try no remedies, as when exploring for data.
    """

    basis: str | None = None
    quick: bool = False

    def validate(self, task: Task, device: torch.device) -> None:
        if self._asks_for_grid or len(task.state) <= _USEFUL_GRID_AXES:
            self._grid_solver(task).validate(task, device)

    def solve(self, problem: Problem) -> Answer:
        local = self._local_answer(problem)
        if isinstance(local, Answer) and self._suffices(problem, local):
            return local
        if not self._asks_for_grid and (axes := len(problem.task.state)) > _MOST_GRID_AXES:
            reason = local if isinstance(local, SolveError) else _failure_of(problem, local).message  # type: ignore[union-attr]
            raise SolveError(f"{reason}. A grid is no remedy: {axes} state axes are more than its {_MOST_GRID_AXES}")

        best, tried, kept = _attempt(problem, self._grid_solver(problem.task)), list[str](), list[str]()
        if isinstance(local, Answer) and _failure_of(problem, local) is None:
            if best.failure is not None:
                return dataclasses.replace(local, remedies=("the local law alone",))
            if best.answer and best.answer.has_local_law and not self._asks_for_grid:
                return local if is_better(problem, local, best.answer) else best.answer
        for remedy in self._remedies(problem.task):
            if best.failure is None or best.failure.cause is Cause.IMPOSSIBLE:
                break
            if (change := remedy(best)) is not None:
                guess = problem.guess if best.answer is None else best.answer.value
                try:
                    attempt = _attempt(dataclasses.replace(change.problem, guess=guess), change.solver)
                except TooLargeError:
                    continue
                tried.append(change.description)
                if attempt.failure is None or attempt.score > best.score:
                    best, kept = attempt, [*kept, change.description]
        if best.answer is None or best.failure is not None:
            message = best.failure and best.failure.message
            raise SolveError(f"{message}" + f". These were tried too, and failed: {'; '.join(tried)}" * bool(tried))
        return dataclasses.replace(best.answer, remedies=tuple(kept))

    @property
    def _asks_for_grid(self) -> bool:
        return self.basis is not None or self.resolution is not None or not self.local_law

    def _local_answer(self, problem: Problem) -> Answer | SolveError:
        """The answer of the local law alone, or the reason that it is no candidate."""
        if self.basis is not None or not self.local_law:
            return SolveError("the local law was ruled out")
        if not problem.task.bounded and len(problem.task.state) <= _USEFUL_GRID_AXES:
            return SolveError("Gaussian actions are solved on a grid")
        try:
            return Riccati().solve(problem)
        except SolveError as error:
            return error

    def _suffices(self, problem: Problem, local: Answer) -> bool:
        """Whether a grid is not worth solving. On few axes it always is, since it is quick and gives α its effect."""
        axes, check = len(problem.task.state), problem.check
        if self._asks_for_grid or axes <= FINE_GRID_AXES or (verdict := check(local)).failure is not None:
            return False
        if problem.target.may_be_beaten and axes <= _MOST_GRID_AXES:
            return False
        if axes > _USEFUL_GRID_AXES:
            return True
        works = verdict.rollouts.works & check.starts.is_main
        spent = (verdict.rollouts.cost[works] - check.steps * local.step_cost).sum()
        predicted = local.value(check.starts.states[works]).sum()
        return verdict.share >= check.min_share and bool(spent <= _NEARLY_AS_PREDICTED * predicted)

    def _grid_solver(self, task: Task) -> GridSolver:
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(GridOptions)}
        basis = Newton(basis=self.basis, **options).bases(task)[0]
        if self.quick and self.resolution is None:
            options["resolution"] = basis.coarser().resolution
        if basis.name == "multilinear" and basis.node_count > _MOST_NODES_FOR_NEWTON.get(len(task.state), 0):
            return ValueIteration(**options)
        return Newton(basis=self.basis, **options)

    def _remedies(self, task: Task) -> list[Callable[[_Attempt], _Remedy | None]]:
        """In the order in which they are tried. Gaussian actions have none, since their grid is refined anyway."""
        if self.quick or not task.bounded:
            return []
        on_any_grid = [_higher_penalty, self._other_lookahead, self._more_action_nodes, _other_temperature]
        return [*on_any_grid, self._finer_grid] if len(task.state) <= _USEFUL_GRID_AXES else on_any_grid[:2]

    def _other_lookahead(self, failed: _Attempt) -> _Remedy | None:
        if self.lookahead is not None or failed.answer is None:
            return None
        lookahead = 1 if failed.answer.policy.lookahead > 1 else 3
        solver = dataclasses.replace(failed.solver, lookahead=lookahead)
        return _Remedy(f"a lookahead of {lookahead}", failed.problem, solver)

    def _more_action_nodes(self, failed: _Attempt) -> _Remedy | None:
        task = failed.problem.task
        ranges = sum(isinstance(axis, Range) for axis in task.action.axes)
        if self.action_nodes is not None or failed.answer is None or ranges not in (1, 2):
            return None
        nodes = 2 * LimitedActions(task, None, None).plain_baseline().nodes - 1
        return _Remedy(f"{nodes} action nodes", failed.problem, dataclasses.replace(failed.solver, action_nodes=nodes))

    def _finer_grid(self, failed: _Attempt) -> _Remedy | None:
        if self.resolution is not None or failed.answer is None:
            return None
        task = failed.problem.task
        solved = dataclasses.replace(failed.solver, resolution=failed.answer.value.resolution).bases(task)[0]
        finer = solved.scaled(_MORE_NODES ** (1 / len(task.state)))
        options = {name: getattr(failed.solver, name) for name in ("action_nodes", "lookahead")}
        solver = dataclasses.replace(self, resolution=finer.resolution, **options)._grid_solver(task)
        return _Remedy(f"a {finer} grid", failed.problem, solver)


def _higher_penalty(failed: _Attempt) -> _Remedy | None:
    if failed.failure is None or failed.failure.cause is not Cause.TRESPASS:
        return None
    problem = dataclasses.replace(failed.problem, penalty=10 * failed.problem.penalty)
    return _Remedy(f"a penalty of {problem.penalty:g}", problem, failed.solver)


def _other_temperature(failed: _Attempt) -> _Remedy | None:
    """A lower one sharpens the policy, and a higher one helps a solve that does not converge."""
    if not failed.problem.temperature_is_default:
        return None
    temperature = failed.problem.game.temperature * (10 if failed.answer is None else 0.1)
    problem = failed.problem.with_game(temperature=temperature)
    return _Remedy(f"a temperature of {temperature:.3g}", problem, failed.solver)


def _attempt(problem: Problem, solver: GridSolver) -> _Attempt:
    try:
        answer = solver.solve(problem)
    except SolveError as error:
        return _Attempt(problem, solver, None, Failure(Cause.INACCURATE, str(error)), -1)
    return _Attempt(problem, solver, answer, _failure_of(problem, answer), problem.check(answer).score)


def _failure_of(problem: Problem, answer: Answer) -> Failure | None:
    return problem.check(answer).failure
