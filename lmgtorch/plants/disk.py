"""The unbalanced disk, as its owners identify it (Gerben I. Beintema, gym-unbalanced-disk):

    inertia·ω̇ = −frequency²·sin θ − damping·ω − friction·sign(ω) + motor·u

θ = 0 hangs down, and u is a voltage. Their tanh(ω/0.001) is taken as the sign, which it equals above 0.005 rad/s.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from lmgtorch.plants.base import Simulator, Sketch, linkage, require_parameters

_SUBSTEPS = 8


@dataclass
class Disk(Simulator):
    inertia: float = 1.0
    frequency: float = 11.3398
    damping: float = 1.33283
    friction: float = 6.06273
    motor: float = 28.1362
    encoder_noise: float = 0.001
    dt: float = 0.025

    def __post_init__(self) -> None:
        require_parameters(
            self, positive=("inertia", "dt"), finite=("frequency", "damping", "friction", "motor", "encoder_noise")
        )

    def dynamics(self, x: Tensor, u: Tensor) -> Tensor:
        """Leapfrog steps."""
        (theta, omega), step = x.unbind(-1), self.dt / _SUBSTEPS
        drive, per_torque = self.motor * u[..., 0], step / self.inertia
        for _ in range(_SUBSTEPS):
            theta = theta + omega * (step / 2)
            push = (drive - self.frequency**2 * theta.sin() - self.damping * omega) * per_torque
            reached = _with_dry_friction(omega, push, self.friction * per_torque)
            omega = omega + (reached - omega) / (1 + self.damping * per_torque / 2)  # damping at the mean speed
            theta = theta + omega * (step / 2)
        return torch.stack([theta, omega], dim=-1)

    def sketch(self, x: Tensor) -> Sketch:
        return linkage((0, 0), (-1, float(x[0])))

    def start(self, episodes: int, generator: torch.Generator) -> Tensor:
        return torch.zeros(episodes, 2, dtype=torch.float64)

    def add_sensor_noise(self, x: Tensor, generator: torch.Generator) -> Tensor:
        return x + self.encoder_noise * torch.randn(x.shape, generator=generator, dtype=x.dtype)


def _with_dry_friction(speed: Tensor, push: Tensor, grip: float) -> Tensor:
    """The speed after a substep. Where it passes zero, friction changes sign or holds it, which is solved exactly."""
    sliding = speed + push - grip * speed.sign()
    share_after_stop = sliding.abs() / (sliding - speed).abs().clamp(min=1e-30)
    from_rest = (push - push.clamp(-grip, grip)) * share_after_stop
    return torch.where(sliding * speed > 0, sliding, from_rest)
