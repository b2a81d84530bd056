"""Tell a crash from a landing by an environment's own rewards, since the last state does not show which it was."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor


class Ending(NamedTuple):
    """What it would mean if each episode ended with its present reward."""

    has_penalty: Bool[Tensor, " episodes"]
    has_bonus: Bool[Tensor, " episodes"]
    loses_nothing: Bool[Tensor, " episodes"]
    """It has no penalty, and either a bonus or no earlier step that earned anything."""


class Endings:
    """A step's reward varies, so only one that is twice as far out as all earlier ones is a penalty or a bonus."""

    def __init__(self, like: Float[Tensor, " episodes"]) -> None:
        self._lowest, self._highest = torch.full_like(like, torch.inf), torch.full_like(like, -torch.inf)

    def judge(self, reward: Float[Tensor, " episodes"]) -> Ending:
        has_penalty = (reward < 0) & (reward < self._lowest) & self._lowest.isfinite()
        has_bonus = reward > self._highest
        ending = Ending(has_penalty, has_bonus, ~has_penalty & (has_bonus | (self._highest <= 0)))
        self._lowest = self._lowest.minimum(2 * reward)
        self._highest = self._highest.maximum((2 * reward).maximum(reward / 2))
        return ending
