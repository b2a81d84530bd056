"""A small network for one number, with its own scaling of inputs."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch.dynamics.learned import spread
from lmgtorch.networks.layers import layers, through


class ScalarNetwork(nn.Module):
    """Where a gradient is followed it computes in float32, which is twice as fast. Differences need float64."""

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
        standard = self.standardised(inputs)
        return through(self.layers, standard.float() if inputs.requires_grad else standard)[..., 0].to(inputs)
