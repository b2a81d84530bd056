"""The Temperature Control Lab's two heaters, by the model in the `tclab` package (Apache-2.0).

    Ḣ₁ = power₁·Q₁/5720 + (room − H₁)/20 − (H₁ − H₂)/100,    Ṫ₁ = (H₁ − T₁)/140,    and the same for the second.

Only the sensors' temperatures T are read, with noise, and rounded down to the converter's steps.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from lmgtorch.plants.base import Simulator, require_parameters
from lmgtorch.plants.partly_observed import PartlyObserved

_HEAT_CAPACITY, _TO_ROOM, _TO_EACH_OTHER, _SENSOR_LAG = 5720, 20, 100, 140
_NOISE, _CONVERTER_STEP = 0.043, 0.3223


@dataclass
class _Heaters(Simulator):
    """Its state is (T₁, T₂, H₁, H₂)."""

    room: float
    power1: float
    power2: float
    dt: float

    def __post_init__(self) -> None:
        require_parameters(self, positive=("power1", "power2", "dt"), finite=("room",))

    def dynamics(self, x: Tensor, u: Tensor) -> Tensor:
        """The equations are linear, so a matrix exponential solves them exactly."""
        rates, one = x.new_zeros(6, 6), torch.eye(2).to(x)
        rates[:2, :2], rates[:2, 2:4] = -one / _SENSOR_LAG, one / _SENSOR_LAG
        rates[2:4, 2:4] = -one / _TO_ROOM + (one.flip(0) - one) / _TO_EACH_OTHER
        rates[2:4, 4:] = x.new_tensor([self.power1, self.power2]).diag() / _HEAT_CAPACITY
        return self.room + torch.cat([x - self.room, u], dim=-1) @ (rates * self.dt).matrix_exp()[:4].T

    def start(self, episodes: int, generator: torch.Generator) -> Tensor:
        return torch.full((episodes, 4), self.room, dtype=torch.float64)

    def add_sensor_noise(self, x: Tensor, generator: torch.Generator) -> Tensor:
        noisy = x + _NOISE * torch.randn(x.shape, generator=generator, dtype=x.dtype)
        return (noisy / _CONVERTER_STEP).floor() * _CONVERTER_STEP


class TCLab(PartlyObserved):
    def __init__(self, room: float = 21.0, power1: float = 200.0, power2: float = 100.0, dt: float = 5.0) -> None:
        super().__init__(_Heaters(room, power1, power2, dt), 2, lambda x: x.repeat(1, 2))
        self.dt = dt
