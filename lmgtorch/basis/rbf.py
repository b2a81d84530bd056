"""Normalised Gaussian radial basis functions on a grid of centres, fitted by least squares.

Each is as wide as the spacing of its axis. They factor by axis, so fitting needs one small matrix an axis.
"""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from lmgtorch.basis.base import Basis, LinearMap, along_each_axis, outer_product
from lmgtorch.space import Angle, Space

# Centres an axis, by dimension. Two dimensions get the paper's 441.
_DEFAULT_CENTRES = {1: (65, 129), 2: (21, 31, 45), 3: (11, 15)}
# Gaussians that stop at a range's end cannot follow a slope there, and the misfit rings far into the range.
_CENTRES_PAST_EDGE = 2


class RBF(Basis):
    name = "rbf"
    fewest_nodes = 7

    @classmethod
    def default_resolutions(cls, space: Space) -> list[tuple[int, ...]]:
        return [(count,) * len(space) for count in _DEFAULT_CENTRES.get(len(space), (7,))]

    @property
    def weight_count(self) -> int:
        return math.prod(self.resolution)

    @property
    def numbers_per_state(self) -> int:
        return sum(self.resolution) + math.prod(self.resolution[1:])

    @property
    def fitting_bytes(self) -> int:
        return sum(8 * 8 * count**2 for count in self.resolution)

    @property
    def node_counts(self) -> tuple[int, ...]:
        """Twice as dense as the centres: 42 × 43, the paper's 1,806, for its 21 × 21."""
        return tuple(
            2 * count + (not isinstance(axis, Angle))
            for axis, count in zip(self.space.axes, self.resolution, strict=True)
        )

    def fitter(self, device: torch.device) -> LinearMap:
        lines = [
            Space(x=axis).grid([count], device) for axis, count in zip(self.space.axes, self.node_counts, strict=True)
        ]
        matrices = [self._axis_shapes(axis, line[:, 0])[0].pinverse() for axis, line in enumerate(lines)]
        return partial(along_each_axis, matrices)

    def sampler(self, x: Tensor) -> LinearMap:
        return partial(_contract, self._shapes(x)[0])

    def features(self, x: Tensor) -> Tensor:
        """Every basis function at every state."""
        return outer_product(self._shapes(x)[0])

    def value(self, weights: Tensor, x: Tensor) -> Tensor:
        return self.sampler(x)(weights)

    def gradient(self, weights: Tensor, x: Tensor) -> Tensor:
        shapes, slopes = self._shapes(x)
        partials = [
            _contract([*shapes[:axis], slope, *shapes[axis + 1 :]], weights) for axis, slope in enumerate(slopes)
        ]
        return torch.stack(partials, dim=-1)

    def _shapes(self, x: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """For each axis, its functions at `x`, and their derivatives."""
        pairs = [self._axis_shapes(axis, column) for axis, column in enumerate(self.space.confine(x).unbind(-1))]
        return [shape for shape, _ in pairs], [slope for _, slope in pairs]

    def _axis_shapes(self, axis: int, coordinate: Tensor) -> tuple[Tensor, Tensor]:
        exponents, slopes = self._exponents(axis, coordinate)
        shapes = exponents.softmax(-1)
        return shapes, shapes * (slopes - (shapes * slopes).sum(-1, keepdim=True))

    def _exponents(self, axis: int, coordinate: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithm of each Gaussian along one axis, and its derivative."""
        ends, count = self.space.axes[axis], self.resolution[axis]
        steps = torch.arange(count).to(coordinate)
        if isinstance(ends, Angle):
            width = math.tau / count
            offset = coordinate[:, None] - (ends.low + width * steps)
            # The chord in place of the arc keeps the function smooth all the way round.
            return (offset.cos() - 1) / width**2, -offset.sin() / width**2
        width = (ends.high - ends.low) / (count - 1 - 2 * _CENTRES_PAST_EDGE)
        offset = coordinate[:, None] - (ends.low + width * (steps - _CENTRES_PAST_EDGE))
        return -0.5 * (offset / width) ** 2, -offset / width**2


def _contract(factors: Sequence[Tensor], weights: Tensor) -> Tensor:
    """`outer_product(factors) @ weights`, one axis at a time."""
    result = factors[0] @ weights.reshape(factors[0].shape[1], -1)
    for factor in factors[1:]:
        result = (factor[:, None] @ result.unflatten(1, (factor.shape[1], -1)))[:, 0]
    return result[:, 0]
