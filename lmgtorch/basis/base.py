"""The interface between a representation of v and everything that uses one."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.parts import Part
from lmgtorch.space import Space

LinearMap = Callable[[Tensor], Tensor]

_NUMBERS_PER_CHUNK = 2**21


class Basis(Part):
    """v(x) as a function of a weight vector. Angles are periodic; past a range's end, v keeps its value at the edge.

    A basis holds no large tensor, so making one costs nothing, and it works on the device of the weights.
    """

    fewest_nodes: ClassVar[int] = 4
    target_error: ClassVar[float] = 0.03
    """The default resolution is raised until the measured error is below this."""

    def __init__(self, space: Space, resolution: int | Sequence[int]) -> None:
        counts = list(resolution) if isinstance(resolution, Sequence) else [resolution] * len(space)
        if len(counts) != len(space):
            raise InputError(f"resolution needs one count for each of {', '.join(space.names)}, not {resolution!r}")
        self.space = space
        self.resolution = tuple(checks.whole("resolution", count, least=self.fewest_nodes) for count in counts)

    @classmethod
    @abstractmethod
    def default_resolutions(cls, space: Space) -> list[tuple[int, ...]]:
        """What to try when the user names no resolution, coarsest first."""

    @property
    @abstractmethod
    def weight_count(self) -> int: ...

    @property
    @abstractmethod
    def numbers_per_state(self) -> int:
        """How many numbers it takes to evaluate v at one state."""

    @property
    @abstractmethod
    def fitting_bytes(self) -> int:
        """The memory that `fitter` takes."""

    def coarser(self) -> Self:
        return self.scaled(2 / 3)

    def scaled(self, factor: float) -> Self:
        """The same basis with this many times the nodes along each axis."""
        counts = [max(self.fewest_nodes, round(count * factor)) for count in self.resolution]
        return type(self)(**{**self.arguments(), "resolution": counts})

    @property
    def node_counts(self) -> tuple[int, ...]:
        """The collocation states along each axis."""
        return self.resolution

    @property
    def node_count(self) -> int:
        return math.prod(self.node_counts)

    @property
    def chunk_size(self) -> int:
        """How many states to work on at once."""
        return max(1, _NUMBERS_PER_CHUNK // self.numbers_per_state)

    def nodes(self, device: torch.device) -> Float[Tensor, "n state"]:
        return self.space.grid(self.node_counts, device)

    @abstractmethod
    def fitter(self, device: torch.device) -> LinearMap:
        """The map from values at the nodes to weights."""

    @abstractmethod
    def sampler(self, x: Float[Tensor, "n state"]) -> LinearMap:
        """The map from weights to values at `x`, prepared for repeated use."""

    @abstractmethod
    def value(self, weights: Tensor, x: Float[Tensor, "n state"]) -> Float[Tensor, " n"]: ...

    @abstractmethod
    def gradient(self, weights: Tensor, x: Float[Tensor, "n state"]) -> Float[Tensor, "n state"]:
        """∇v at the nearest state inside the space, so that control does not drop to zero past an edge."""

    def arguments(self) -> dict[str, Any]:
        return {"space": self.space, "resolution": list(self.resolution)}

    def __str__(self) -> str:
        return f"{' x '.join(map(str, self.resolution))} {self.name}"


def along_each_axis(matrices: Sequence[Tensor], values: Tensor) -> Tensor:
    """The Kronecker product of the matrices, applied to a flattened grid without being formed."""
    for matrix in matrices:
        # Transposing moves the finished axis to the back, so all are in order again at the end.
        values = values.reshape(matrix.shape[1], -1).T @ matrix.T
    return values.reshape(-1)


def outer_product(factors: Sequence[Float[Tensor, "n _"]]) -> Float[Tensor, "n _"]:
    """For each row, the flattened outer product of the factors' rows."""
    product = factors[0]
    for factor in factors[1:]:
        product = (product.unsqueeze(2) * factor.unsqueeze(1)).flatten(1)
    return product
