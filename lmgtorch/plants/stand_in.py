"""A model in the place of a plant that cannot be run."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.plants.base import Simulator


class StandIn(Simulator):
    """Args:
    starts: States to draw the starts from.
    noise: The standard deviation of each state's readings.
    """

    def __init__(
        self,
        model: Callable[[Tensor, Tensor], Tensor],
        starts: Float[Tensor, "n state"],
        noise: Float[Tensor, " state"],
    ) -> None:
        self.model, self.starts, self.noise = model, starts, noise
        self.gain = 1.0
        """Multiplies the action. It is the one parameter to vary."""

    def dynamics(self, x: Tensor, u: Tensor) -> Tensor:
        return self.model(x, self.gain * u)

    def start(self, episodes: int, generator: torch.Generator) -> Tensor:
        return self.starts[torch.randint(len(self.starts), (episodes,), generator=generator)]

    def add_sensor_noise(self, x: Tensor, generator: torch.Generator) -> Tensor:
        return x + self.noise * torch.randn(x.shape, generator=generator, dtype=x.dtype)
