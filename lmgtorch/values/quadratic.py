"""v = sᵀe + eᵀPe, where e is the state's offset from a centre."""

from typing import Any

from torch import Tensor

from lmgtorch.space import Space
from lmgtorch.values.base import ValueFunction


class QuadraticValue(ValueFunction):
    name = "quadratic"
    centre: Tensor
    slope: Tensor
    matrix: Tensor

    def __init__(self, space: Space, centre: Tensor, slope: Tensor, matrix: Tensor, offset: float = 0.0) -> None:
        super().__init__()
        self.space, self.offset = space, float(offset)
        for name, tensor in (("centre", centre), ("slope", slope), ("matrix", matrix)):
            self.register_buffer(name, tensor)

    def forward(self, x: Tensor) -> Tensor:
        error = self.space.wrap(x - self.centre)
        return ((error @ self.matrix + self.slope) * error).sum(-1)

    def gradient(self, x: Tensor) -> Tensor:
        return 2 * self.space.wrap(x - self.centre) @ self.matrix + self.slope

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("space", "centre", "slope", "matrix", "offset")}
