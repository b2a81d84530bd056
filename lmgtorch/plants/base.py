"""What is controlled."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Self

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.errors import InputError
from lmgtorch.space import Space


class Plant(ABC):
    """Runs a batch of episodes side by side, and has named parameters that an evaluation can vary."""

    @abstractmethod
    def reset(self, episodes: int, seed: int) -> Float[Tensor, "episodes state"]:
        """Start the episodes. The seed fixes their starts and their noise."""

    @abstractmethod
    def step(self, action: Float[Tensor, "episodes action"]) -> Float[Tensor, "episodes state"]: ...

    @abstractmethod
    def parameters(self) -> dict[str, float]: ...

    @abstractmethod
    def _with_parameters(self, changes: Mapping[str, float]) -> Self: ...

    def varied(self, changes: Mapping[str, float]) -> Self:
        """A new plant with some parameters changed."""
        known = self.parameters()
        if unknown := [name for name in changes if name not in known]:
            raise InputError(f"the plant has no parameter {unknown[0]!r} to vary; it has {', '.join(known) or 'none'}")
        return self._with_parameters(changes)


@dataclasses.dataclass
class Simulator(Plant):
    """A plant given by equations. Subclass it as a dataclass: its numeric fields are its parameters."""

    @abstractmethod
    def dynamics(
        self, x: Float[Tensor, "*batch state"], u: Float[Tensor, "*batch action"]
    ) -> Float[Tensor, "*batch state"]:
        """The next state, without noise. This is the exact model."""

    @abstractmethod
    def start(self, episodes: int, generator: torch.Generator) -> Float[Tensor, "episodes state"]: ...

    def add_noise(
        self, x: Float[Tensor, "episodes state"], generator: torch.Generator
    ) -> Float[Tensor, "episodes state"]:
        """Disturb the states that a step has reached."""
        return x

    def reset(self, episodes: int, seed: int) -> Tensor:
        self._generator = torch.Generator().manual_seed(seed)
        self._state = self.start(episodes, self._generator).double()
        return self._state

    def step(self, action: Tensor) -> Tensor:
        self._state = self.add_noise(self.dynamics(self._state, action), self._generator)
        return self._state

    def parameters(self) -> dict[str, float]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        # dt belongs to the task: a controller and its trial are both made for one dt.
        return {name: value for name, value in values.items() if isinstance(value, int | float) and name != "dt"}

    def _with_parameters(self, changes: Mapping[str, float]) -> Self:
        return dataclasses.replace(self, **changes)


def checked_states(states: Tensor, episodes: int, space: Space) -> Float[Tensor, "episodes state"]:
    """What a plant returned, once it is known to fit the task."""
    if states.shape != (episodes, len(space)):
        raise InputError(
            f"the plant returned shape {tuple(states.shape)} for {episodes} episodes, "
            f"but the task's state is {', '.join(space.names)}"
        )
    return states.double()
