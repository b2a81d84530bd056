"""A simulator that shows only the first axes of its state."""

import copy
from collections.abc import Callable, Mapping
from typing import Self

from torch import Tensor

from lmgtorch.plants.base import Plant, Simulator, Step
from lmgtorch.task import System


class PartlyObserved(Plant):
    """Its parameters are the simulator's.

    Args:
        shown: How many axes the task declares.
        complete: From those axes to the whole state at which an episode starts, if a trial sets its start.
    """

    def __init__(self, simulator: Simulator, shown: int, complete: Callable[[Tensor], Tensor]) -> None:
        self.simulator, self._shown, self._complete = simulator, shown, complete
        self.is_model = simulator.is_model

    def reset(self, episodes: int, seed: int, start: Tensor | None = None) -> Tensor:
        self._state = self.simulator.reset(episodes, seed, None if start is None else self._complete(start))
        return self._state[:, : self._shown]

    def step(self, action: Tensor, running: Tensor) -> Step:
        self._state = self.simulator.step(action, running).state
        return Step(self._state[:, : self._shown])

    def measure(self, x: Tensor) -> Tensor:
        whole = self._state.clone()
        whole[:, : self._shown] = x
        return self.simulator.measure(whole)[:, : self._shown]

    def drive(self, system: System, exogenous: Tensor) -> None:
        self.simulator.drive(system, exogenous)

    def parameters(self) -> dict[str, float]:
        return self.simulator.parameters()

    def _with_parameters(self, changes: Mapping[str, float]) -> Self:
        twin = copy.copy(self)
        twin.simulator = self.simulator.varied(changes)
        return twin
