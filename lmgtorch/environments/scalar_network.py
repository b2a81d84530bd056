"""A small network for one number, with its own scaling of inputs."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch.dynamics.learned import spread
from lmgtorch.networks.layers import layers


class ScalarNetwork(nn.Module):
    """It computes in float32, which trains twice as fast. A controller's solver calls it at every step."""

    centre: Tensor
    scale: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.layers = layers([inputs, width, width, 1]).float()
        self.register_buffer("centre", torch.zeros(inputs, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(inputs, dtype=torch.float64))

    def scale_for(self, inputs: Float[Tensor, "n input"]) -> None:
        self.centre, self.scale = inputs.mean(0), spread(inputs)

    def standardised(self, inputs: Float[Tensor, "*batch input"]) -> Float[Tensor, "*batch input"]:
        return (inputs - self.centre) / self.scale

    def forward(self, inputs: Float[Tensor, "*batch input"]) -> Float[Tensor, "*batch"]:
        outputs: Tensor = self.layers(self.standardised(inputs).to(self.layers[0].weight))
        return outputs[..., 0].to(inputs)
