"""State and action spaces: named axes, and the geometry that follows from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import InputError


@dataclass(frozen=True)
class Angle:
    """A periodic state in radians. Any value is accepted, and read modulo 2π."""

    low: ClassVar[float] = -math.pi
    high: ClassVar[float] = math.pi


@dataclass(frozen=True)
class Range:
    """An interval. Past a state's range, the value function keeps its value at the edge."""

    low: float
    high: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "low", checks.finite("a range's low end", self.low))
        object.__setattr__(self, "high", checks.finite("a range's high end", self.high))
        if self.low >= self.high:
            raise InputError(f"a range needs low < high, not [{self.low:g}, {self.high:g}]")


@dataclass(frozen=True)
class Gaussian:
    """An unbounded action. Its baseline is white noise of intensity `sigma`, so λ/σ² is its price."""

    sigma: float
    low: ClassVar[float] = -math.inf
    high: ClassVar[float] = math.inf

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", checks.positive("sigma", self.sigma))


Axis = Angle | Range | Gaussian


class Bounds(NamedTuple):
    low: Tensor
    high: Tensor
    periodic: Tensor


class Space:
    """Named axes, in order: `Space(theta=Angle(), omega=Range(-8, 8))`."""

    def __init__(self, /, **axes: Axis) -> None:
        if not axes:
            raise InputError("a space needs at least one axis")
        for name, axis in axes.items():
            if not isinstance(axis, Axis):
                raise InputError(f"axis {name!r} must be Angle(), Range(low, high) or Gaussian(sigma), not {axis!r}")
        self.names = tuple(axes)
        self.axes = tuple(axes.values())
        self.angles = [index for index, axis in enumerate(self.axes) if isinstance(axis, Angle)]
        self.sigmas = [axis.sigma for axis in self.axes if isinstance(axis, Gaussian)]
        self._bounds: dict[tuple[torch.dtype, torch.device], Bounds] = {}

    def __len__(self) -> int:
        return len(self.axes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and (self.names, self.axes) == (other.names, other.axes)

    def __hash__(self) -> int:
        return hash((self.names, self.axes))

    def __repr__(self) -> str:
        return f"Space({', '.join(f'{name}={axis}' for name, axis in zip(self.names, self.axes, strict=True))})"

    def bounds(self, like: Tensor) -> Bounds:
        """The axes' ends, with the dtype and device of `like`."""
        key = (like.dtype, like.device)
        if key not in self._bounds:
            self._bounds[key] = Bounds(
                like.new_tensor([axis.low for axis in self.axes]),
                like.new_tensor([axis.high for axis in self.axes]),
                like.new_tensor([isinstance(axis, Angle) for axis in self.axes], dtype=torch.bool),
            )
        return self._bounds[key]

    def wrap(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch dim"]:
        """Bring angles into [−π, π). Applied to a difference of states, this gives the short way round."""
        if not self.angles:
            return x
        return torch.where(self.bounds(x).periodic, (x + math.pi).remainder(math.tau) - math.pi, x)

    def confine(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch dim"]:
        """The nearest state inside the space."""
        low, high, _ = self.bounds(x)
        return self.wrap(x).clamp(low, high)

    def contains(self, x: Float[Tensor, "*batch dim"]) -> Bool[Tensor, "*batch"]:
        low, high, periodic = self.bounds(x)
        return (periodic | ((x >= low) & (x <= high))).all(-1)

    def embed(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch dim+angles"]:
        """Coordinates without a seam: each angle becomes its sine, and the cosines follow the other axes."""
        if not self.angles:
            return x
        return torch.cat([torch.where(self.bounds(x).periodic, x.sin(), x), x[..., self.angles].cos()], dim=-1)

    def grid(self, counts: Sequence[int], device: torch.device | None = None) -> Float[Tensor, "n dim"]:
        """Evenly spaced states, the last axis varying fastest. A range has a node at each end."""
        lines = [
            axis.low + step * torch.arange(count, dtype=torch.float64, device=device)
            for axis, step, count in zip(self.axes, self.spacing(counts), counts, strict=True)
        ]
        return torch.stack(torch.meshgrid(*lines, indexing="ij"), dim=-1).reshape(-1, len(self))

    def spacing(self, counts: Sequence[int]) -> list[float]:
        """The distance between neighbours in `grid(counts)`."""
        return [
            (axis.high - axis.low) / (count if isinstance(axis, Angle) else count - 1)
            for axis, count in zip(self.axes, counts, strict=True)
        ]

    def scatter(self, count: int, device: torch.device | None = None) -> Float[Tensor, "count dim"]:
        """States that fill the space evenly and line up with no grid. The same ones on every call."""
        engine = torch.quasirandom.SobolEngine(len(self), scramble=True, seed=0)
        unit = engine.draw(count, dtype=torch.float64).to(device)
        low, high, _ = self.bounds(unit)
        return low + (high - low) * unit

    def point(self, name: str, values: Mapping[str, float]) -> Float[Tensor, " dim"]:
        """A vector from one number for each axis, by name."""
        if not isinstance(values, Mapping) or set(values) != set(self.names):
            raise InputError(f"{name} needs one number for each of {', '.join(self.names)}, not {values!r}")
        return torch.tensor([checks.finite(f"{name}.{key}", values[key]) for key in self.names], dtype=torch.float64)

    def describe(self) -> dict[str, Any]:
        """The form that YAML and JSON hold."""
        return {name: _describe_axis(axis) for name, axis in zip(self.names, self.axes, strict=True)}

    @classmethod
    def from_description(cls, description: object) -> "Space":
        if not isinstance(description, Mapping):
            raise InputError(f"a space maps names to axes, not {description!r}")
        return cls(**{str(name): _read_axis(name, axis) for name, axis in description.items()})


def _describe_axis(axis: Axis) -> object:
    match axis:
        case Angle():
            return "angle"
        case Range(low, high):
            return [low, high]
        case Gaussian(sigma):
            return {"sigma": sigma}


def _read_axis(name: str, description: Any) -> Axis:
    match description:
        case "angle":
            return Angle()
        case [low, high]:
            return Range(low, high)
        case {"sigma": sigma, **others} if not others:
            return Gaussian(sigma)
    raise InputError(f"axis {name!r} must be `angle`, `[low, high]` or `{{sigma: number}}`, not {description!r}")
