"""v as the square of a network, which spends its accuracy where v is small."""

from typing import Any

import torch
from torch import Tensor

from lmgtorch.networks.features import Features
from lmgtorch.networks.perceptron import Perceptron
from lmgtorch.values.base import ValueFunction


class NetworkValue(ValueFunction):
    """v = scale·network(features)² − shift."""

    name = "network"
    rows_at_once = 2**13

    def __init__(
        self, features: Features, network: Perceptron, scale: float, shift: float = 0.0, offset: float = 0.0
    ) -> None:
        super().__init__()
        self.features, self.network = features, network
        self.scale, self.shift, self.offset = float(scale), float(shift), float(offset)

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * self.network.forward(self.features.forward(x))[:, 0].square() - self.shift

    def gradient(self, x: Tensor) -> Tensor:
        gradient: Tensor = torch.func.grad(lambda states: self.forward(states).sum())(x)
        return gradient

    @property
    def description(self) -> str:
        return f"{' x '.join(map(str, self.network.sizes[1:-1]))} network"

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("features", "network", "scale", "shift", "offset")}
