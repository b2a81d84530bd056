"""Multilinear interpolation on a grid. Monotone, so a solve converges at any temperature; first order."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from lmgtorch.basis.base import LinearMap
from lmgtorch.basis.grid import GridBasis


class Multilinear(GridBasis):
    name = "multilinear"
    order = 2
    default_cells = (512, 128, 36, 20, 10, 6, 4, 2)
    most_default_nodes = 70_000
    fewest_nodes = 2
    target_error = 0.1  # halving it takes twice the nodes along every axis
    fitting_bytes = 0

    def fitter(self, device: torch.device) -> LinearMap:
        """The weights are the values themselves, with an angle's first repeated at its end."""
        index = torch.arange(self.node_count, device=device).reshape(self.resolution)
        for axis in self.space.angles:
            index = torch.cat([index, index.narrow(axis, 0, 1)], dim=axis)
        flat = index.flatten()
        return lambda values: values.take(flat)

    def value(self, weights: Tensor, x: Tensor) -> Tensor:
        """Interpolates along one axis after another, which takes half the operations of the general way."""
        columns, position = self._locate(x)
        corners = weights.take(columns)
        for fraction in position.chunk(len(self.space), dim=1):
            low, high = corners.chunk(2, dim=1)
            corners = low.lerp(high, fraction)
        return corners.squeeze(1)

    def columns(self, weights: Float[Tensor, "weights k"], x: Float[Tensor, "n state"]) -> Float[Tensor, "n k"]:
        """`value` for several functions at once."""
        columns, position = self._locate(x)
        return interpolate(weights[columns].unbind(1), position[..., None].unbind(1))

    def nodes_of_cells(self, device: torch.device) -> Int[Tensor, "weights corners"]:
        """From a cell's first weight to the nodes at its corners. Other weights' rows have no meaning."""
        nodes = self.fitter(device)(torch.arange(self.node_count, dtype=torch.int32, device=device))
        offsets = self.corner_offsets(nodes.new_empty(0, dtype=torch.float64)).tolist()
        return torch.stack([nodes.roll(-offset) for offset in offsets], dim=1)

    @staticmethod
    def corner_weights(position: Float[Tensor, "state k n"]) -> Float[Tensor, "corners k n"]:
        weights = position.new_ones(2 ** len(position), *position.shape[1:])
        for axis, fraction in enumerate(reversed(position.unbind())):
            lower, upper = weights[: 2 ** (axis + 1)].chunk(2)
            lower -= torch.mul(lower, fraction, out=upper)
        return weights

    def _shapes(self, position: Tensor) -> Tensor:
        return torch.stack([1 - position, position], dim=-1)

    def _slopes(self, position: Tensor) -> Tensor:
        return position.new_tensor([-1, 1]).expand(*position.shape, 2)


def interpolate(corners: Sequence[Tensor], fractions: Sequence[Tensor]) -> Tensor:
    """As `Multilinear.value` does, but with a tensor for each corner, which a compiler fuses into one loop."""
    for fraction in fractions:
        half = len(corners) // 2
        corners = [low.lerp(high, fraction) for low, high in zip(corners[:half], corners[half:], strict=True)]
    return corners[0]
