"""Cubic B-splines on a grid, interpolating the values at its nodes.

Weights form a padded grid, so that the four that bear on a cell are always adjacent along each axis:
an angle repeats three of its weights, and a range has one more weight past each end.
"""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from lmgtorch.basis.base import Basis, LinearMap, along_each_axis, outer_product
from lmgtorch.space import Angle, Space

# Row k holds the coefficient of t^k in each of a cell's four B-splines, times 6.
_POLYNOMIALS = [[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]
# Cells an axis to start from, by dimension.
_DEFAULT_CELLS = {1: 256, 2: 64, 3: 24, 4: 12}
_MOST_DEFAULT_NODES = 40_000


class _Layout(NamedTuple):
    low: Tensor
    spacing: Tensor
    last_cell: Tensor
    strides: Tensor
    offsets: Tensor
    polynomials: Tensor


class Spline(Basis):
    name = "spline"

    def __init__(self, space: Space, resolution: int | Sequence[int]) -> None:
        super().__init__(space, resolution)
        self._cells = [
            count if isinstance(axis, Angle) else count - 1
            for axis, count in zip(space.axes, self.resolution, strict=True)
        ]
        self._layouts: dict[tuple[torch.dtype, torch.device], _Layout] = {}

    @classmethod
    def default_resolutions(cls, space: Space) -> list[tuple[int, ...]]:
        first = _DEFAULT_CELLS.get(len(space), 6)
        # An even number of cells puts a node at the middle of each axis, where targets tend to be.
        cells = [2 * round(first * factor / 2) for factor in (1, 1.5, 2, 3, 4)]
        ladder = [tuple(count + (not isinstance(axis, Angle)) for axis in space.axes) for count in cells]
        return ladder[:1] + [counts for counts in ladder[1:] if math.prod(counts) <= _MOST_DEFAULT_NODES]

    @property
    def weight_count(self) -> int:
        return math.prod(cells + 3 for cells in self._cells)

    @property
    def numbers_per_state(self) -> int:
        return int(4 ** len(self.space))

    @property
    def fitting_bytes(self) -> int:
        return sum(4 * 8 * count**2 for count in self.resolution)

    def fitter(self, device: torch.device) -> LinearMap:
        matrices = [
            (_periodic_fit if isinstance(axis, Angle) else _bounded_fit)(count).to(device)
            for axis, count in zip(self.space.axes, self.resolution, strict=True)
        ]
        return partial(along_each_axis, matrices)

    def sampler(self, x: Tensor) -> LinearMap:
        columns, position = self._locate(x)
        entries = outer_product(self._shapes(position).unbind(1))
        row_starts = torch.arange(0, entries.numel() + 1, self.numbers_per_state, dtype=torch.int32, device=x.device)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse")  # torch announces on first use that CSR is in beta
            matrix = torch.sparse_csr_tensor(
                row_starts,
                columns.flatten().int(),
                entries.flatten(),
                (len(x), self.weight_count),
                check_invariants=False,
            )
        return matrix.mv

    def value(self, weights: Tensor, x: Tensor) -> Tensor:
        columns, position = self._locate(x)
        return (weights[columns] * outer_product(self._shapes(position).unbind(1))).sum(-1)

    def gradient(self, weights: Tensor, x: Tensor) -> Tensor:
        columns, position = self._locate(x)
        nearby, shapes, slopes = weights[columns], self._shapes(position).unbind(1), self._slopes(position).unbind(1)
        partials = [
            (nearby * outer_product([*shapes[:axis], slope, *shapes[axis + 1 :]])).sum(-1)
            for axis, slope in enumerate(slopes)
        ]
        return torch.stack(partials, dim=-1) / self._layout(x).spacing

    def _locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The indices of the weights that bear on each state, and its position in its cell, in [0, 1]."""
        layout = self._layout(x)
        position = (self.space.confine(x) - layout.low) / layout.spacing
        cell = position.floor().minimum(layout.last_cell)
        return (cell.long() * layout.strides).sum(-1, keepdim=True) + layout.offsets, position - cell

    def _shapes(self, position: Tensor) -> Tensor:
        t, terms = position[..., None], self._layout(position).polynomials
        return terms[0] + t * (terms[1] + t * (terms[2] + t * terms[3]))

    def _slopes(self, position: Tensor) -> Tensor:
        t, terms = position[..., None], self._layout(position).polynomials
        return terms[1] + t * (2 * terms[2] + 3 * t * terms[3])

    def _layout(self, like: Tensor) -> _Layout:
        key = (like.dtype, like.device)
        if key not in self._layouts:
            sizes = [cells + 3 for cells in self._cells]
            strides = torch.tensor([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))])
            corners = torch.cartesian_prod(*[torch.arange(4)] * len(sizes)).reshape(-1, len(sizes))
            self._layouts[key] = _Layout(
                low=self.space.bounds(like).low,
                spacing=like.new_tensor(self.space.spacing(self.resolution)),
                last_cell=like.new_tensor(self._cells) - 1,
                strides=strides.to(like.device),
                offsets=(corners @ strides).to(like.device),
                polynomials=like.new_tensor(_POLYNOMIALS) / 6,
            )
        return self._layouts[key]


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
