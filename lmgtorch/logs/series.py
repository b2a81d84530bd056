"""Readings and inputs in the order of time."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from lmgtorch.data.transitions import Transitions
from lmgtorch.task import System

MOST_LAGS = 54
ROWS_PER_LAG = 5
"""With one input. Each further input takes three rows more."""
FEW_STEPS = 10
"""A series whose inputs change less often than this is a step test."""
_PIECES = 8


class Series(NamedTuple):
    """Angles are unwrapped, and rows follow each other only within a stretch."""

    system: System
    readings: Float[Tensor, "n measured"]
    actions: Float[Tensor, "n action"]
    stretch: Int[Tensor, " n"]

    @classmethod
    def of_transitions(cls, system: System, data: Transitions) -> "Series":
        """The state after the last action of each stretch is left out."""
        breaks = (data.episode.diff() != 0) | (data.state[1:] != data.next_state[:-1]).any(-1)
        readings = system.measured.unwrap(data.state[:, system.sensing.measured])
        return cls(system, readings, data.action, torch.cat([breaks.new_zeros(1), breaks]).cumsum(0))

    def rows(self, first: int, last: int) -> Int[Tensor, " m"]:
        """The rows whose neighbours from `first` (≤ 0) to `last` (≥ 0) rows away all lie in their own stretch."""
        rows = torch.arange(-first, max(len(self.stretch) - last, -first))
        return rows[self.stretch[rows + first] == self.stretch[rows + last]]

    def part(self, kept: Bool[Tensor, " n"]) -> "Series":
        breaks = (self.stretch.diff(prepend=self.stretch[:1]) != 0) | ~kept
        return Series(self.system, self.readings[kept], self.actions[kept], breaks.cumsum(0)[kept])

    def at_most(self, count: int) -> "Series":
        """A few long pieces from all over the series: of each part, the one in which the inputs move most."""
        if len(self.stretch) <= count:
            return self
        length, kept = count // _PIECES, torch.zeros(len(self.stretch), dtype=torch.bool)
        moves = (self.actions.diff(dim=0, prepend=self.actions[:1]) / self.actions.std(0)).nan_to_num().abs().sum(-1)
        for part, marks in zip(moves.tensor_split(_PIECES), kept.tensor_split(_PIECES), strict=True):
            sums = part.cumsum(0)
            first = int((sums[length - 1 :] - sums[: len(part) - length + 1]).argmax())
            marks[first : first + length] = True
        return self.part(kept)

    def from_rest(self) -> "Series":
        """A step test whose first step comes early gets the rest before it, or that step would have no past."""
        moved = self.moves
        # The rows that are added make more lags affordable.
        if not 0 < len(moved) < FEW_STEPS or (missing := round(1.3 * self.visible_lags) + 4 - int(moved[0])) <= 0:
            return self
        rows = torch.cat([torch.arange(missing) % moved[0], torch.arange(len(self.stretch))])
        stretch = torch.cat([self.stretch[:1].repeat(missing), self.stretch])
        return Series(self.system, self.readings[rows], self.actions[rows], stretch)

    @property
    def moves(self) -> Int[Tensor, " m"]:
        """The rows at which an input changes."""
        return (self.actions[1:] != self.actions[:-1]).any(-1).nonzero()[:, 0] + 1

    @property
    def visible_lags(self) -> int:
        """How many earlier values of each input a regression on this series can afford."""
        lengths = self.stretch.unique_consecutive(return_counts=True)[1]
        usual = int(lengths.repeat_interleave(lengths).median())
        return max(min(MOST_LAGS, len(self.stretch) // (ROWS_PER_LAG + 3 * (self.actions.shape[1] - 1)), usual // 3), 2)

    @property
    def middle(self) -> Float[Tensor, " measured"]:
        """The mean of the readings. That of an angle is its mean direction."""
        direction = torch.atan2(self.readings.sin().mean(0), self.readings.cos().mean(0))
        return torch.where(self.system.measured.bounds(direction).periodic, direction, self.readings.mean(0))

    @property
    def spans(self) -> list[float]:
        """For each reading, a bound on its change in one period, with room for a controller to go faster."""
        rows, (low, high, _) = self.rows(0, 1), self.system.measured.bounds(self.readings)
        largest = (self.readings[rows + 1] - self.readings[rows]).abs().amax(0)
        return (1.25 * largest).maximum(1e-6 * (high - low)).tolist()
