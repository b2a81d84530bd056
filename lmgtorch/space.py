"""State and action spaces: named axes, and the geometry that follows from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.hardware import PerDevice


@dataclass(frozen=True)
class Angle:
    """A periodic state in radians. Any value is accepted, and read modulo 2π."""

    low: ClassVar[float] = -math.pi
    high: ClassVar[float] = math.pi


@dataclass(frozen=True)
class Range:
    """An interval. An action never leaves its range. Past a state's, v keeps its value at the edge.

    Args:
        rate_of: For a state that no sensor reads, the name of the state whose change per second it is.
        slew: For an action, the most by which it may change in a second.
    """

    low: float
    high: float
    rate_of: str | None = None
    slew: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "low", checks.finite("a range's low end", self.low))
        object.__setattr__(self, "high", checks.finite("a range's high end", self.high))
        if self.low >= self.high:
            raise InputError(f"a range needs low < high, not [{self.low:g}, {self.high:g}]")
        if self.slew is not None:
            object.__setattr__(self, "slew", checks.positive("slew", self.slew))


@dataclass(frozen=True)
class Gaussian:
    """An unbounded action. Its baseline is white noise of intensity `sigma`, so λ/σ² is its price."""

    sigma: float
    low: ClassVar[float] = -math.inf
    high: ClassVar[float] = math.inf

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", checks.positive("sigma", self.sigma))


@dataclass(frozen=True, init=False)
class Choice:
    """An action that takes one of a few values: `Choice(-1, 0, 1)`."""

    values: tuple[float, ...]

    def __init__(self, *values: float) -> None:
        object.__setattr__(self, "values", tuple(checks.finite("a choice", value) for value in values))
        if len(values) < 2 or len(set(self.values)) < len(values):
            raise InputError(f"a Choice needs two or more values that all differ, not {values}")

    @property
    def low(self) -> float:
        return min(self.values)

    @property
    def high(self) -> float:
        return max(self.values)


Axis = Angle | Range | Gaussian | Choice


class Bounds(NamedTuple):
    low: Tensor
    high: Tensor
    periodic: Tensor


class _Constants(NamedTuple):
    bounds: Bounds
    half_turn: Tensor
    frequency: Tensor
    period: Tensor


class Space:
    """Named axes, in order: `Space(theta=Angle(), omega=Range(-8, 8))`."""

    def __init__(self, /, **axes: Axis) -> None:
        if not axes:
            raise InputError("a space needs at least one axis")
        for name, axis in axes.items():
            if not isinstance(axis, Axis):
                raise InputError(f"axis {name!r} must be an Angle, a Range, a Choice or a Gaussian, not {axis!r}")
        self.names = tuple(axes)
        self.axes = tuple(axes.values())
        self.angles = [index for index, axis in enumerate(self.axes) if isinstance(axis, Angle)]
        self.sigmas = [axis.sigma for axis in self.axes if isinstance(axis, Gaussian)]
        self._constants_for = PerDevice(self._make_constants)

    def __len__(self) -> int:
        return len(self.axes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and (self.names, self.axes) == (other.names, other.axes)

    def __hash__(self) -> int:
        return hash((self.names, self.axes))

    def __repr__(self) -> str:
        return f"Space({', '.join(f'{name}={axis}' for name, axis in zip(self.names, self.axes, strict=True))})"

    def has_axes_of(self, other: "Space") -> bool:
        """Whether the two differ at most in their ranges."""
        return (self.names, self.angles) == (other.names, other.angles)

    def part(self, indices: Sequence[int]) -> "Space":
        return Space(**{self.names[index]: self.axes[index] for index in indices})

    def bounds(self, like: Tensor) -> Bounds:
        """The axes' ends, with the dtype and device of `like`."""
        return self._constants_for(like).bounds

    def middle(self, like: Tensor) -> Float[Tensor, " dim"]:
        low, high, _ = self.bounds(like)
        return (low + high) / 2

    def _make_constants(self, like: Tensor) -> _Constants:
        exact = torch.tensor([[axis.low, axis.high] for axis in self.axes], dtype=torch.float64)
        ends = exact.to(like.dtype)
        # Rounding to float32 must not widen a limit.
        outside = (ends < exact[:, :1]) | (ends > exact[:, 1:])
        is_range = torch.tensor([[isinstance(axis, Range)] for axis in self.axes])
        ends = torch.where(outside & is_range, ends.nextafter(ends.flip(1)), ends).to(like.device)
        periodic = like.new_tensor([isinstance(axis, Angle) for axis in self.axes], dtype=torch.bool)
        bounds, turns = Bounds(ends[:, 0].clone(), ends[:, 1].clone(), periodic), periodic.to(like.dtype)
        return _Constants(bounds, turns / 2, turns / math.tau, turns * math.tau)

    def wrap(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch dim"]:
        """Bring angles into [−π, π). Applied to a difference of states, this gives the short way round."""
        if not self.angles:
            return x
        _, half, frequency, period = self._constants_for(x)
        return torch.addcmul(x, torch.addcmul(half, x, frequency).floor(), period, value=-1)

    def unwrap(self, path: Float[Tensor, "steps dim"]) -> Float[Tensor, "steps dim"]:
        """The same path, with angles that never leap by a turn."""
        steps = path.diff(dim=0, prepend=path[:1])
        return path + (self.wrap(steps) - steps).cumsum(0)

    def confine(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch dim"]:
        """The nearest state inside the space."""
        low, high, _ = self.bounds(x)
        return self.wrap(x).clamp(low, high)

    def contains(self, x: Float[Tensor, "*batch dim"], margin: float = 0.0) -> Bool[Tensor, "*batch"]:
        """Whether each state is within the ranges, widened at each end by `margin` times their width."""
        low, high, periodic = self.bounds(x)
        slack = margin * (high - low)
        return (periodic | ((x >= low - slack) & (x <= high + slack))).all(-1)

    def embed(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch dim+angles"]:
        """Coordinates without a seam: each angle becomes its sine, and the cosines follow the other axes."""
        if not self.angles:
            return x
        cosines = [x.narrow(-1, index, 1).cos() for index in self.angles]
        return torch.cat([torch.where(self.bounds(x).periodic, x.sin(), x), *cosines], dim=-1)

    def grid(self, counts: Sequence[int], device: torch.device | None = None) -> Float[Tensor, "n dim"]:
        """Evenly spaced states, the last axis varying fastest. A range has a node at each end."""
        lines = [
            axis.low + step * torch.arange(count, dtype=torch.float64, device=device)
            for axis, step, count in zip(self.axes, self.spacing(counts), counts, strict=True)
        ]
        return torch.stack(torch.meshgrid(*lines, indexing="ij"), dim=-1).reshape(-1, len(self))

    def grid_rows(self, counts: Sequence[int], rows: Int[Tensor, " n"]) -> Float[Tensor, "n dim"]:
        """Some rows of `grid(counts)`, without the others."""
        strides = rows.new_tensor([math.prod(counts[axis + 1 :]) for axis in range(len(self))])
        steps = (rows[:, None] // strides % rows.new_tensor(counts)).double()
        return self.bounds(steps).low + steps * steps.new_tensor(self.spacing(counts))

    def nearest_node(self, counts: Sequence[int], x: Float[Tensor, "n dim"]) -> Int[Tensor, " n"]:
        """The row of `grid(counts)` that is nearest to each state."""
        steps = ((self.confine(x) - self.bounds(x).low) / x.new_tensor(self.spacing(counts))).round()
        strides = x.new_tensor([math.prod(counts[axis + 1 :]) for axis in range(len(self))])
        return (steps.remainder(x.new_tensor(counts)) * strides).long().sum(-1)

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

    def indices(self, what: str, by_name: object) -> list[int]:
        """The positions of the axes that a user's mapping names."""
        if not isinstance(by_name, Mapping) or not by_name or not set(by_name) <= set(self.names):
            raise InputError(f"{what} must map some of {', '.join(self.names)} to values, not {by_name!r}")
        return [self.names.index(name) for name in by_name]

    def vector(self, what: str, by_name: Mapping[str, float], others: float) -> Float[Tensor, " dim"]:
        """One number for each axis: the named ones, and `others` for the rest."""
        vector = torch.full((len(self),), others, dtype=torch.float64)
        for index in self.indices(what, by_name):
            vector[index] = checks.finite(f"{what}.{self.names[index]}", by_name[self.names[index]])
        return vector

    def label(self, x: Float[Tensor, " dim"]) -> str:
        """One point in words, rounded to a ten-thousandth of each range."""
        parts = []
        for name, axis, value in zip(self.names, self.axes, self.wrap(x).tolist(), strict=True):
            if name.endswith("]") and "[-" in name:  # an axis of memory says nothing new about a state at rest
                continue
            digits = 4 - math.ceil(math.log10(axis.high - axis.low))
            parts.append(f"{name} = {round(value, digits) + 0:.6g}")
        return ", ".join(parts)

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
        case Range(low, high, rate_of, slew):
            given = {key: value for key, value in (("rate_of", rate_of), ("slew", slew)) if value is not None}
            return {"range": [low, high], **given} if given else [low, high]
        case Gaussian(sigma):
            return {"sigma": sigma}
        case Choice(values):
            return {"choice": list(values)}


def _read_axis(name: str, description: Any) -> Axis:
    match description:
        case "angle":
            return Angle()
        case [low, high]:
            return Range(low, high)
        case {"range": [low, high], **others} if others.keys() <= {"rate_of", "slew"}:
            return Range(low, high, description.get("rate_of"), description.get("slew"))
        case {"sigma": sigma, **others} if not others:
            return Gaussian(sigma)
        case {"choice": [*values], **others} if not others:
            return Choice(*values)
    forms = (
        "`angle`, `[low, high]`, `{range: [low, high], rate_of: name}`, `{range: [low, high], slew: number}`, "
        "`{choice: [values]}` or `{sigma: number}`"
    )
    raise InputError(f"axis {name!r} must be {forms}, not {description!r}")
