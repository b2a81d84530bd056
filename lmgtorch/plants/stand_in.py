"""A model in the place of a plant that cannot, or must not, be run."""

import copy
from collections.abc import Callable, Mapping
from typing import Self

import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.plants.base import Simulator
from lmgtorch.task import System


class StandIn(Simulator):
    """Past the ranges, where a learned model is wild, the state changes as it would at their edge.

    If the task declares rates, it has one parameter: `inertia` divides their every change.

    Args:
        starts: States to draw the starts from.
        reading_noise: By name, the standard deviation of each state's readings.
        state_noise: The same for what each step adds to the state itself.
    """

    is_model = True

    def __init__(
        self,
        task: System,
        model: Callable[[Tensor, Tensor], Tensor],
        starts: Float[Tensor, "n state"] | ArrayLike,
        reading_noise: Mapping[str, float] | None = None,
        state_noise: Mapping[str, float] | None = None,
    ) -> None:
        self.system, self.model, self.starts = task.system, model, checks.as_tensor("starts", starts).double()
        if self.starts.shape[1:] != (len(task.state),) or not len(self.starts):
            raise InputError(f"starts must have shape (n, {len(task.state)}), not {tuple(self.starts.shape)}")
        self.reading_noise, self.state_noise = (
            task.state.vector("the noise", noise, others=0) if noise else self.starts.new_zeros(len(task.state))
            for noise in (reading_noise, state_noise)
        )
        if task.sensing.rates:
            self.inertia = 1.0

    def drive(self, system: System, exogenous: Tensor) -> None:
        """Its model keeps the measured inputs in the middle of their ranges."""

    def _with_parameters(self, changes: Mapping[str, float]) -> Self:
        twin = copy.copy(self)  # twins can share the model
        if changes:
            twin.inertia = checks.positive("inertia", changes["inertia"])
        return twin

    def dynamics(self, x: Tensor, u: Tensor) -> Tensor:
        inside, (_, rates, positions) = self.system.state.confine(x), self.system.sensing
        change = self.system.state.wrap(self.model(inside.clone(), u) - inside)
        if rates and self.inertia != 1:
            coasting = self.system.dt * inside[:, rates]
            change[:, positions] = coasting + (change[:, positions] - coasting) / self.inertia
            change[:, rates] /= self.inertia
        return x + change

    def start(self, episodes: int, generator: torch.Generator) -> Tensor:
        order = torch.randperm(len(self.starts), generator=generator)
        return self.starts[order[torch.arange(episodes) % len(order)]]

    def add_noise(self, x: Tensor, generator: torch.Generator) -> Tensor:
        return _with_noise(x, self.state_noise, generator)

    def add_sensor_noise(self, x: Tensor, generator: torch.Generator) -> Tensor:
        return _with_noise(x, self.reading_noise, generator)


def _with_noise(x: Tensor, deviations: Tensor, generator: torch.Generator) -> Tensor:
    return torch.addcmul(x, deviations, torch.randn(x.shape, generator=generator, dtype=x.dtype))
