"""A controller as tables of 16-bit numbers. This is the C export in Python, so it can be tried without a compiler."""

import math
from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch import hardware
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.control.controller import Controller
from lmgtorch.control.estimator import Estimator, Feedback
from lmgtorch.space import Angle, Choice, Range, Space

_LARGEST_CODE = 32767
_MOST_RATE_NODES = 4096
_RATE_TOLERANCE = 0.01


class Table:
    """Multilinear interpolation of `centre + step·code`. An angle's first node is repeated at its end."""

    def __init__(self, space: Space, resolution: int | Sequence[int], function: Callable[[Tensor], Tensor]) -> None:
        self.basis = Multilinear(space, resolution)
        hardware.require_memory(100 * self.basis.weight_count, "the table", "lower its resolution")
        values = function(self.basis.nodes(hardware.CPU))
        low, high = values.aminmax(dim=0)
        self.centre, self.step = (low + high) / 2, (high - low) / (2 * _LARGEST_CODE)
        self._at_nodes = ((values - self.centre) / self.step).nan_to_num(0).round()
        self.codes = torch.stack(list(map(self.basis.fitter(hardware.CPU), self._at_nodes.T)))

    def __call__(self, x: Float[Tensor, "n dim"]) -> Float[Tensor, "n output"]:
        return self.centre + self.step * torch.stack([self.basis.value(codes, x) for codes in self.codes], dim=-1)

    def nearest(self, x: Float[Tensor, "n dim"]) -> Float[Tensor, "n output"]:
        return self.centre + self.step * self._at_nodes[self.basis.space.nearest_node(self.basis.resolution, x)]

    @property
    def bytes(self) -> int:
        return 2 * self.codes.numel()


class TableController:
    """A range is interpolated. A choice is the nearest node's, stored as its place among the values."""

    def __init__(self, controller: Controller, resolution: int | Sequence[int]) -> None:
        self.system, self.smoothing = controller.system, controller.smoothing
        self.choices = {
            index: torch.tensor(axis.values, dtype=torch.float64)
            for index, axis in enumerate(self.system.action.axes)
            if isinstance(axis, Choice)
        }

        def entries(x: Tensor) -> Tensor:
            actions: Tensor = controller(x)
            for index, values in self.choices.items():
                actions[:, index] = (actions[:, index, None] - values).abs().argmin(-1)
            return actions

        self.actions = Table(self.system.state, resolution, entries)
        self.rate_changes = self._rate_table(controller) if self.system.sensing.rates else None

    def __call__(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n action"]:
        actions = self.actions(x)
        for index, values in self.choices.items():
            actions[:, index] = values[self.actions.nearest(x)[:, index].round().long()]
        return self.system.action.confine(actions)

    def start(self) -> Feedback:
        return Feedback(self, Estimator(self.system, self._rate_change, self.smoothing))

    @property
    def bytes(self) -> int:
        return sum(table.bytes for table in (self.actions, self.rate_changes) if table is not None)

    def _rate_change(self, x: Tensor, u: Tensor) -> Tensor:
        assert self.rate_changes is not None
        return self.rate_changes(torch.cat([x, u], dim=1))

    def _rate_table(self, controller: Controller) -> Table:
        """Over state and action. Most axes matter little, so nodes go to the one that gains most, again and again."""
        state = self.system.state
        reach = (self.actions.centre.abs() + _LARGEST_CODE * self.actions.step).tolist()
        limits = [
            Range(axis.low, axis.high) if self.system.bounded else Range(-most - 1e-9, most + 1e-9)
            for axis, most in zip(self.system.action.axes, reach, strict=True)
        ]
        space = Space(**{str(index): axis for index, axis in enumerate([*state.axes, *limits])})

        def change(inputs: Tensor) -> Tensor:
            return controller.rate_change(inputs[:, : len(state)], inputs[:, len(state) :])

        probes = space.scatter(1024)
        truth = change(probes)

        def error(table: Table) -> float:
            return float(((table(probes) - truth).norm(dim=0) / truth.norm(dim=0)).nan_to_num(0).max())

        table = Table(space, [8 if isinstance(axis, Angle) else 3 for axis in space.axes], change)
        while error(table) > _RATE_TOLERANCE and math.prod(counts := table.basis.resolution) <= _MOST_RATE_NODES / 2:
            finer = scaled(space, counts, 2)
            options = ([*counts[:axis], finer[axis], *counts[axis + 1 :]] for axis in range(len(space)))
            table = min((Table(space, option, change) for option in options), key=error)
        return table


def scaled(space: Space, counts: Sequence[int], factor: int) -> list[int]:
    """The node counts with `factor` times as many cells."""
    return [
        count * factor if isinstance(axis, Angle) else (count - 1) * factor + 1
        for axis, count in zip(space.axes, counts, strict=True)
    ]
