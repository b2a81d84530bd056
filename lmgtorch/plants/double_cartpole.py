"""A cart that carries two links, with a point mass at the tip of each.

The state is the cart's position, both links' angles from upright, and the rates of these three.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from lmgtorch.plants.base import Simulator, Sketch, linkage, require_parameters, uniform_within
from lmgtorch.plants.integration import midpoint_step

_START_SPREAD = 0.1


@dataclass
class DoubleCartPole(Simulator):
    cart_mass: float = 1.0
    m1: float = 0.1
    m2: float = 0.1
    l1: float = 0.5
    l2: float = 0.5
    gravity: float = 9.81
    dt: float = 0.025

    def __post_init__(self) -> None:
        require_parameters(self, positive=("cart_mass", "m1", "m2", "l1", "l2", "dt"), finite=("gravity",))

    def dynamics(self, x: Tensor, u: Tensor) -> Tensor:
        return midpoint_step(self._rates, x, u, self.dt)

    def sketch(self, x: Tensor) -> Sketch:
        position, lower, upper = x[:3].tolist()
        cart = linkage((position - 0.2, 0), (0.4, torch.pi / 2))
        return [*cart, *linkage((position, 0), (self.l1, lower), (self.l2, upper))]

    def start(self, episodes: int, generator: torch.Generator) -> Tensor:
        spread = uniform_within([_START_SPREAD] * 6, episodes, generator)
        return spread + spread.new_tensor([0, torch.pi, torch.pi, 0, 0, 0])

    def _rates(self, x: Tensor, u: Tensor) -> Tensor:
        """Through the tensions in the two massless links, which take fewer operations than the inertia matrix."""
        _, lower, upper, velocity, lower_rate, upper_rate = x.unbind(-1)
        sin, cos, bend = lower.sin(), lower.cos(), upper - lower
        bend_sin, bend_cos, push = bend.sin() / self.m1, bend.cos() / self.m1, u[..., 0] / self.cart_mass
        sin_per_mass, both = sin / self.cart_mass, 1 / self.m1 + 1 / self.m2
        lower_pull = self.l1 * lower_rate * lower_rate - self.gravity * cos - push * sin
        upper_pull = self.l2 / both * upper_rate * upper_rate
        carried = bend_cos / both
        lower_tension = (lower_pull + bend_cos * upper_pull) / (sin * sin_per_mass - bend_cos * carried + 1 / self.m1)
        upper_tension = upper_pull + carried * lower_tension
        cart = push + lower_tension * sin_per_mass
        lower_turn = (self.gravity * sin - cart * cos + upper_tension * bend_sin) / self.l1
        upper_turn = lower_tension * bend_sin / -self.l2
        return torch.stack([velocity, lower_rate, upper_rate, cart, lower_turn, upper_turn], dim=-1)
