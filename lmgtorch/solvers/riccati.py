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
from lmgtorch.solvers.local.regulator import Regulator
from lmgtorch.solvers.problem import Problem
from lmgtorch.space import Choice
from lmgtorch.task import Task
from lmgtorch.values.quadratic import QuadraticValue

_ADVICE = "The local law alone works only near the target, where the model is nearly linear and the actions do not clip"
# At α = 1 the price of action is infinite, which the equation cannot take.
_HIGHEST_ALPHA = 1 - 1e-9


@dataclass(frozen=True)
class Riccati(Solver):
    """With limits on the actions, this is the clipped linear-quadratic regulator, and α and λ do not change it.

    With Gaussian actions, v is the game's exact value for the linearised model, and the policy is Eq. 12.

    Args:
        gentleness: With limits, it multiplies the price of moves. A gentler law costs more, and clips less.
    """

    gentleness: float = 1.0

    def validate(self, task: Task, device: torch.device) -> None:
        checks.positive("gentleness", self.gentleness)
        if task.goal is not None:
            raise InputError("solver=riccati holds a target, and does not apply to a task with a goal")
        if any(isinstance(axis, Choice) for axis in task.action.axes):
            raise InputError("solver=riccati does not apply to actions that are choices")

    def solve(self, problem: Problem) -> Answer:
        try:
            return _with_limits(problem, self.gentleness) if problem.task.bounded else _with_noise(problem)
        except SolveError as error:
            raise SolveError(f"there is no local law, because {error}") from error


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
