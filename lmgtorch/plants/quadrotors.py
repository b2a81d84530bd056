"""Quadrotors without drag, stepped by the semi-implicit Euler method. Each action is one rotor's thrust."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lmgtorch.plants.base import Simulator, Sketch, linkage, require_parameters, uniform_within


@dataclass
class PlanarQuadrotor(Simulator):
    """The state is (y, z, θ) and their rates. The first rotor raises θ, and a positive θ pushes toward negative y."""

    mass: float = 0.5
    inertia: float = 0.004
    arm: float = 0.15
    gravity: float = 9.81
    dt: float = 0.02

    def __post_init__(self) -> None:
        require_parameters(self, positive=("mass", "inertia", "arm", "dt"), finite=("gravity",))

    def dynamics(self, x: Tensor, u: Tensor) -> Tensor:
        (pose, rates), (first, second) = x.chunk(2, dim=-1), u.unbind(-1)
        lift, theta = (first + second) / self.mass, pose[..., 2]
        change = [-lift * theta.sin(), lift * theta.cos() - self.gravity, self.arm / self.inertia * (first - second)]
        rates = rates.add(torch.stack(change, dim=-1), alpha=self.dt)
        return torch.cat([pose.add(rates, alpha=self.dt), rates], dim=-1)

    def sketch(self, x: Tensor) -> Sketch:
        y, z, theta = x[:3].tolist()
        return [line for side in (-1, 1) for line in linkage((y, z), (side * self.arm, torch.pi / 2 - theta))]

    def start(self, episodes: int, generator: torch.Generator) -> Tensor:
        return uniform_within([2, 2, torch.pi, 1, 1, 1], episodes, generator)


@dataclass
class Quadrotor(Simulator):
    """The state is the position, the Z-Y-X angles (roll, pitch, yaw), the velocity, and the body rates."""

    mass: float = 0.5
    tilt_inertia: float = 0.004
    yaw_inertia: float = 0.007
    arm: float = 0.15
    drag_arm: float = 0.02
    """A rotor's torque about its own axis, over its thrust."""
    gravity: float = 9.81
    dt: float = 0.02

    def __post_init__(self) -> None:
        require_parameters(
            self, positive=("mass", "tilt_inertia", "yaw_inertia", "arm", "drag_arm", "dt"), finite=("gravity",)
        )

    def dynamics(self, x: Tensor, u: Tensor) -> Tensor:
        pose, rates = x.chunk(2, dim=-1)
        (first, second, third, fourth), angles = u.unbind(-1), pose[..., 3:]
        (sin_roll, sin_pitch, sin_yaw), (cos_roll, cos_pitch, cos_yaw) = (
            angles.sin().unbind(-1),
            angles.cos().unbind(-1),
        )
        odd, even = first + third, second + fourth
        lift, (p, q, r) = (odd + even) / self.mass, rates[..., 3:].unbind(-1)
        upward, sideways = lift * cos_roll, lift * sin_roll
        forward, gyration = upward * sin_pitch, (1 - self.yaw_inertia / self.tilt_inertia) * r
        change = [
            forward * cos_yaw + sideways * sin_yaw,
            forward * sin_yaw - sideways * cos_yaw,
            upward * cos_pitch - self.gravity,
            self.arm / self.tilt_inertia * (second - fourth) + gyration * q,
            self.arm / self.tilt_inertia * (third - first) - gyration * p,
            self.drag_arm / self.yaw_inertia * (odd - even),
        ]
        rates = rates.add(torch.stack(change, dim=-1), alpha=self.dt)
        *velocity, p, q, r = rates.unbind(-1)
        yawing = (q * sin_roll + r * cos_roll) / cos_pitch
        moving = torch.stack([*velocity, p + yawing * sin_pitch, q * cos_roll - r * sin_roll, yawing], dim=-1)
        return torch.cat([pose.add(moving, alpha=self.dt), rates], dim=-1)

    def start(self, episodes: int, generator: torch.Generator) -> Tensor:
        return uniform_within([2, 2, 2, 1, 1, torch.pi, *[1] * 6], episodes, generator)
