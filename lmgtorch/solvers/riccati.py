"""The local law as a solver: the Riccati equation at the cheapest state that can be held, in any dimension."""

import dataclasses
from dataclasses import dataclass

import torch

from lmgtorch import checks
from lmgtorch.baselines.gaussian import GaussianBaseline
from lmgtorch.errors import InputError, SolveError
from lmgtorch.policies.base import Policy
from lmgtorch.policies.gradient import GradientPolicy
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.base import Solver
from lmgtorch.solvers.handover import joined
from lmgtorch.solvers.local.regulator import Regulator
from lmgtorch.solvers.problem import Problem
from lmgtorch.space import Choice
from lmgtorch.task import Task
from lmgtorch.values.quadratic import QuadraticValue

_ADVICE = "The local law alone works only near the target, where the model is nearly linear and the actions do not clip"
_GENTLER, _MOST_MISSES = [10**power for power in range(1, 7)], 1
# At α = 1 the price of action is infinite, which the equation cannot take.
_HIGHEST_ALPHA = 1 - 1e-9


@dataclass(frozen=True)
class Riccati(Solver):
    """With limits on the actions, this is the clipped linear-quadratic regulator, and α and λ do not change it.

    With Gaussian actions, v is the game's exact value for the linearised model, and the policy is Eq. 12.

    Args:
        gentleness: With limits, it multiplies the weight on the action's offset, which lowers the gain. By default
            it is chosen by rollouts.
    """

    gentleness: float | None = None

    @property
    def tunes_loops(self) -> bool:
        return self.gentleness is None

    def validate(self, task: Task, device: torch.device) -> None:
        if self.gentleness is not None:
            checks.positive("gentleness", self.gentleness)
        if task.goal is not None:
            raise InputError("solver=riccati holds a target, and does not apply to a task with a goal")
        if any(isinstance(axis, Choice) for axis in task.action.axes):
            raise InputError("solver=riccati does not apply to actions that are choices")

    def solve(self, problem: Problem) -> Answer:
        try:
            if not problem.task.bounded:
                return _with_noise(problem)
            return _best_with_limits(problem) if self.gentleness is None else _with_limits(problem, self.gentleness)
        except SolveError as error:
            raise SolveError(f"there is no local law, because {error}") from error


def _best_with_limits(problem: Problem) -> Answer:
    """A high gain is best on the linearised model, but clips so early that it may fail where a gentler law works."""
    check, first = problem.check, _with_limits(problem, 1)
    best, misses, law = first, 0, first.local_law
    assert law is not None
    for gentleness in _GENTLER:
        verdict, is_optimal = check(best), law.regulator.has_action_cost
        if verdict.failure is None and (misses == _MOST_MISSES or (is_optimal and verdict.share >= check.min_share)):
            break
        if isinstance(problem.target.law(gentleness), SolveError):
            break
        other, remedy = _with_limits(problem, gentleness), f"a law that is {gentleness:,} times gentler"
        if is_optimal:  # the task's own optimum is kept wherever it works
            other, remedy = (
                joined(problem, dataclasses.replace(first, policy=other.policy), law, 1),
                f"{remedy} far away",
            )
        other = dataclasses.replace(other, remedies=(remedy,))
        if verdict.failure is None:
            improves = check.is_better(other, best)
        else:
            improves = check(other).failure is None or check(other).score > verdict.score
        best, misses = (other, 0) if improves else (best, min(misses + 1, _MOST_MISSES))
    return best


def _with_limits(problem: Problem, gentleness: float) -> Answer:
    if isinstance(law := problem.target.law(gentleness), SolveError):
        raise law
    value = _value(problem, law.regulator, law.regulator.cost)
    answer = _answer(problem, value, law.policy(problem.task, problem.game), law.regulator.cost)
    return dataclasses.replace(answer, local_law=law)


def _with_noise(problem: Problem) -> Answer:
    task, game, baseline = problem.task, problem.game, GaussianBaseline(problem.task.system)
    softness = game.temperature / (1 - min(game.alpha, _HIGHEST_ALPHA))
    price = softness * task.dt / (2 * baseline.variance(problem.modelled.sample_states))
    regulator = problem.target.priced_regulator(price)
    spread = game.discount * regulator.input_matrix.T @ regulator.matrix @ regulator.input_matrix / price
    step_cost = regulator.cost + softness / 2 * float((torch.eye(len(price)).to(price) + spread).logdet())
    value = _value(problem, regulator, step_cost)
    return _answer(problem, value, GradientPolicy(game, problem.modelled.model, value, baseline), step_cost)


def _value(problem: Problem, regulator: Regulator, step_cost: float) -> QuadraticValue:
    discount = problem.game.discount
    offset = (step_cost + problem.modelled.costs.floor) / (1 - discount) if discount < 1 else 0.0
    return QuadraticValue(problem.task.state, regulator.state, regulator.slope, regulator.matrix, offset)


def _answer(problem: Problem, value: QuadraticValue, policy: Policy, step_cost: float) -> Answer:
    return Answer(
        solver="riccati",
        game=problem.game,
        value=value,
        policy=policy,
        step_cost=step_cost,
        is_global=False,
        advice=_ADVICE,
    )
