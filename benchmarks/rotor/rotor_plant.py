"""A rotor with two unequal weights and air drag. No default was tuned to it."""

from dataclasses import dataclass

import torch
from torch import Tensor

import lmgtorch as lmg


@dataclass
class Rotor(lmg.plants.Simulator):
    weight: float = 9.0
    drag: float = 0.02
    dt: float = 0.04

    def dynamics(self, x: Tensor, u: Tensor) -> Tensor:
        angle, speed = x.unbind(-1)
        pull = self.weight * (angle.sin() + 0.2 * (2 * angle).sin()) + self.drag * speed * speed.abs()
        speed = speed + self.dt * (u[..., 0] - pull)
        return torch.stack([angle + self.dt * speed, speed], dim=-1)

    def start(self, episodes: int, generator: torch.Generator) -> Tensor:
        return 6 * torch.rand(episodes, 2, generator=generator) - 3
