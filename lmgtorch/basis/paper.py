"""The paper's representation (Eq. 11): plain Gaussians whose sum is z, so that v = λ/(α−1)·log z.

At α = 1, where z is constant, their sum is v itself.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lmgtorch import checks
from lmgtorch.basis.rbf import RBF
from lmgtorch.space import Space


class PaperBasis(RBF):
    """`sampler` and `features` give the sum, which is linear in the weights. `value` gives v, which is not."""

    name = "paper"

    @classmethod
    def default_resolutions(cls, space: Space) -> list[tuple[int, ...]]:
        return super().default_resolutions(space)[:2]  # dense least squares make the finest too slow

    def __init__(self, space: Space, resolution: int | Sequence[int], exponent: float = 0.0) -> None:
        super().__init__(space, resolution)
        self.exponent = checks.finite("exponent", exponent)

    def value(self, weights: Tensor, x: Tensor) -> Tensor:
        total = self.sampler(x)(weights)
        return total.log() / self.exponent if self.exponent else total

    def gradient(self, weights: Tensor, x: Tensor) -> Tensor:
        slope = super().gradient(weights, x)
        if not self.exponent:
            return slope
        # Where z is not positive there is no v, and NaN keeps the controller from acting on a slope of the wrong sign.
        return slope / (self.exponent * self.sampler(x)(weights).log().exp())[:, None]

    def arguments(self) -> dict[str, Any]:
        return {**super().arguments(), "exponent": self.exponent}

    def _axis_shapes(self, axis: int, coordinate: Tensor) -> tuple[Tensor, Tensor]:
        exponents, slopes = self._exponents(axis, coordinate)
        shapes = exponents.exp()
        return shapes, shapes * slopes
