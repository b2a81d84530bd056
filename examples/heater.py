"""A room with a heater: the smallest plant of your own."""

from dataclasses import dataclass

import torch
from torch import Tensor

import lmgtorch as lmg


@dataclass
class Heater(lmg.plants.Simulator):
    outside: float = 10.0
    power: float = 40.0  # how far above the outside full power would hold the room
    time_constant: float = 120.0
    dt: float = 1.0

    def dynamics(self, x: Tensor, u: Tensor) -> Tensor:
        return x + (self.outside - x + self.power * u) * self.dt / self.time_constant

    def start(self, episodes: int, generator: torch.Generator) -> Tensor:
        return 10 + 20 * torch.rand(episodes, 1, generator=generator)
