"""A cost of state and action together, as a table. A stored controller needs it, and can hold no function."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.hardware import PerDevice
from lmgtorch.parts import Part
from lmgtorch.space import Space


class JointCost(Part):
    name = "joint_cost"

    def __init__(self, basis: Multilinear, weights: Float[Tensor, "weights k"]) -> None:
        self.basis, self.weights = basis, weights
        self._weights_for = PerDevice(self._converted)

    @classmethod
    def of(
        cls, cost: Callable[[Tensor, Tensor], Tensor], space: Space, actions: Float[Tensor, "k action"]
    ) -> "JointCost":
        basis = Multilinear(space, Multilinear.default_resolutions(space)[0])
        x, fit = basis.nodes(actions.device), basis.fitter(actions.device)
        return cls(basis, torch.stack([fit(cost(x, u.expand(len(x), -1))) for u in actions], dim=1).cpu())

    def __call__(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n k"]:
        return self.basis.columns(self._weights_for(x), x)

    def arguments(self) -> dict[str, Any]:
        return {"basis": self.basis, "weights": self.weights}

    def _converted(self, like: Tensor) -> Tensor:
        return self.weights.to(like)
