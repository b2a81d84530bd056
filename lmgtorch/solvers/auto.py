"""The automatic choice of a solver, and the remedies that it tries when an answer fails the check."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from lmgtorch.errors import SolveError, TooLargeError
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.base import Solver
from lmgtorch.solvers.check.failures import Cause, Failure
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
_GENTLER = (10, 100)  # multiples of the price of moves
_MORE_NODES, _PROMISING_SCORE = 2.5, 0.5


class _Attempt(NamedTuple):
    problem: Problem
    answer: Answer | None
    failure: Failure | None
    score: float

    @property
    def passed(self) -> Answer | None:
        return self.answer if self.failure is None else None

    @property
    def message(self) -> str:
        return "" if self.failure is None else self.failure.message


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
        axes = len(problem.task.state)
        # On few axes a grid is quick and fine, and gives α its effect, so the local law alone is only a remedy there.
        local = self._local_attempt(problem) if axes > FINE_GRID_AXES and not self._asks_for_grid else None
        if local and local.passed and self._suffices(problem, local.passed):
            return local.passed
        if local and axes > _MOST_GRID_AXES:
            raise SolveError(f"{local.message}. A grid is no remedy: {axes} state axes are more than {_MOST_GRID_AXES}")

        solver = self._grid_solver(problem.task)
        best = _attempt(problem, solver)
        if best.passed:
            can_replace = local and best.passed.local_law and local.passed
            return can_replace if can_replace and is_better(problem, can_replace, best.passed) else best.passed
        local = local or self._local_attempt(problem)
        if local.passed:
            return dataclasses.replace(local.passed, remedies=(*local.passed.remedies, "the local law alone"))
        best, tried = self._remedied(best, solver)
        if best.passed:
            return best.passed
        if axes > _USEFUL_GRID_AXES and local.score >= max(best.score, 0):
            best, tried = local, ["a grid", *tried]
        raise SolveError(best.message + f". These were tried too, and failed: {'; '.join(tried)}" * bool(tried))

    def _remedied(self, best: _Attempt, solver: GridSolver) -> tuple[_Attempt, list[str]]:
        """Try each remedy in turn until an answer passes, and keep those that help. Also returns what was tried."""
        tried: list[str] = []
        for remedy in self._remedies(best):
            if best.failure is None:
                break
            if (change := remedy(best, solver)) is None:
                continue
            guess, kept = (best.problem.guess, ()) if best.answer is None else (best.answer.value, best.answer.remedies)
            try:
                attempt = _attempt(
                    dataclasses.replace(change.problem, guess=guess), change.solver, (*kept, change.description)
                )
            except TooLargeError:
                continue
            tried.append(change.description)
            if attempt.failure is None or attempt.score > best.score:
                best, solver = attempt, change.solver
        return best, tried

    @property
    def _asks_for_grid(self) -> bool:
        return self.basis is not None or self.resolution is not None or not self.local_law

    def _local_attempt(self, problem: Problem) -> _Attempt:
        """The local law alone, made gentler if that is what it takes to pass the check."""
        has_fine_grid = not problem.task.bounded and len(problem.task.state) <= _USEFUL_GRID_AXES
        if self.basis is not None or not self.local_law or has_fine_grid:
            return _Attempt(problem, None, Failure(Cause.INACCURATE, "the local law was ruled out"), -1)
        first = _attempt(problem, Riccati())
        if first.answer and first.answer.local_law and first.failure and len(problem.task.state) > _USEFUL_GRID_AXES:
            for gentleness in _GENTLER:
                gentler = _attempt(problem, Riccati(gentleness), (f"{gentleness:g} times the price of moves",))
                if gentler.failure is None:
                    return gentler
        return first

    def _suffices(self, problem: Problem, local: Answer) -> bool:
        """Whether a coarse grid is not worth solving, given that the local law passes the check."""
        axes, check = len(problem.task.state), problem.check
        if problem.target.may_be_beaten and axes <= _MOST_GRID_AXES:
            return False
        if axes > _USEFUL_GRID_AXES:
            return True
        verdict = check(local)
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

    def _remedies(self, failed: _Attempt) -> list[Callable[[_Attempt, GridSolver], _Remedy | None]]:
        """Those that suit the cause, the likeliest first. Gaussian actions have none: their grid is refined anyway."""
        task, lookahead, nodes = failed.problem.task, self._other_lookahead, self._more_action_nodes
        if self.quick or not task.bounded or failed.failure is None:
            return []
        remedies: dict[Cause, list[Callable[[_Attempt, GridSolver], _Remedy | None]]] = {
            Cause.IMPOSSIBLE: [],
            Cause.NO_WAY: [_other_temperature],
            Cause.UNSTABLE: [lookahead, nodes, _other_temperature, self._finer_grid],
            Cause.TRESPASS: [_higher_penalty, lookahead, self._finer_grid],
            Cause.INACCURATE: [nodes, lookahead, _other_temperature, self._finer_grid],
        }
        # On many axes each try takes long, and few help.
        return remedies[failed.failure.cause][: 1 if len(task.state) > _USEFUL_GRID_AXES else None]

    def _other_lookahead(self, failed: _Attempt, solver: GridSolver) -> _Remedy | None:
        if self.lookahead is not None or failed.answer is None:
            return None
        lookahead = 1 if failed.answer.policy.lookahead > 1 else 3
        solver = dataclasses.replace(solver, lookahead=lookahead)
        return _Remedy(f"a lookahead of {lookahead}", failed.problem, solver)

    def _more_action_nodes(self, failed: _Attempt, solver: GridSolver) -> _Remedy | None:
        task = failed.problem.task
        ranges = sum(isinstance(axis, Range) for axis in task.action.axes)
        if self.action_nodes is not None or failed.answer is None or ranges not in (1, 2):
            return None
        nodes = 2 * LimitedActions(task, None, None).plain_baseline().nodes - 1
        return _Remedy(f"{nodes} action nodes", failed.problem, dataclasses.replace(solver, action_nodes=nodes))

    def _finer_grid(self, failed: _Attempt, solver: GridSolver) -> _Remedy | None:
        task = failed.problem.task
        if self.resolution is not None or failed.answer is None:
            return None
        if len(task.state) > FINE_GRID_AXES and failed.score < _PROMISING_SCORE:  # it would take minutes
            return None
        solved = dataclasses.replace(solver, resolution=failed.answer.value.resolution).bases(task)[0]
        finer = solved.scaled(_MORE_NODES ** (1 / len(task.state)))
        options = {name: getattr(solver, name) for name in ("action_nodes", "lookahead")}
        solver = dataclasses.replace(self, resolution=finer.resolution, **options)._grid_solver(task)
        return _Remedy(f"a {finer} grid", failed.problem, solver)


def _higher_penalty(failed: _Attempt, solver: GridSolver) -> _Remedy | None:
    problem = dataclasses.replace(failed.problem, penalty=10 * failed.problem.penalty)
    return _Remedy(f"a penalty of {problem.penalty:g}", problem, solver)


def _other_temperature(failed: _Attempt, solver: GridSolver) -> _Remedy | None:
    """A lower one sharpens the policy, and a higher one helps a solve that does not converge."""
    if not failed.problem.temperature_is_default:
        return None
    temperature = failed.problem.game.temperature * (10 if failed.answer is None else 0.1)
    problem = failed.problem.with_game(temperature=temperature)
    return _Remedy(f"a temperature of {temperature:.3g}", problem, solver)


def _attempt(problem: Problem, solver: Solver, remedies: tuple[str, ...] = ()) -> _Attempt:
    try:
        answer = dataclasses.replace(solver.solve(problem), remedies=remedies)
    except SolveError as error:
        return _Attempt(problem, None, Failure(Cause.INACCURATE, str(error)), -1)
    verdict = problem.check(answer)
    return _Attempt(problem, answer, verdict.failure, verdict.score)
