"""A function of the state as a table of 16-bit numbers."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch import hardware
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.space import Angle, Space

LARGEST_CODE = 32767


class Table:
    """Multilinear interpolation of `centre + step·code`. An angle's first node is repeated at its end."""

    def __init__(self, space: Space, resolution: int | Sequence[int], function: Callable[[Tensor], Tensor]) -> None:
        self.basis = Multilinear(space, resolution)
        hardware.require_memory(100 * self.basis.weight_count, "the table", "lower its resolution")
        values = function(self.basis.nodes(hardware.CPU))
        low, high = values.aminmax(dim=0)
        self.centre, self.step = (low + high) / 2, (high - low) / (2 * LARGEST_CODE)
        self._at_nodes = ((values - self.centre) / self.step).nan_to_num(0).round()
        self.codes = torch.stack(list(map(self.basis.fitter(hardware.CPU), self._at_nodes.T)))

    def __call__(self, x: Float[Tensor, "n dim"]) -> Float[Tensor, "n output"]:
        return self.centre + self.step * torch.stack([self.basis.value(codes, x) for codes in self.codes], dim=-1)

    def nearest(self, x: Float[Tensor, "n dim"]) -> Float[Tensor, "n output"]:
        return self.centre + self.step * self._at_nodes[self.basis.space.nearest_node(self.basis.resolution, x)]


def scaled(space: Space, counts: Sequence[int], factor: int) -> list[int]:
    """The node counts with `factor` times as many cells."""
    return [
        count * factor if isinstance(axis, Angle) else (count - 1) * factor + 1
        for axis, count in zip(space.axes, counts, strict=True)
    ]
