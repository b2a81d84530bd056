"""Decide from an answer's rollouts whether it fails, and say why.

An answer passes if it holds the target from close by, works from nearly all of the starts, and costs no more than v
allows. Starts that the user gave must work. A default start may be past saving, so a failure from one is excused if
doing nothing is lost from there in the same way, or if v itself says that there is no way back.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Bool
from torch import Tensor

from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.check.rollouts import Rollouts
from lmgtorch.solvers.check.starts import Starts
from lmgtorch.solvers.local.regulator import UnstabilisableError
from lmgtorch.solvers.local.target import Target
from lmgtorch.solvers.modelled_task import COSTED_LEGS, ModelledTask

_TRESPASS_WEIGHT = 5  # touching a forbidden state counts as this many failures
_FEWEST_ARRIVALS = 0.05
_MOST_OVER_PREDICTION = 2


class Cause(Enum):
    IMPOSSIBLE = auto()
    """No controller could do it."""
    NO_WAY = auto()
    """An accurate v finds no way from the starts."""
    UNSTABLE = auto()
    TRESPASS = auto()
    INACCURATE = auto()


class Failure(NamedTuple):
    cause: Cause
    message: str


@dataclass(frozen=True)
class Evidence:
    modelled: ModelledTask
    target: Target
    starts: Starts
    min_share: float
    answer: Answer
    values: Tensor
    """v at each start, above its value at the target."""
    found: Rollouts
    idle: Rollouts

    @cached_property
    def share(self) -> float:
        return _share(self.found.works, self.starts.is_main)

    @cached_property
    def fails(self) -> Bool[Tensor, " n"]:
        """The rollouts that do not work, and are not excused."""
        found, idle, starts = self.found, self.idle, self.starts
        is_lost = torch.where(found.trespassed, idle.trespassed, self._foreseen | (found.ran_away & idle.left_ranges))
        must_work = starts.is_near | (starts.is_main & starts.are_given)
        return ~found.works & (must_work | ~is_lost)

    def failure(self) -> Failure | None:
        if self.modelled.task.is_episodic:
            return self._too_few_starts() or self._worse_than_idle()
        return self._overshoot() or self._instability() or self._too_few_starts() or self._wrong_prediction()

    @cached_property
    def _foreseen(self) -> Bool[Tensor, " n"]:
        """Where v is so high that it stands for paying a good part of the rollout's final cost for ever."""
        answer, rest = self.answer, self.target.rest
        forgetting = 1 - answer.game.discount if answer.cut_at is None else 1 / answer.cut_at
        excess = self.found.final_cost.clamp(max=self.modelled.costs.typical) - (0.0 if rest is None else rest.cost)
        return (forgetting * self.values > excess.abs() / 4) & answer.is_global

    def _overshoot(self) -> Failure | None:
        if _share(self.found.overshoots, ~self.starts.is_main) <= 0.25:
            return None
        return _unstable(
            Cause.UNSTABLE,
            "it overshoots at every step",
            "Its gain is too high for this dt: raise the temperature, lower alpha, or shorten dt",
        )

    def _instability(self) -> Failure | None:
        task, near = self.modelled.task, self.starts.is_near
        if _share(self.fails, near) <= 0.5 and (task.goal is not None or self.found.works.any()):
            return None
        outcome = "runs away" if _share(self.found.ran_away, near) > 0.5 else "does not settle"
        symptom = f"the state {outcome} even from near the target"
        if self.target.rest is None:
            advice = "No state within the ranges can be held: allow stronger actions, or check the model"
            return _unstable(Cause.IMPOSSIBLE, symptom, advice)
        if isinstance(law := self.target.law(), UnstabilisableError):
            return _unstable(Cause.IMPOSSIBLE, symptom, f"The actions cannot hold it, since {law}. Check the model")
        discount = ", or bring the discount nearer to 1" * bool(task.discount)
        advice = f"Its gain may be too low: lower the temperature{discount}"
        return _unstable(Cause.UNSTABLE, symptom, advice if self.answer.is_fine else f"{self.answer.advice}. {advice}")

    def _too_few_starts(self) -> Failure | None:
        task, found, main, advice = self.modelled.task, self.found, self.starts.is_main, self.answer.advice
        failing, outcome = self.fails & main, f"works from {self.share:.0%} of {self.starts.description}"
        trespassing = _share(found.trespassed & failing, main)
        never_arrives = bool(
            task.goal and self.share < _FEWEST_ARRIVALS and not (trespassing or self.starts.is_noisy.any())
        )
        shortfall = min(_share(failing, main) + (_TRESPASS_WEIGHT - 1) * trespassing, 1)
        if shortfall <= 1 - self.min_share + 1e-9 and not never_arrives:
            return None

        cause, aim = Cause.INACCURATE, "reach the goal" if task.goal else "settle at the target"
        symptom = "the state runs away" if _share(found.ran_away, failing) > 0.5 else f"it does not {aim}"
        if _TRESPASS_WEIGHT * trespassing > shortfall / 2:
            cause, symptom = Cause.TRESPASS, f"it touches forbidden states, which counts as {_TRESPASS_WEIGHT} failures"
            advice = f"Check that there is a way around them, and that no start lies right beside them. {advice}"
        elif _share(self._foreseen, main & ~found.works) > 0.5:
            no_way = "The solver found no way from there: the actions may be too weak, or alpha too high"
            no_way += ", or the discount too far from 1" * bool(task.discount)
            cause, advice = (Cause.NO_WAY, no_way) if self.answer.is_fine else (cause, f"{no_way}. {advice}")
        if never_arrives:
            return Failure(cause, f"the goal is unreachable: on its own model the controller {outcome}. {advice}")
        others = (
            "give other starts, or lower min_share" if self.starts.are_given else "pass those that matter as starts"
        )
        return Failure(
            cause,
            f"on its own model the controller {outcome}. Where it fails, {symptom}. {advice}. "
            f"If it need not work from all of these states, {others}",
        )

    def _worse_than_idle(self) -> Failure | None:
        costs, main, steps = self.modelled.costs, self.starts.is_main, COSTED_LEGS * self.modelled.crossing_steps
        cost, idle = (float(each.cost[main].mean()) for each in (self.found, self.idle))
        if cost <= idle + steps * costs.negligible:
            return None
        return Failure(
            Cause.INACCURATE,
            f"on its own model the controller pays {cost + steps * costs.floor:.4g} for {steps:,} steps, and doing "
            f"nothing costs {idle + steps * costs.floor:.4g}. {self.answer.advice}",
        )

    def _wrong_prediction(self) -> Failure | None:
        """v includes the price of control and the adversary, so a true v is an upper bound on the rollouts' cost."""
        modelled, rows = self.modelled, self.found.works & ~self.found.left_ranges & self.starts.is_main
        if not self.answer.is_global or modelled.task.discount or not rows.any():
            return None
        steps = COSTED_LEGS * modelled.crossing_steps
        cost = float(self.found.cost[rows].mean())
        predicted = float(self.values[rows].mean()) + steps * self.answer.step_cost
        if cost <= _MOST_OVER_PREDICTION * predicted + steps * modelled.costs.negligible:
            return None
        floor = steps * modelled.costs.floor
        return Failure(
            Cause.INACCURATE,
            f"the value function is wrong: it predicts a cost of {predicted + floor:.4g} for {steps:,} steps, and on "
            f"its own model the controller pays {cost + floor:.4g}. {self.answer.advice}",
        )


def _unstable(cause: Cause, symptom: str, advice: str) -> Failure:
    return Failure(cause, f"the controller is unstable on its own model: {symptom}. {advice}")


def _share(flags: Tensor, among: Tensor) -> float:
    return float(flags[among].double().mean()) if among.any() else 0.0
