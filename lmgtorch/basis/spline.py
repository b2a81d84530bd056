"""Cubic B-splines on a grid, interpolating the values at its nodes.

An angle repeats three of its weights, and a range has one more weight past each end.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from lmgtorch.basis.base import LinearMap, along_each_axis
from lmgtorch.basis.grid import GridBasis
from lmgtorch.hardware import PerDevice
from lmgtorch.space import Angle

# Row k holds the coefficient of t^k in each of a cell's four B-splines.
_POLYNOMIALS = torch.tensor([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]], dtype=torch.float64) / 6
_DERIVATIVES = _POLYNOMIALS[1:] * torch.arange(1, 4)[:, None]
_TERMS = PerDevice(lambda like: (_POLYNOMIALS.to(like).unbind(), _DERIVATIVES.to(like).unbind()))


class Spline(GridBasis):
    name = "spline"
    order = 4
    default_cells = (256, 64, 24, 12, 6)
    most_default_nodes = 40_000

    @property
    def fitting_bytes(self) -> int:
        return sum(4 * 8 * count**2 for count in self.resolution)

    def fitter(self, device: torch.device) -> LinearMap:
        matrices = [
            (_periodic_fit if isinstance(axis, Angle) else _bounded_fit)(count).to(device)
            for axis, count in zip(self.space.axes, self.resolution, strict=True)
        ]
        return partial(along_each_axis, matrices)

    def _shapes(self, position: Tensor) -> Tensor:
        return _horner(_TERMS(position)[0], position)

    def _slopes(self, position: Tensor) -> Tensor:
        return _horner(_TERMS(position)[1], position)


def _horner(terms: Sequence[Tensor], position: Tensor) -> Tensor:
    t, total = position.unsqueeze(-1), terms[-1]
    for term in reversed(terms[:-1]):
        total = torch.addcmul(term, t, total)
    return total


def _periodic_fit(count: int) -> Tensor:
    identity = torch.eye(count, dtype=torch.float64)
    at_nodes = (identity.roll(1, 0) + 4 * identity + identity.roll(-1, 0)) / 6
    return at_nodes.inverse()[torch.arange(-1, count + 2) % count]


def _bounded_fit(count: int) -> Tensor:
    identity = torch.eye(count + 2, dtype=torch.float64)
    conditions = (identity.roll(1, 0) + 4 * identity + identity.roll(-1, 0)) / 6
    conditions[[0, -1]] = 0
    # Not-a-knot ends (the third derivative is continuous at the second node) reproduce cubics up to the edge.
    conditions[0, :5] = conditions[-1, -5:] = conditions.new_tensor([1, -4, 6, -4, 1])
    return conditions.inverse()[:, 1:-1].contiguous()
