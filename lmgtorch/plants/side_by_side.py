"""Several plants as one batch, so that a controller takes one step for all of them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lmgtorch.plants.base import Plant, Step


class SideBySide(Plant):
    """Each plant has an equal share of the rows, and the same seed and starts as if it ran alone."""

    def __init__(self, plants: Sequence[Plant]) -> None:
        self._plants = plants

    def reset(self, episodes: int, seed: int, start: Tensor | None = None) -> Tensor:
        share = episodes // len(self._plants)
        starts = [plant.reset(share, seed, None if start is None else start.clone()) for plant in self._plants]
        self._steps = list(map(Step, starts))
        self._active = [True] * len(starts)
        return torch.cat(starts)

    def step(self, action: Tensor, running: Tensor) -> Step:
        count = len(self._plants)
        actions, masks, self._active = (
            action.chunk(count),
            running.chunk(count),
            running.view(count, -1).any(1).tolist(),
        )
        for index, active in enumerate(self._active):
            if active:
                self._steps[index] = self._plants[index].step(actions[index], masks[index])
        return Step(torch.cat([step.state for step in self._steps]), *map(self._joined, Step._fields[1:]))

    def measure(self, x: Tensor) -> Tensor:
        parts = zip(self._plants, self._active, x.chunk(len(self._plants)), strict=True)
        return torch.cat([plant.measure(rows) if active else rows for plant, active, rows in parts])

    def _joined(self, field: str) -> Tensor | None:
        parts = [getattr(step, field) for step in self._steps]
        given = next((part for part in parts if part is not None), None)
        if given is None:
            return None
        return torch.cat([torch.zeros_like(given) if part is None else part for part in parts])
