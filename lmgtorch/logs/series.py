"""Readings and actions in the order of time."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from lmgtorch.task import System


class Series(NamedTuple):
    system: System
    readings: Float[Tensor, "n measured"]
    actions: Float[Tensor, "n action"]
    stretch: Int[Tensor, " n"]

    def rows(self, first: int, last: int) -> Int[Tensor, " m"]:
        """The rows whose neighbours from `first` (≤ 0) to `last` (≥ 0) rows away all lie in their own stretch."""
        rows = torch.arange(-first, max(len(self.stretch) - last, -first))
        return rows[self.stretch[rows + first] == self.stretch[rows + last]]
