"""Doing nothing, as a baseline for a controller's results."""

import torch
from torch import Tensor

from lmgtorch.control.estimator import RateFilter
from lmgtorch.control.feedback import Feedback
from lmgtorch.evaluation.evaluate import Outcome
from lmgtorch.task import System

_WORTHWHILE = 0.1


class Idle:
    """It always gives the allowed action that is nearest to zero."""

    def __init__(self, task: System) -> None:
        self.system = task.system
        self._action = task.nearest_action(torch.zeros(1, len(task.action), dtype=torch.float64))

    def __call__(self, x: Tensor) -> Tensor:
        return self._action.repeat(len(x), 1)

    def start(self) -> Feedback:
        rates = self.system.sensing.rates
        return Feedback(
            self.system, self, RateFilter(self.system, lambda x, u: 0 * x[:, rates], [0] * len(rates)), None
        )


def beats(outcome: Outcome, idle: Outcome) -> bool:
    """By its success rate, or else by the environment's return if there is one, and otherwise by its cost."""
    ours, theirs = outcome.scores, idle.scores
    if ours.mean("success_rate", 0) > theirs.mean("success_rate", 0) + _WORTHWHILE:
        return True
    metric, sign = ("episode_return", 1) if "episode_return" in ours.metrics else ("cost", -1)
    return sign * (ours.mean(metric) - theirs.mean(metric)) > _WORTHWHILE * abs(theirs.mean(metric))
