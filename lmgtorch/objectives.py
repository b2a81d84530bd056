"""Costs and goal regions that a task's YAML can name. Each measures from a target, the short way round for angles."""

from collections.abc import Mapping

from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.space import Space


class _Offset:
    """The distance from a target along each axis, in units of a positive scale."""

    def __init__(self, state: Space, target: Mapping[str, float], scale_name: str, scale: Mapping[str, float]) -> None:
        self.state, self.target, self.scale = state, state.point("target", target), state.point(scale_name, scale)
        if (self.scale <= 0).any():
            raise InputError(f"every {scale_name} must be positive, not {dict(scale)}")

    def __call__(self, x: Float[Tensor, "*batch state"]) -> Float[Tensor, "*batch state"]:
        return self.state.wrap(x - self.target.to(x)) / self.scale.to(x)


class GaussianWell:
    """The paper's cost (Eq. 14): rate·dt·(1 − exp(−Σ((x − target)/width)²))."""

    def __init__(
        self, state: Space, dt: float, target: Mapping[str, float], width: Mapping[str, float], rate: float
    ) -> None:
        self.offset, self.height = _Offset(state, target, "width", width), checks.positive("rate", rate) * dt

    def __call__(self, x: Float[Tensor, "*batch state"]) -> Float[Tensor, "*batch"]:
        return -self.height * (-self.offset(x).square().sum(-1)).expm1()


class Near:
    """True where every component is within its tolerance of the target."""

    def __init__(self, state: Space, target: Mapping[str, float], tolerance: Mapping[str, float]) -> None:
        self.offset = _Offset(state, target, "tolerance", tolerance)

    def __call__(self, x: Float[Tensor, "*batch state"]) -> Bool[Tensor, "*batch"]:
        return (self.offset(x).abs() < 1).all(-1)


COSTS = {"gaussian_well": GaussianWell}
REGIONS = {"near": Near}
