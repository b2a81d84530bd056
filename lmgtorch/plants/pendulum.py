"""The paper's pendulum (Eq. 13). The state is (θ, ω) with θ = 0 upright, and the action is an unlimited torque."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lmgtorch.plants.base import Simulator, Sketch, linkage, require_parameters


@dataclass
class PaperPendulum(Simulator):
    mass: float = 1.0
    length: float = 1.0
    gravity: float = 9.8
    friction: float = 0.05
    noise: float = 4.0
    dt: float = 0.01

    def __post_init__(self) -> None:
        require_parameters(self, positive=("mass", "length", "dt"), finite=("gravity", "friction", "noise"))

    def dynamics(self, x: Tensor, u: Tensor) -> Tensor:
        theta, omega = x.unbind(-1)
        acceleration = self.mass * self.gravity / self.length * theta.sin() - self.friction * omega + u[..., 0]
        return x + torch.stack([omega, acceleration], dim=-1) * self.dt

    def sketch(self, x: Tensor) -> Sketch:
        return linkage((0, 0), (self.length, float(x[0])))

    def start(self, episodes: int, generator: torch.Generator) -> Tensor:
        return torch.tensor([math.pi, 0.0], dtype=torch.float64).repeat(episodes, 1)

    def add_noise(self, x: Tensor, generator: torch.Generator) -> Tensor:
        kicks = torch.randn(len(x), 1, generator=generator, dtype=x.dtype)
        return x + kicks * x.new_tensor([0, self.noise * math.sqrt(self.dt)])
