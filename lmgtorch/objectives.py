"""Costs and regions that a task's YAML can name. Axes that one does not mention do not count.

Distances are measured the short way round for angles.
"""

import math
from collections.abc import Mapping, Sequence

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.space import Range, Space

ByAxis = Mapping[str, float]


class _Offset:
    """The distance from a target along each axis, in units of a scale."""

    def __init__(self, space: Space, target: ByAxis | None, scale_name: str, scale: ByAxis) -> None:
        self.space, self.scale = space, space.vector(scale_name, scale, others=math.inf)
        self.target = (
            space.vector("target", target, others=0) if target else torch.zeros(len(space), dtype=torch.float64)
        )
        if (self.scale <= 0).any():
            raise InputError(f"every {scale_name} must be positive, not {dict(scale)}")
        if unused := [name for name in target or {} if name not in scale]:
            raise InputError(f"the target names {unused[0]}, which has no {scale_name}")

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch dim"]:
        return self.space.wrap(x - self.target.to(x)) / self.scale.to(x)


class Quadratic:
    """Σ weight·(x − target)². The target defaults to 0."""

    def __init__(self, space: Space, weight: ByAxis, target: ByAxis | None = None) -> None:
        self.weight = space.vector("weight", weight, others=0)
        if (self.weight < 0).any():
            raise InputError(f"no weight may be negative: {dict(weight)}")
        self.offset = _Offset(space, target, "weight", dict.fromkeys(weight, 1))
        for name, axis, value in zip(space.names, space.axes, self.offset.target.tolist(), strict=True):
            if name in (target or {}) and isinstance(axis, Range) and not axis.low <= value <= axis.high:
                raise InputError(f"the target of {name}, {value:g}, is outside its range [{axis.low:g}, {axis.high:g}]")

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch"]:
        return self.offset(x).square() @ self.weight.to(x)


class Cosine(Quadratic):
    """As `Quadratic`, but an angle costs weight·(1 − cos(x − target)), which is smooth all the way round."""

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch"]:
        offset = self.offset(x)
        return torch.where(self.offset.space.bounds(x).periodic, 1 - offset.cos(), offset.square()) @ self.weight.to(x)


class Versine(Quadratic):
    """Σ weight·(1 − cos(x − target)) on every named axis. It is for angles that are kept within a range."""

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch"]:
        return (1 - self.offset(x).cos()) @ self.weight.to(x)


class Links(Quadratic):
    """For a chain whose angles are each measured from the link before: Σ weight·(1 − cos(the link's own direction)).

    A link's direction is the sum of the offsets of the named angles up to its own, in the order of the state.
    """

    def __init__(self, space: Space, weight: ByAxis, target: ByAxis | None = None) -> None:
        super().__init__(space, weight, target)
        if others := [space.names[index] for index in space.indices("weight", weight) if index not in space.angles]:
            raise InputError(f"the cost links takes only angles, and {others[0]} is not one")

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch"]:
        return (1 - self.offset(x).cumsum(-1).cos()) @ self.weight.to(x)


class Constant:
    """The same cost for every step. With a goal, it asks for the quickest way there."""

    def __init__(self, value: float) -> None:
        self.value = checks.finite("a constant cost's value", value)

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch"]:
        return x.new_full(x.shape[:-1], self.value)


class GaussianWell:
    """The paper's cost (Eq. 14): rate·dt·(1 − exp(−Σ((x − target)/width)²))."""

    def __init__(self, space: Space, dt: float, width: ByAxis, rate: float, target: ByAxis | None = None) -> None:
        self.offset, self.height = _Offset(space, target, "width", width), checks.positive("rate", rate) * dt

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch"]:
        return -self.height * (-self.offset(x).square().sum(-1)).expm1()


class Near:
    """True where every component is within its tolerance of the target."""

    def __init__(self, space: Space, tolerance: ByAxis, target: ByAxis | None = None) -> None:
        self.offset = _Offset(space, target, "tolerance", tolerance)

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Bool[Tensor, "*batch"]:
        return (self.offset(x).abs() < 1).all(-1)


class Ball:
    """True within a radius of the centre, over the axes that the centre names."""

    def __init__(self, space: Space, centre: ByAxis, radius: float) -> None:
        names = [space.names[index] for index in space.indices("centre", centre)]
        self.offset = _Offset(space, centre, "radius", dict.fromkeys(names, radius))

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Bool[Tensor, "*batch"]:
        return self.offset(x).square().sum(-1) < 1


class Box:
    """True where each named component is in its `[low, high]`. A null end is open."""

    def __init__(self, space: Space, bounds: Mapping[str, Sequence[float | None]]) -> None:
        space.indices("bounds", bounds)
        if not all(isinstance(ends, Sequence) and len(ends) == 2 for ends in bounds.values()):
            raise InputError(f"each of a box's bounds must be [low, high], not {dict(bounds)}")
        self.space = space
        self.low, self.high = (
            space.vector("bounds", given, others) if (given := _ends(bounds, end)) else torch.tensor(others)
            for end, others in enumerate((-math.inf, math.inf))
        )

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Bool[Tensor, "*batch"]:
        wrapped = self.space.wrap(x)
        return ((wrapped >= self.low.to(x)) & (wrapped <= self.high.to(x))).all(-1)


class Outside(Box):
    """A cost of `value` outside a box, and of nothing in it."""

    def __init__(self, space: Space, bounds: Mapping[str, Sequence[float | None]], value: float) -> None:
        super().__init__(space, bounds)
        self.value = checks.finite("the value outside", value)

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch"]:
        return self.value * (~super().__call__(x)).to(x)


def _ends(bounds: Mapping[str, Sequence[float | None]], end: int) -> dict[str, float]:
    return {name: value for name, ends in bounds.items() if (value := ends[end]) is not None}


COSTS = {
    "quadratic": Quadratic,
    "cosine": Cosine,
    "versine": Versine,
    "links": Links,
    "constant": Constant,
    "gaussian_well": GaussianWell,
    "outside": Outside,
}
REGIONS = {"near": Near, "ball": Ball, "box": Box}
