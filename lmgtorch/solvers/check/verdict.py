"""Run an answer's policy on the model, and judge it."""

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
from lmgtorch.solvers.check.members import costs_on_members, shares_on_members
from lmgtorch.solvers.check.rollouts import Rollouts, Standard, roll_out
from lmgtorch.solvers.check.starts import Starts, choose_starts
from lmgtorch.solvers.local.target import Target, VerifiedLaw
from lmgtorch.solvers.modelled_task import COSTED_LEGS, ModelledTask

MIN_SHARE = 0.9
_WORTHWHILE = 0.001
_MOST_BELIEVED = 0.1  # of the typical cost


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
    settling_steps: int | None


class Check:
    """One problem's check. It remembers its verdicts, so a solver may ask for one at no cost to the final check."""

    def __init__(
        self, modelled: ModelledTask, target: Target, starts: Tensor | None, min_share: float, seed: int
    ) -> None:
        self._modelled, self._task, self._target = modelled, modelled.task, target
        self._given, self.min_share, self._seed = starts, min_share, seed
        self._verdicts: WeakKeyDictionary[nn.Module, Verdict] = WeakKeyDictionary()
        self._member_costs: WeakKeyDictionary[nn.Module, Tensor] = WeakKeyDictionary()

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

    def is_better(self, one: Answer, other: Answer) -> bool:
        """Whether `one` passes, works from at least as many starts as `other`, and is noticeably cheaper."""
        ours, theirs = self(one), self(other)
        if ours.failure is not None or ours.share < theirs.share:
            return False
        if self._modelled.model.members > 1:
            return self.cost_on_members(one) < (1 - _WORTHWHILE) * self.cost_on_members(other)
        return bool(self.gains(ours.rollouts, theirs.rollouts).mean() > _WORTHWHILE)

    def cost_on_members(self, answer: Answer) -> float:
        """The mean over the worst 1 − α of an uncertain model's members."""
        if (key := _identity(answer)) not in self._member_costs:
            starts = self.starts.states[self.starts.is_main]
            self._member_costs[key] = costs_on_members(self._modelled, answer.policy.in_chunks, starts)
        return float(answer.game.mean_of_worst(self._member_costs[key]))

    def shares_on_members(self, answer: Answer) -> tuple[float, ...]:
        """Of the starts that work on the mean model. Each member has its own rest point, so coming near is enough."""
        starts, standard = self.starts.states[self.starts.is_main & self(answer).rollouts.works], self._standard(answer)
        if self._modelled.model.members == 1 or not len(starts):
            return ()
        near = max(standard.cost, standard.predicted_cost) + _MOST_BELIEVED * self._modelled.costs.typical
        standard = Standard(near, is_captured=standard.is_captured, must_be_steady=False)
        return shares_on_members(self._modelled, answer.policy.in_chunks, starts, standard, answer.value.forward)

    def gains(self, one: Rollouts, other: Rollouts) -> Tensor:
        """For each start, about the share of the cost that `one` saves. It is ±1 if only one of the two works."""
        ours, theirs = one.cost - self._cost_at_rest, other.cost - self._cost_at_rest
        saved = (theirs - ours) / (ours.abs().maximum(theirs.abs()) + self.steps * self._modelled.costs.rounding)
        return torch.where(one.works & other.works, saved, one.works.double() - other.works.double())

    @property
    def _cost_at_rest(self) -> float:
        return 0.0 if self._target.rest is None else self.steps * self._target.rest.cost

    @cached_property
    def _idle(self) -> Rollouts:
        action = self._target.idle_action
        return roll_out(self._modelled, lambda x: action.expand(len(x), -1), self.starts.states, Standard())

    def _judge(self, answer: Answer) -> Verdict:
        starts, idle, floor = self.starts, self._idle, self._modelled.costs.floor
        at_target = 0.0
        if self._task.goal is None:  # a grid gives a target beside a forbidden state the penalty, so look around too
            around = self._modelled.sample_states[: None if answer.is_global else 0]
            at_target = float(answer.value(torch.cat([self._target.state[None], around])).min())

        def value(x: Tensor) -> Tensor:
            return answer.value.forward(x) - at_target

        policy, standard = answer.policy.in_chunks, self._standard(answer)
        found = roll_out(self._modelled, policy, starts.states, standard, value, starts.is_noisy, self._seed)
        evidence = Evidence(
            self._modelled, self._target, starts, self.min_share, answer, value(starts.states), found, idle
        )
        working = found.works & starts.is_main
        cost = idle_cost = settling_steps = None
        saving = 1.0
        if working.any():
            cost, idle_cost = (float(each.cost[working].mean()) for each in (found, idle))
            saving = (idle_cost - cost) / avoidable if (avoidable := idle_cost - self._cost_at_rest) > 0 else 1.0
            cost, idle_cost = cost + self.steps * floor, idle_cost + self.steps * floor
            settling_steps = int(found.steps[working].quantile(0.9, interpolation="higher"))
        score = 1 - float(evidence.fails[starts.is_main].double().mean())
        return Verdict(found, evidence.share, cost, idle_cost, saving, score, evidence.failure(), settling_steps)

    def _standard(self, answer: Answer) -> Standard:
        rest, allowance = self._target.rest, self._modelled.costs.negligible
        if self._task.goal is not None or self._task.is_episodic:
            return Standard()
        if answer.local_law is not None:
            return self._standard_with(answer.local_law)
        if rest is None:  # the best that can be done is some cycle, and only v knows its cost
            return Standard(min(answer.step_cost, float(self._idle.final_cost.mean())) + allowance)
        if self.starts.is_noisy.any():  # noise and the price of action keep the state off the target
            return Standard(rest.cost + allowance, answer.step_cost)
        # v may know better than the rest point does: choices make the state ripple, and it must keep clear of a wall.
        least = rest.cost + self._target.switching_cost
        if answer.is_fine or self._task.forbidden is not None:
            least = min(max(answer.step_cost, least), least + _MOST_BELIEVED * self._modelled.costs.typical)
        return Standard(least + allowance)

    def _standard_with(self, law: VerifiedLaw) -> Standard:
        def is_captured(x: Tensor) -> Tensor:
            return law.region.forward(self._task.state.wrap(x - law.regulator.state)) <= 1

        cheap = law.regulator.cost + self._modelled.costs.negligible
        return Standard(cheap, is_captured=is_captured, target=law.regulator.state)


def _identity(answer: Answer) -> nn.Module:
    """What stands for an answer in the memory of verdicts. The local law alone acts the same in every game."""
    return answer.local_law.region if answer.local_law and isinstance(answer.policy, LocalLaw) else answer.policy


def checked_share(min_share: object) -> float:
    if not 0 <= (share := checks.finite("min_share", min_share)) <= 1:
        raise InputError(f"min_share must lie in [0, 1], not {share:g}")
    return share
