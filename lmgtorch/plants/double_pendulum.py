"""The RealAIGym double pendulum (DFKI, BSD-3-Clause), with a motor at one of its two joints.

The state is the shoulder's angle from hanging down, the elbow's angle from straight, and their rates.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from lmgtorch.plants.base import Simulator, Sketch, linkage, require_parameters, uniform_within
from lmgtorch.plants.integration import midpoint_step

_START_SPREAD = 0.1


@dataclass
class _DoublePendulum(Simulator):
    """Link 1 is the upper arm. A link's inertia is about its own joint, and r runs to its centre of mass."""

    _motor_joint: ClassVar[int]

    m1: float = 0.5234602302
    m2: float = 0.6255677234
    l1: float = 0.2
    r1: float = 0.2
    r2: float = 0.2556930544
    inertia1: float = 0.0318871996
    inertia2: float = 0.0508698481
    damping1: float = 0.0
    damping2: float = 0.0
    gravity: float = 9.81
    dt: float = 0.02

    def __post_init__(self) -> None:
        require_parameters(
            self,
            positive=("m1", "m2", "l1", "r1", "r2", "inertia1", "inertia2", "dt"),
            finite=("damping1", "damping2", "gravity"),
        )

    def dynamics(self, x: Tensor, u: Tensor) -> Tensor:
        return midpoint_step(self._rates, x, u, self.dt)

    def sketch(self, x: Tensor) -> Sketch:
        return linkage((0, 0), (-self.l1, float(x[0])), (-self.r2, float(x[0] + x[1])))

    def start(self, episodes: int, generator: torch.Generator) -> Tensor:
        return uniform_within([_START_SPREAD] * 4, episodes, generator)

    def _rates(self, x: Tensor, u: Tensor) -> Tensor:
        shoulder, elbow, first_rate, second_rate = x.unbind(-1)
        coupling = self.m2 * self.l1 * self.r2
        across, along = coupling * elbow.sin(), coupling * elbow.cos()
        forearm_weight = -self.gravity * self.m2 * self.r2 * (shoulder + elbow).sin()
        arm_weight = -self.gravity * (self.m1 * self.r1 + self.m2 * self.l1) * shoulder.sin()
        # These act on each link's absolute angle, for which the inertia matrix has a constant diagonal.
        forearm_rate, elbow_friction = first_rate + second_rate, self.damping2 * second_rate
        on_arm = arm_weight + across * forearm_rate * forearm_rate - self.damping1 * first_rate + elbow_friction
        on_forearm = forearm_weight - across * first_rate * first_rate - elbow_friction
        torque = u[..., 0]
        on_arm, on_forearm = (
            (on_arm - torque, on_forearm + torque) if self._motor_joint else (on_arm + torque, on_forearm)
        )
        arm_inertia = self.inertia1 + self.m2 * self.l1**2
        arm = (self.inertia2 * on_arm - along * on_forearm) / (arm_inertia * self.inertia2 - along * along)
        forearm = (on_forearm - along * arm) / self.inertia2
        return torch.stack([first_rate, second_rate, arm, forearm - arm], dim=-1)


class Pendubot(_DoublePendulum):
    """The motor is at the shoulder."""

    _motor_joint = 0


class Acrobot(_DoublePendulum):
    """The motor is at the elbow."""

    _motor_joint = 1
