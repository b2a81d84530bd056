"""A wheeled robot with two actions, with a cost and a trial written in Python."""

import math

import torch
from torch import Tensor

import lmgtorch as lmg


class Unicycle(lmg.plants.Simulator):
    def __init__(self, dt: float, traction: float = 1.0) -> None:
        self.dt, self.traction = dt, traction

    def dynamics(self, x: Tensor, u: Tensor) -> Tensor:
        heading, speed = x[..., 2], self.traction * u[..., 0]
        return x + self.dt * torch.stack([speed * heading.cos(), speed * heading.sin(), u[..., 1]], dim=-1)

    def start(self, episodes: int, generator: torch.Generator) -> Tensor:
        return (2 * torch.rand(episodes, 3, generator=generator) - 1) * torch.tensor([3, 3, math.pi])


def steering_cost(u: Tensor, weight: float) -> Tensor:
    return weight * u[..., 1] ** 2


def dead_ahead(distance: float) -> lmg.Trial:
    """The obstacle lies exactly between the robot and its goal, so left and right are equally good."""
    return lmg.Trial(steps=200, episodes=1, start={"x": -distance, "y": 0, "heading": 0})
