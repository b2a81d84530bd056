"""When to leave the load's estimate alone. Under dry friction, integrating a small error makes the rig hunt."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

STEPS_IN_BAND = 20  # in a row. Stopping and starting with the noise would make the load wander
WIDER, WIDEST = 1.5, 30.0  # times the error at which a rig stuck, and times the first band


class DeadBand:
    """For a batch of rigs. A rig that sticks on one side of its aim and then on the other gets a wider band.

    Args:
        band: The first one, for each reading.
        stillness: How far a reading may move and yet be stuck.
        patience: The steps for which it must do so. No loop without friction stays off its aim for so long.
    """

    def __init__(self, band: Tensor, stillness: Tensor, patience: int, errors: Float[Tensor, "n reading"]) -> None:
        self._band, self._widest, self._stillness, self._patience = band, WIDEST * band, stillness, patience
        self._anchor, self._stuck_at = errors, 0 * errors
        self._steps_inside = self._steps_still = errors.new_zeros(len(errors), 1)

    def holds(self, errors: Float[Tensor, "n reading"]) -> Bool[Tensor, "n 1"]:
        is_still = ((errors - self._anchor).abs() <= self._stillness).all(-1, keepdim=True)
        self._anchor, self._steps_still = (
            torch.where(is_still, self._anchor, errors),
            (self._steps_still + 1) * is_still,
        )
        if (sticks := self._steps_still == self._patience).any():
            is_off = sticks & (errors.abs() > self._stillness) & (errors.abs() < self._widest)
            hunts = is_off & (errors * self._stuck_at < 0)
            self._band = torch.where(hunts, self._band.maximum(WIDER * errors.abs()), self._band)
            self._stuck_at = torch.where(sticks, errors * is_off, self._stuck_at)
        self._steps_inside = (self._steps_inside + 1) * (errors.abs() <= self._band).all(-1, keepdim=True)
        return self._steps_inside > STEPS_IN_BAND
