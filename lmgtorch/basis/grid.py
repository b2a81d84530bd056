"""What the piecewise polynomial bases share.

Weights form a padded grid, so that those that bear on a cell are always adjacent along each axis.
"""

import math
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from lmgtorch.basis.base import Basis, LinearMap, outer_product
from lmgtorch.hardware import PerDevice
from lmgtorch.space import Angle, Space


class _Layout(NamedTuple):
    origin: Tensor
    """Where 0 lies, in cells."""
    spacing: Tensor
    last_cell: Tensor
    strides: Tensor
    offsets: Tensor


class GridBasis(Basis):
    order: ClassVar[int]
    """How many weights bear on a cell along one axis."""
    default_cells: ClassVar[tuple[int, ...]]
    """Cells an axis to start from, in one dimension, two, and so on."""
    most_default_nodes: ClassVar[int]

    def __init__(self, space: Space, resolution: int | Sequence[int]) -> None:
        super().__init__(space, resolution)
        self._cells = [
            count if isinstance(axis, Angle) else count - 1
            for axis, count in zip(space.axes, self.resolution, strict=True)
        ]
        self._sizes = [cells + self.order - 1 for cells in self._cells]
        self._layout = PerDevice(self._make_layout)

    @classmethod
    def default_resolutions(cls, space: Space) -> list[tuple[int, ...]]:
        first = cls.default_cells[min(len(space), len(cls.default_cells)) - 1]
        # Grids over many axes are coarse. An angle gets more cells there, since it cannot be narrowed as a range can.
        shares = [1.5 if isinstance(axis, Angle) and len(space) > 3 else 1 for axis in space.axes]
        choices = [
            _with_even_cells(space, [first * factor * share for share in shares]) for factor in (1, 1.5, 2, 3, 4)
        ]
        return choices[:1] + [counts for counts in choices[1:] if math.prod(counts) <= cls.most_default_nodes]

    def halved(self) -> Self:
        counts = _with_even_cells(self.space, [cells / 2 + 0.5 for cells in self._cells])
        return type(self)(
            self.space,
            [min(max(new, self.fewest_nodes), old) for new, old in zip(counts, self.resolution, strict=True)],
        )

    @property
    def weight_count(self) -> int:
        return math.prod(self._sizes)

    @property
    def numbers_per_state(self) -> int:
        return int(self.order ** len(self.space))

    def sampler(self, x: Tensor) -> LinearMap:
        columns, position = self._locate(x)
        return sparse_rows(columns, outer_product(self._shapes(position).unbind(1)), self.weight_count).mv

    def value(self, weights: Tensor, x: Tensor) -> Tensor:
        columns, position = self._locate(x)
        return (weights.take(columns) * outer_product(self._shapes(position).unbind(1))).sum(-1)

    def gradient(self, weights: Tensor, x: Tensor) -> Tensor:
        columns, position = self._locate(x)
        nearby, shapes, slopes = (
            weights.take(columns),
            self._shapes(position).unbind(1),
            self._slopes(position).unbind(1),
        )
        partials = [
            (nearby * outer_product([*shapes[:axis], slope, *shapes[axis + 1 :]])).sum(-1)
            for axis, slope in enumerate(slopes)
        ]
        return torch.stack(partials, dim=-1) / self._layout(x).spacing

    @abstractmethod
    def _shapes(self, position: Float[Tensor, "n state"]) -> Float[Tensor, "n state order"]:
        """The functions of a cell along each axis, at a position in [0, 1]."""

    @abstractmethod
    def _slopes(self, position: Float[Tensor, "n state"]) -> Float[Tensor, "n state order"]: ...

    def _locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The indices of the weights that bear on each state, and its position in its cell."""
        corner, position = self.cell_of(x)
        return corner.unsqueeze(-1) + self.corner_offsets(x), position

    def corner_offsets(self, like: Tensor) -> Tensor:
        """From a cell's first weight to each that bears on it."""
        return self._layout(like).offsets

    def cell_of(self, x: Float[Tensor, "*batch state"]) -> tuple[Tensor, Float[Tensor, "*batch state"]]:
        """The first weight of each state's cell, and its position there."""
        layout = self._layout(x)
        position = torch.addcdiv(layout.origin, self.space.confine(x), layout.spacing)
        # A NaN state gets a valid cell, so that it becomes a NaN value rather than a wild index.
        cell = position.trunc().nan_to_num().minimum(layout.last_cell)
        return (cell.long() * layout.strides).sum(-1), position - cell

    def _make_layout(self, like: Tensor) -> _Layout:
        dimensions, spacing = len(self.space), like.new_tensor(self.space.spacing(self.resolution))
        strides = torch.tensor([math.prod(self._sizes[axis + 1 :]) for axis in range(dimensions)])
        corners = torch.cartesian_prod(*[torch.arange(self.order)] * dimensions).reshape(-1, dimensions)
        return _Layout(
            origin=-self.space.bounds(like).low / spacing,
            spacing=spacing,
            last_cell=like.new_tensor(self._cells) - 1,
            strides=strides.to(like.device),
            offsets=(corners @ strides).to(like.device),
        )


def sparse_rows(
    columns: Int[Tensor, "n width"], entries: Float[Tensor, "n width"], size: int, counts: Tensor | None = None
) -> Tensor:
    """A matrix with `size` columns. With `counts`, each of its rows is the sum of that many of the given ones."""
    rows = torch.arange(len(columns) + 1, device=columns.device) if counts is None else pad(counts.cumsum(0), (1, 0))
    parts = rows.int() * columns.shape[1], columns.flatten().int(), entries.flatten()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")  # torch announces on first use that CSR is in beta
        return torch.sparse_csr_tensor(*parts, (len(rows) - 1, size), check_invariants=False)


def _with_even_cells(space: Space, cells: Sequence[float]) -> tuple[int, ...]:
    """Node counts. An even number of cells puts a node at the middle of each axis, where targets tend to be."""
    return tuple(
        2 * round(count / 2) + (not isinstance(axis, Angle)) for axis, count in zip(space.axes, cells, strict=True)
    )
