"""Run an answer's policy on the model, and judge it."""

import math
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.game import Game
from lmgtorch.policies.local_law import LocalLaw
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.check.failures import Evidence, Failure
from lmgtorch.solvers.check.rollouts import COSTED_LEGS, Rollouts, Standard, roll_out
from lmgtorch.solvers.check.starts import Starts, choose_starts
from lmgtorch.solvers.local.target import Target, VerifiedLaw
from lmgtorch.solvers.modelled_task import ModelledTask

MIN_SHARE = 0.9


@dataclass(frozen=True)
class Verdict:
    rollouts: Rollouts
    share: float
    """Of the starts, from which the policy works."""
    cost: float | None
    idle_cost: float | None
    saving: float
    """The share of the cost of doing nothing, above that of the rest point, that the policy saves."""
    score: float
    """The share of the starts that work or are excused. It ranks answers that fail."""
    failure: Failure | None


class Check:
    """One problem's check. It remembers its verdicts, so a solver may ask for one at no cost to the final check."""

    def __init__(
        self, modelled: ModelledTask, target: Target, starts: Tensor | None, min_share: float, seed: int
    ) -> None:
        self._modelled, self._task, self._target = modelled, modelled.task, target
        self._given, self.min_share, self._seed = starts, min_share, seed
        self._verdicts: WeakKeyDictionary[nn.Module, Verdict] = WeakKeyDictionary()

    @cached_property
    def starts(self) -> Starts:
        return choose_starts(self._modelled, self._target, self._given)

    @property
    def steps(self) -> int:
        return COSTED_LEGS * self._modelled.crossing_steps

    def __call__(self, answer: Answer) -> Verdict:
        if (key := _identity(answer)) not in self._verdicts:
            self._verdicts[key] = self._judge(answer)
        return self._verdicts[key]

    @cached_property
    def local_law(self) -> Rollouts:
        """How the local law alone does from the same starts, over the steps that are costed."""
        law = self._target.law()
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
        rest, zero = self._target.rest, torch.zeros_like(self._modelled.sample_actions[:1])
        action = self._task.nearest_action(zero if rest is None else rest.action[None])
        return roll_out(self._modelled, lambda x: action.expand(len(x), -1), self.starts.states, Standard())

    def _judge(self, answer: Answer) -> Verdict:
        starts, idle, floor = self.starts, self._idle, self._modelled.costs.floor
        at_target = 0.0 if self._task.goal is not None else float(answer.value(self._target.state[None]))

        def value(x: Tensor) -> Tensor:
            return answer.value.forward(x) - at_target

        noisy, standard = None if self._task.bounded else starts.is_main, self._standard(answer)
        found = roll_out(self._modelled, answer.policy.in_chunks, starts.states, standard, value, noisy, self._seed)
        evidence = Evidence(
            self._modelled, self._target, starts, self.min_share, answer, value(starts.states), found, idle
        )
        working = found.works & starts.is_main
        cost, idle_cost = (
            float(each.cost[working].mean()) + self.steps * floor if working.any() else None for each in (found, idle)
        )
        at_rest = self.steps * (floor + (0.0 if self._target.rest is None else self._target.rest.cost))
        saving = (
            (idle_cost - cost) / (idle_cost - at_rest)
            if cost is not None and idle_cost and idle_cost > at_rest
            else 1.0
        )
        score = 1 - float(evidence.fails[starts.is_main].double().mean())
        return Verdict(found, evidence.share, cost, idle_cost, saving, score, evidence.failure())

    def _standard(self, answer: Answer) -> Standard:
        rest, allowance = self._target.rest, self._modelled.costs.negligible
        if self._task.goal is not None:
            return Standard()
        if answer.local_law is not None:
            return self._standard_with(answer.local_law)
        if rest is None:  # the best that can be done is some cycle, and only v knows its cost
            return Standard(min(answer.step_cost, float(self._idle.final_cost.mean())) + allowance)
        # In the Gaussian game, noise and the price of action keep the state off the target.
        return Standard(rest.cost + allowance, -math.inf if self._task.bounded else answer.step_cost)

    def _standard_with(self, law: VerifiedLaw) -> Standard:
        def is_captured(x: Tensor) -> Tensor:
            return law.region.forward(self._task.state.wrap(x - law.regulator.state)) <= 1

        return Standard(is_captured=is_captured)


def _identity(answer: Answer) -> nn.Module:
    """What stands for an answer in the memory of verdicts. The local law alone acts the same in every game."""
    return answer.local_law.region if answer.local_law and isinstance(answer.policy, LocalLaw) else answer.policy


def checked_share(min_share: object) -> float:
    if not 0 <= (share := checks.finite("min_share", min_share)) <= 1:
        raise InputError(f"min_share must lie in [0, 1], not {share:g}")
    return share
