"""The interface between a policy and the controller, the check and the exports."""

from abc import abstractmethod

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch.parts import Part


class Policy(nn.Module, Part):
    """Maps a batch of states to actions. NaN passes through, since it is the controller that checks for it."""

    rows_at_once = 2**16
    """How many states to evaluate in one call, so that its temporary tensors stay small."""
    lookahead = 1
    """For how many steps it holds each action when it predicts the outcome."""

    @abstractmethod
    def forward(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n action"]: ...

    def unlimited(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n action"]:
        """The action before its limits, for a caller that adds to it. Most policies have only the one within them."""
        return self.forward(x)

    def in_chunks(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n action"]:
        """`forward` for a batch of any size."""
        if len(x) <= self.rows_at_once:
            return self.forward(x)
        return torch.cat([self.forward(part) for part in x.split(self.rows_at_once)])

    @abstractmethod
    def disturbance(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n action"]:
        """What the game's adversary adds to the action (Eq. 9)."""

    @property
    @abstractmethod
    def description(self) -> str:
        """A few words for a summary."""
