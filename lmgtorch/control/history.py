"""The estimator of a controller with memory: its state is the recent readings and inputs themselves."""

from collections.abc import Mapping
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.control.estimator import Estimator
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.dynamics.processes import Process


class HistoryFilter:
    """It takes the rig to have been at rest before the first readings."""

    def __init__(self, model: Process, resting: Float[Tensor, " input"]) -> None:
        self._model, self._memory, self._resting = model, model.memory, resting
        self.state = torch.empty(0, len(model.memory.state), dtype=torch.float64)

    def update(self, readings: Float[Tensor, "n measured"], inputs: Tensor) -> Float[Tensor, "n state"]:
        memory, system = self._memory, self._memory.system
        openings = self._model.openings(inputs if len(inputs) else self._resting[None])
        if len(self.state):
            change = system.measured.wrap(readings - self.state[:, system.sensing.measured])
            state = memory.advanced(self.state, change, openings)
        else:
            state = memory.at_rest(readings.new_zeros(len(readings), len(system.state)), openings)
        state[:, system.sensing.measured] = readings
        self.state = memory.state.wrap(state)
        return self.state


class History(Estimator):
    """Args:
    resting: The inputs that hold the target. They stand for the past until there is one.
    """

    name = "history"

    def __init__(self, model: FrozenModel, resting: Float[Tensor, " input"]) -> None:
        super().__init__()
        self.model, self.resting = model, resting.cpu().double()

    @property
    def process(self) -> Process:
        assert isinstance(self.model.inner, Process)
        return self.model.inner

    def start(self) -> HistoryFilter:
        return HistoryFilter(self.process, self.resting)

    def whole_state(self, x: Tensor) -> Tensor:
        return self.process.memory.at_rest(
            x if x.is_floating_point() else x.double(), self.process.openings(self.resting[None]).to(x.device)
        )

    def expect_noise(self, noise: Mapping[str, float]) -> None:
        """It has nothing to tune. The model's own noise has set the observer."""

    def arguments(self) -> dict[str, Any]:
        return {"model": self.model, "resting": self.resting}
