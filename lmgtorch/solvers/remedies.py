"""What the automatic solver changes when a grid's answer does poorly in the check. Given options are kept."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from lmgtorch.errors import SolveError, TooLargeError
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.base import Solver
from lmgtorch.solvers.check.failures import Cause, Failure
from lmgtorch.solvers.grid.actions import FINE_GRID_AXES, LimitedActions
from lmgtorch.solvers.grid.solver import GridSolver
from lmgtorch.solvers.problem import Problem
from lmgtorch.space import Range

# Shares of the cost of doing nothing that a controller saves.
_GOOD_SAVING, _LEAST_SAVING, _CLEARLY_MORE = 0.5, 0.02, 1.2
_MORE_NODES, _PROMISING_SCORE = 2.5, 0.5


class Attempt(NamedTuple):
    """One solve, and what the check made of it."""

    problem: Problem
    answer: Answer | None
    failure: Failure | None
    score: float = -1

    @classmethod
    def of(cls, problem: Problem, solver: Solver, remedies: tuple[str, ...] = ()) -> "Attempt":
        try:
            answer = solver.solve(problem)
        except SolveError as error:
            return cls(problem, None, Failure(Cause.INACCURATE, str(error)))
        answer = dataclasses.replace(answer, remedies=(*remedies, *answer.remedies))
        verdict = problem.check(answer)
        return cls(problem, answer, verdict.failure, verdict.score)

    @property
    def passed(self) -> Answer | None:
        return self.answer if self.failure is None else None

    @property
    def message(self) -> str:
        return "" if self.failure is None else self.failure.message


class _Change(NamedTuple):
    description: str
    problem: Problem
    solver: GridSolver

    def attempt(self, before: Attempt) -> Attempt:
        if before.answer is None:
            return Attempt.of(self.problem, self.solver, (self.description,))
        problem = dataclasses.replace(self.problem, guess=before.answer.value)
        return Attempt.of(problem, self.solver, (*before.answer.remedies, self.description))


_Remedy = Callable[[Attempt, GridSolver], _Change | None]


def remedied(best: Attempt, solver: GridSolver, most: int | None) -> tuple[Attempt, list[str]]:
    """Try up to `most` remedies until an answer passes, and keep those that help. Also returns what was tried."""
    tried: list[str] = []
    for remedy in _REMEDIES[best.failure.cause] if best.failure else ():
        if best.failure is None or len(tried) == most:
            break
        if (change := remedy(best, solver)) is None:
            continue
        try:
            attempt = change.attempt(best)
        except TooLargeError:
            continue
        tried.append(change.description)
        if attempt.failure is None or attempt.score > best.score:
            best, solver = attempt, change.solver
    return best, tried


def sharpened(best: Attempt, solver: GridSolver) -> Attempt:
    """One high peak in the cost makes the default temperature so high that the policy does next to nothing.

    A stable plant then passes the check all the same. So the temperature is lowered while that clearly pays.
    """
    check = best.problem.check
    while best.answer and best.problem.task.goal is None and (saving := check(best.answer).saving) < _GOOD_SAVING:
        if (change := _other_temperature(best, solver)) is None:
            break
        sharper = change.attempt(best._replace(answer=dataclasses.replace(best.answer, remedies=())))
        if sharper.passed is None or check(sharper.passed).saving < max(_CLEARLY_MORE * saving, _LEAST_SAVING):
            break
        best = sharper
    return best


def _other_lookahead(failed: Attempt, solver: GridSolver) -> _Change | None:
    if solver.lookahead is not None or failed.answer is None:
        return None
    lookahead = 1 if failed.answer.policy.lookahead > 1 else 3
    return _Change(f"a lookahead of {lookahead}", failed.problem, dataclasses.replace(solver, lookahead=lookahead))


def _more_action_nodes(failed: Attempt, solver: GridSolver) -> _Change | None:
    task = failed.problem.task
    ranges = sum(isinstance(axis, Range) for axis in task.action.axes)
    if solver.action_nodes is not None or failed.answer is None or ranges not in (1, 2):
        return None
    nodes = 2 * LimitedActions(task, None, None).plain_baseline().nodes - 1
    return _Change(f"{nodes} action nodes", failed.problem, dataclasses.replace(solver, action_nodes=nodes))


def _finer_grid(failed: Attempt, solver: GridSolver) -> _Change | None:
    task = failed.problem.task
    if solver.resolution is not None or failed.answer is None:
        return None
    if len(task.state) > FINE_GRID_AXES and failed.score < _PROMISING_SCORE:  # it would take minutes, and not help
        return None
    (solved,) = dataclasses.replace(solver, resolution=failed.answer.value.resolution).bases(task)
    finer = solved.scaled(_MORE_NODES ** (1 / len(task.state)))
    return _Change(f"a {finer} grid", failed.problem, dataclasses.replace(solver, resolution=finer.resolution))


def _higher_penalty(failed: Attempt, solver: GridSolver) -> _Change | None:
    problem = dataclasses.replace(failed.problem, penalty=10 * failed.problem.penalty)
    return _Change(f"a penalty of {problem.penalty:g}", problem, solver)


def _other_temperature(failed: Attempt, solver: GridSolver) -> _Change | None:
    """A lower one sharpens the policy, and a higher one helps a solve that does not converge."""
    if not failed.problem.temperature_is_default:
        return None
    temperature = failed.problem.game.temperature * (10 if failed.answer is None else 0.1)
    return _Change(f"a temperature of {temperature:.3g}", failed.problem.with_game(temperature=temperature), solver)


# For each cause, the likeliest remedy comes first.
_REMEDIES: dict[Cause, list[_Remedy]] = {
    Cause.IMPOSSIBLE: [],
    Cause.NO_WAY: [_other_temperature],
    Cause.UNSTABLE: [_other_lookahead, _more_action_nodes, _other_temperature, _finer_grid],
    Cause.TRESPASS: [_higher_penalty, _other_lookahead, _finer_grid],
    Cause.INACCURATE: [_more_action_nodes, _other_lookahead, _other_temperature, _finer_grid],
}
