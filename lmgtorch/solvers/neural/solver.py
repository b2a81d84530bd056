"""The neural solver: train a policy and v, keep the policy that does best in the check, and retry if none passes."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lmgtorch import checks, seeds
from lmgtorch.errors import InputError, SolveError
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.base import Solver
from lmgtorch.solvers.checkpoint import Checkpoint, Checkpoints, Saved
from lmgtorch.solvers.handover import NARROWER, joined
from lmgtorch.solvers.local.region import SIZES
from lmgtorch.solvers.local.target import VerifiedLaw
from lmgtorch.solvers.neural.gradients import require_model_gradient
from lmgtorch.solvers.neural.perturbations import Perturbations
from lmgtorch.solvers.neural.schedule import Schedule, Standing
from lmgtorch.solvers.neural.training import Training
from lmgtorch.solvers.problem import Problem
from lmgtorch.space import Choice
from lmgtorch.task import Task

_DEFAULT_TEMPERATURE = 0.005  # of the cost of one step at the starts
_RATE = 0.008
_SHORTEST_HORIZON = 150
_LONGER_TO_A_GOAL = 10  # or never arriving could cost less than the effort to arrive
_EXPLORING_STEPS = 200
_MOST_COMBINATIONS = 128
_MOST_RUNAWAYS = 0.25
_GENTLER = (10, 100)
# A later policy has settled further, so it is kept unless an earlier one did clearly better. The check's cost leaves
# out the price that the temperature puts on control, so at a high one it favours too high a gain.
_CLEARLY, _CLEARLY_AT_ANY_TEMPERATURE = 0.005, 0.2
_ADVICE = (
    "The neural solver found no better policy: try more max_steps or attempts, a longer horizon, a lower action cost, "
    "or a longer dt. On up to four states, try a grid"
)


@dataclass(frozen=True, kw_only=True)
class Neural(Solver):
    """Networks for v and for the policy, trained along rollouts through the model.

    Args:
        max_steps: The most steps of one attempt. A step improves both networks once.
        stop_early: Whether an attempt ends sooner, once its policy no longer improves in the check. One that
            starts from the networks of `init` always does.
        inherits: Whether the first attempt starts from the networks of `init`, as from the last round of learning.
        attempts: The most attempts, each from new random weights and with twice the horizon of the last.
        horizon: Without a discount, the steps over which costs count. The default suits the plant's time scale.
        local_law: Whether the local law takes over near the target, in a task that has one.
        memory_gb: What each stage may take. The solve itself needs little.
        checkpoint_seconds: The least time between two saves of the solve.
    """

    max_steps: int = 2400
    stop_early: bool = True
    inherits: bool = True
    attempts: int = 2
    horizon: int | None = None
    local_law: bool = True
    memory_gb: float | None = None
    checkpoint_seconds: float = 30.0

    def __post_init__(self) -> None:
        for name in ("max_steps", "attempts"):
            object.__setattr__(self, name, checks.whole(name, getattr(self, name), least=1))
        if self.horizon is not None:
            object.__setattr__(self, "horizon", checks.whole("horizon", self.horizon, least=2))
        for name in ("stop_early", "inherits", "local_law"):
            checks.flag(name, getattr(self, name))
        if self.memory_gb is not None:
            checks.positive("memory_gb", self.memory_gb)
        checks.finite("checkpoint_seconds", self.checkpoint_seconds)

    def for_uncertainty(self, task: Task) -> Solver | None:
        return self if _combinations(task) <= _MOST_COMBINATIONS else None

    def for_exploring(self, task: Task) -> Solver:
        return Explorer(max_steps=min(self.max_steps, _EXPLORING_STEPS), attempts=1, local_law=self.local_law)

    def validate(self, task: Task, device: torch.device) -> None:
        if (count := _combinations(task)) > _MOST_COMBINATIONS:
            raise InputError(
                f"solver=neural tries every combination of the choices at each step, and takes at most "
                f"{_MOST_COMBINATIONS}, not {count:,}; make a choice with many values a range"
            )
        if self.horizon is not None and task.discount is not None:
            raise InputError("horizon does not apply to a task with a discount, which sets its own")

    def solve(self, problem: Problem) -> Answer:
        require_model_gradient(problem.modelled)
        if problem.task.goal is not None and problem.modelled.costs.lowest < 0:
            raise SolveError("the neural solver's v cannot be negative, so with a goal it needs costs of 0 or more")
        if problem.temperature_is_default and problem.task.bounded:
            problem = problem.with_game(temperature=_DEFAULT_TEMPERATURE * _cost_at_starts(problem))
        first = self.horizon or max(problem.modelled.crossing_steps // 2, _SHORTEST_HORIZON)
        if problem.task.is_episodic and not self.horizon:
            first = min(first, max(problem.task.episode_steps or first, 2))
        first *= 1 if self.horizon or problem.task.goal is None else _LONGER_TO_A_GOAL
        answers = []
        for number in range(self.attempts):
            answers.append(self._attempt(problem, first * 2**number, number))
            if problem.check(answers[-1]).failure is None:
                return dataclasses.replace(
                    answers[-1], remedies=(f"attempt {number + 1} of the network",) * (number > 0)
                )
        return max(answers, key=lambda answer: problem.check(answer).score)

    def _attempt(self, problem: Problem, horizon: int, number: int) -> Answer:
        training = self._start(problem, horizon, number)
        checkpoint, schedule = self._checkpoint(problem, number), Schedule.of_at_most(self.max_steps)
        best = training.weights()
        if saved := checkpoint.load():
            best, schedule = saved.tensors.pop("best"), Schedule(**saved.progress)
            schedule.standings = [Standing(*each) for each in schedule.standings]
            training.restore(saved.tensors)
        margin = _CLEARLY if problem.task.bounded and problem.temperature_is_default else _CLEARLY_AT_ANY_TEMPERATURE
        description = f"network, attempt {number + 1}"
        while schedule.step < schedule.end:
            easing = self._easing(training, schedule)
            residual = training.step(_RATE * schedule.rate, easing) / problem.modelled.costs.scale
            schedule.step += 1
            if not schedule.is_time_to_check:
                problem.log(residual, description)
                continue
            answer = _answer(problem, training, weights := training.weights())
            standing = _standing(
                problem, training.perturbations, self._handovers(problem, answer, only_likeliest=True)[0]
            )
            if schedule.is_best(standing, margin):
                best = weights
            schedule.standings.append(standing)
            if self.stop_early or training.has_inherited:
                schedule.end_search_if_stalled()
            if schedule.has_relapsed:
                training.go_back_to(best)
            progress = Saved({**training.state(), "best": best}, dataclasses.asdict(schedule))
            checkpoint.offer(progress, is_last=schedule.step == schedule.end)
            problem.log(residual, description, standing.share, standing.cost)
        candidates = self._handovers(problem, _answer(problem, training, best))
        standings = [_standing(problem, training.perturbations, each) for each in candidates]
        is_beaten = [any(other.beats(each, _CLEARLY) for other in standings) for each in standings]
        return candidates[is_beaten.index(min(is_beaten))]

    def _easing(self, training: Training, schedule: Schedule) -> float:
        return 0 if training.has_inherited else schedule.easing

    def _start(self, problem: Problem, horizon: int, number: int) -> Training:
        """From the networks of `init`, if they are of use. A retry does not start from what has just failed."""
        law, seed = self._law(problem), seeds.stream(problem.seed, f"neural attempt {number}")
        if number == 0 and self.inherits:
            if not (training := Training(problem, horizon, law, seed)).has_inherited:
                return training
            (answer,) = self._handovers(problem, _answer(problem, training, training.weights()), only_likeliest=True)
            # Networks that run away have learned from a model that was far off, and recover slower than new ones learn.
            if problem.check(answer).rollouts.ran_away.double().mean() <= _MOST_RUNAWAYS:
                return training
        return Training(dataclasses.replace(problem, init=None), horizon, law, seed)

    def _law(self, problem: Problem) -> VerifiedLaw | None:
        return law if self.local_law and isinstance(law := problem.target.law(), VerifiedLaw) else None

    def _handovers(self, problem: Problem, answer: Answer, *, only_likeliest: bool = False) -> list[Answer]:
        """The ways to join the local law, narrowest first. A young network is rough, and likely to need a wide one."""
        if (law := self._law(problem)) is None:
            return [answer]
        sizes: Sequence[float] = [max(law.safe_size, 1)] if only_likeliest else SIZES
        if problem.modelled.model.members > 1:
            sizes = NARROWER[:1] if only_likeliest else [*NARROWER[::-1], *SIZES]
        ways = [(law, size) for size in sizes]
        if problem.uncertainty and not only_likeliest:
            ways += [(other, 1) for other in map(problem.target.law, _GENTLER) if isinstance(other, VerifiedLaw)]
        return [answer] * problem.target.may_be_beaten + [joined(problem, answer, *way) for way in ways]

    def _checkpoint(self, problem: Problem, attempt: int) -> Checkpoint:
        task, modelled = problem.task, problem.modelled
        options = {**dataclasses.asdict(self), "checkpoint_seconds": None, "attempts": None, "memory_gb": None}
        numbers = [attempt, problem.seed, problem.check.min_share, problem.penalty, *dataclasses.astuple(problem.game)]

        def samples() -> Iterator[Tensor]:
            x, u = task.state.scatter(2**16, modelled.device), modelled.sample_actions
            yield from (problem.check.starts.states, x, u, task.step_cost(x), task.step_action_cost(x[: len(u)], u))
            yield from (task.in_goal(x), task.is_forbidden(x), modelled.model(modelled.sample_states, u))
            yield from () if problem.init is None else problem.init.state_dict().values()

        place = None if problem.checkpoint is None else Checkpoints(problem.checkpoint, self.checkpoint_seconds)
        return Checkpoint(place, [options, numbers, problem.uncertainty], samples)


class Explorer(Neural):
    """For the rounds of learning. Its problem stays eased, since its job is to take the data to the target.

    On a poor model, the real price of actions makes it best to stay where the data already are.
    """

    def _easing(self, training: Training, schedule: Schedule) -> float:
        return 1


def _combinations(task: Task) -> int:
    return math.prod(len(axis.values) for axis in task.action.axes if isinstance(axis, Choice))


def _cost_at_starts(problem: Problem) -> float:
    """Wide ranges inflate the median cost over them, and starts beside the target deflate their own."""
    starts, costs = problem.check.starts, problem.modelled.costs
    return float(costs.of_states(starts.states[starts.is_main]).mean().clamp(costs.typical / 10, costs.typical))


def _standing(problem: Problem, perturbations: Perturbations, answer: Answer) -> Standing:
    verdict = problem.check(answer)
    rollouts, is_main = verdict.rollouts, problem.check.starts.is_main
    cost = float(rollouts.cost[is_main].mean())
    if verdict.failure is None:  # or a policy that arrives only after many horizons would seem to have nothing to gain
        cost += float((rollouts.later_cost * rollouts.works)[is_main].mean())
    if problem.uncertainty:  # or the least robust policy would win
        cost = perturbations.mean_cost(answer.policy.in_chunks)
    elif problem.modelled.model.members > 1:
        cost = problem.check.cost_on_members(answer)
    return Standing(verdict.failure is None, verdict.share, cost)


def _answer(problem: Problem, training: Training, weights: Tensor) -> Answer:
    task, floor = problem.task, problem.modelled.costs.floor
    value, policy = training.parts(weights)
    at_target = 0.0 if task.goal is not None else float(value(problem.target.state[None]))
    if task.discount is None:
        value.shift = at_target
    else:
        value.offset = floor / (1 - task.discount)
    return Answer(
        solver="neural",
        game=problem.game,
        value=value,
        policy=policy,
        step_cost=(1 - training.discount) * at_target,
        is_global=False,  # v is learned only where the rollouts went
        cut_at=training.horizon if task.discount is None else None,
        advice=_ADVICE,
    )
