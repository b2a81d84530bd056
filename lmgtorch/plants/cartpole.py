"""The classic cart-pole, without friction. θ = 0 is upright.

The state is (position, θ, velocity, ω), and the action is the force on the cart.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from lmgtorch.plants.base import Simulator, Sketch, linkage, require_parameters

_SUBSTEPS = 2
_START_NOISE = 0.05


@dataclass
class CartPole(Simulator):
    l: float = 0.5  # noqa: E741  (its name wherever the cart-pole is written down)
    """From the pivot to the pole's centre."""
    cart_mass: float = 1.0
    pole_mass: float = 0.1
    gravity: float = 9.8
    dt: float = 0.05

    def __post_init__(self) -> None:
        require_parameters(self, positive=("l", "cart_mass", "pole_mass", "dt"), finite=("gravity",))

    def dynamics(self, x: Tensor, u: Tensor) -> Tensor:
        """Semi-implicit Euler steps."""
        (position, theta, velocity, omega), step = x.unbind(-1), self.dt / _SUBSTEPS
        total = self.cart_mass + self.pole_mass
        force, lever = u[..., 0] / total, self.pole_mass * self.l / total
        for _ in range(_SUBSTEPS):
            sin, cos = theta.sin(), theta.cos()
            push = force + lever * omega**2 * sin
            turning = (self.gravity * sin - cos * push) / (self.l * 4 / 3 - lever * cos**2)
            velocity, omega = velocity + step * (push - lever * turning * cos), omega + step * turning
            position, theta = position + step * velocity, theta + step * omega
        return torch.stack([position, theta, velocity, omega], dim=-1)

    def sketch(self, x: Tensor) -> Sketch:
        position, theta = x[:2].tolist()
        return [*linkage((position - 0.2, 0), (0.4, torch.pi / 2)), *linkage((position, 0), (2 * self.l, theta))]

    def start(self, episodes: int, generator: torch.Generator) -> Tensor:
        noise = torch.randn(episodes, 4, generator=generator, dtype=torch.float64)
        return _START_NOISE * noise + noise.new_tensor([0, torch.pi, 0, 0])
