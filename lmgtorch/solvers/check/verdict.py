"""Judge an answer by its rollouts, and say why one fails.

An answer passes if it holds the target from close by, and works from nearly all of the starts. Starts that the user
gave must work. Default starts may be past saving, so a failure from one is excused if doing nothing is lost from
there in the same way, or if v itself says that there is no way back.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Bool
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.game import Game
from lmgtorch.policies.base import Policy
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.check.rollouts import COSTED_LEGS, Rollouts, Standard, roll_out
from lmgtorch.solvers.check.starts import Starts, choose_starts
from lmgtorch.solvers.local.regulator import UnstabilisableError
from lmgtorch.solvers.local.target import Target, VerifiedLaw
from lmgtorch.solvers.modelled_task import ModelledTask

MIN_SHARE = 0.9
# A rollout has settled within this share of the typical cost above the rest point's cost. Without the local law, a
# policy on a grid can only hover near the target.
_TOLERANCE = 0.1
# Touching forbidden states counts as this many failures.
_TRESPASS_WEIGHT = 5
_FEWEST_ARRIVALS = 0.05


class Cause(Enum):
    IMPOSSIBLE = auto()
    """No solver could do better."""
    TRESPASS = auto()
    INACCURATE = auto()


class Failure(NamedTuple):
    cause: Cause
    message: str


@dataclass(frozen=True)
class Verdict:
    rollouts: Rollouts
    share: float
    """Of the starts, from which the policy works."""
    cost: float | None
    idle_cost: float | None
    score: float
    """The share of all rollouts that work or are excused. It ranks answers that fail."""
    failure: Failure | None


class Check:
    """One problem's check. It remembers its verdicts, so a solver may ask for one at no cost to the final check."""

    def __init__(
        self, modelled: ModelledTask, target: Target, starts: Tensor | None, min_share: float, seed: int
    ) -> None:
        self._modelled, self._task, self._target = modelled, modelled.task, target
        self._given, self.min_share, self._seed = starts, min_share, seed
        self._verdicts: WeakKeyDictionary[Policy, Verdict] = WeakKeyDictionary()

    @cached_property
    def starts(self) -> Starts:
        return choose_starts(self._modelled, self._target, self._given)

    @property
    def steps(self) -> int:
        return COSTED_LEGS * self._modelled.crossing_steps

    def __call__(self, answer: Answer) -> Verdict:
        if answer.policy not in self._verdicts:
            self._verdicts[answer.policy] = self._judge(answer)
        return self._verdicts[answer.policy]

    @cached_property
    def local_law(self) -> Rollouts:
        """How the local law alone does from the same starts, over the steps that are costed."""
        law = self._target.law
        assert isinstance(law, VerifiedLaw)
        policy = law.policy(self._task, Game(0))
        return roll_out(self._modelled, policy.forward, self.starts.states, self._standard_with(law))

    def gains(self, one: Rollouts, other: Rollouts) -> Tensor:
        """For each start, about the share of the cost that `one` saves. It is ±1 if only one of the two works."""
        rest = 0.0 if self._target.rest is None else self.steps * self._target.rest.cost
        ours, theirs = one.cost - rest, other.cost - rest
        saved = (theirs - ours) / (ours.abs().maximum(theirs.abs()) + self.steps * self._modelled.costs.rounding)
        return torch.where(one.works & other.works, saved, one.works.double() - other.works.double())

    @cached_property
    def _idle(self) -> Rollouts:
        rest, x = self._target.rest, self.starts.states
        action = self._task.nearest_action(
            x.new_zeros(1, len(self._task.action)) if rest is None else rest.action[None]
        )
        return roll_out(self._modelled, lambda x: action.expand(len(x), -1), x, Standard())

    def _judge(self, answer: Answer) -> Verdict:
        starts, idle, floor = self.starts, self._idle, self._modelled.costs.floor
        at_target = 0.0 if self._task.goal is not None else float(answer.value(self._target.state[None]))

        def value(x: Tensor) -> Tensor:
            return answer.value.forward(x) - at_target

        noisy, standard = None if self._task.bounded else starts.is_main, self._standard(answer)
        found = roll_out(self._modelled, answer.policy.in_chunks, starts.states, standard, value, noisy, self._seed)
        if not self._task.bounded:  # Eq. 12 is a small-Δt limit, and with a high gain it overshoots
            found = found._replace(works=found.works & ~found.overshoots)
        foreseen = self._foreseen(answer, value(starts.states), found)
        past_saving = torch.where(found.trespassed, idle.trespassed, foreseen | (found.ran_away & idle.left_ranges))
        fails = ~found.works & ~(past_saving & ~starts.is_near & ~(starts.is_main & starts.are_given))
        working = found.works & starts.is_main
        cost, idle_cost = (
            float(each.cost[working].mean()) + self.steps * floor if working.any() else None for each in (found, idle)
        )
        share = _share(found.works, starts.is_main)
        failure = self._failure(answer, found, fails, foreseen, share)
        return Verdict(found, share, cost, idle_cost, float((~fails).double().mean()), failure)

    def _standard(self, answer: Answer) -> Standard:
        rest, law, allowance = self._target.rest, self._target.law, _TOLERANCE * self._modelled.costs.typical
        if self._task.goal is not None:
            return Standard()
        if answer.has_local_law and isinstance(law, VerifiedLaw):
            return self._standard_with(law)
        if rest is None:  # the best that can be done is some cycle, and only v knows its cost
            return Standard(min(answer.step_cost, float(self._idle.final_cost.mean())) + allowance)
        # In the Gaussian game, noise and the price of action keep the state off the target.
        return Standard(rest.cost + allowance, -math.inf if self._task.bounded else answer.step_cost)

    def _standard_with(self, law: VerifiedLaw) -> Standard:
        def is_captured(x: Tensor) -> Tensor:
            return law.region.forward(self._task.state.wrap(x - law.regulator.state)) <= 1

        return Standard(is_captured=is_captured)

    def _foreseen(self, answer: Answer, values: Tensor, found: Rollouts) -> Bool[Tensor, " n"]:
        """Where v is so high that it stands for paying a good part of the rollout's final cost for ever."""
        forgetting = 1 - answer.game.discount if answer.cut_at is None else 1 / answer.cut_at
        rest = 0.0 if self._target.rest is None else self._target.rest.cost
        return forgetting * values > (found.final_cost.clamp(max=self._modelled.costs.typical) - rest).abs() / 4

    def _failure(
        self, answer: Answer, found: Rollouts, fails: Tensor, foreseen: Tensor, share: float
    ) -> Failure | None:
        starts, task, rest = self.starts, self._task, self._target.rest
        outcome = f"on its own model the controller works from {share:.0%} of {starts.description}"
        if not task.bounded and _share(found.overshoots, ~starts.is_main) > 0.25:
            return Failure(
                Cause.INACCURATE,
                "the controller is unstable on its own model: it overshoots at every step. Its gain is too high for "
                "this dt: raise the temperature, lower alpha, or shorten dt",
            )
        if _share(fails, starts.is_near) > 0.5 or (task.goal is None and not found.works.any()):
            symptom = "runs away" if _share(found.ran_away, starts.is_near) > 0.5 else "does not settle"
            cause, advice = self._why_unstable(answer)
            return Failure(
                cause,
                f"the controller is unstable on its own model: even from near the target, the state {symptom}. {advice}",
            )
        failing = fails & starts.is_main
        trespassing = _share(found.trespassed & failing, starts.is_main)
        if task.goal is not None and task.bounded and share < _FEWEST_ARRIVALS and not trespassing:
            return Failure(
                Cause.INACCURATE,
                f"the goal is unreachable: {outcome}. Check the goal, the action limits and the model. {answer.advice}",
            )
        shortfall = min(_share(failing, starts.is_main) + (_TRESPASS_WEIGHT - 1) * trespassing, 1)
        if shortfall <= 1 - self.min_share + 1e-9:
            return None
        other_starts = "If it need not work from there, " + (
            "give other starts, or lower min_share" if starts.are_given else "pass the starts that matter as starts="
        )
        if _TRESPASS_WEIGHT * trespassing > shortfall / 2:
            symptom = f"From {_share(found.trespassed, starts.is_main):.0%} it touches forbidden states"
            advice = "Check that there is a way around them, and raise the resolution if that way is narrow"
            return Failure(Cause.TRESPASS, f"{outcome}. {symptom}. {advice}. {other_starts}")
        aim = "reach the goal" if task.goal else "settle at the target" if rest else "settle on a cheap cycle"
        symptom = "runs away" if _share(found.ran_away, failing) > 0.5 else f"does not {aim}"
        advice = answer.advice
        if _share(foreseen, failing) > 0.5:
            advice = (
                "With this discount the target is too far off to be worth reaching: bring the discount nearer to 1"
                if task.discount
                else f"The solver found no way from there, so the actions may be too weak. {advice}"
            )
        return Failure(Cause.INACCURATE, f"{outcome}. From the others the state {symptom}. {advice}. {other_starts}")

    def _why_unstable(self, answer: Answer) -> tuple[Cause, str]:
        if self._target.rest is None:
            return (
                Cause.IMPOSSIBLE,
                "No state within the ranges can be held: allow stronger actions, or check the model",
            )
        if isinstance(law := self._target.law, UnstabilisableError):
            return Cause.IMPOSSIBLE, f"The actions cannot stabilise the target: {law}. Check the model and its data"
        discount = ", or bring the discount nearer to 1" * bool(self._task.discount)
        return Cause.INACCURATE, f"Its gain may be too low: lower the temperature{discount}. {answer.advice}"


def checked_share(min_share: object) -> float:
    if not 0 <= (share := checks.finite("min_share", min_share)) <= 1:
        raise InputError(f"min_share must lie in [0, 1], not {share:g}")
    return share


def _share(flags: Tensor, among: Tensor) -> float:
    return float(flags[among].double().mean()) if among.any() else 0.0
