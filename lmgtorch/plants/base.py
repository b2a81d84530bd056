"""What is controlled."""

import copy
import inspect
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import NamedTuple, Self

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.plants.translation import Translation
from lmgtorch.task import System

Sketch = Sequence[Sequence[tuple[float, float]]]
"""Lines, each through some points (right, up)."""


class Step(NamedTuple):
    """What a step of a batch of episodes gives. Rows of episodes that were not running mean nothing."""

    state: Float[Tensor, "episodes state"]
    ended: Bool[Tensor, " episodes"] | None = None
    """Where the plant itself ended the episode with this step."""
    terminated: Bool[Tensor, " episodes"] | None = None
    """Where it did so because of the state, and not of a time limit."""
    reward: Float[Tensor, " episodes"] | None = None


class Plant(ABC):
    """Runs a batch of episodes side by side, and has named parameters that an evaluation can vary."""

    translation: Translation | None = None
    """For a plant with observations and actions of its own, how they relate to the task's."""
    is_model = False
    """Whether it only stands in for the real one, so that results on it are predictions."""

    @abstractmethod
    def reset(self, episodes: int, seed: int, start: Tensor | None = None) -> Float[Tensor, "episodes state"]:
        """Start the episodes, at `start` if it is given. The seed fixes the noise, and any other starts."""

    @abstractmethod
    def step(self, action: Float[Tensor, "episodes action"], running: Bool[Tensor, " episodes"]) -> Step:
        """Advance the episodes that are running, and no others."""

    def measure(self, x: Float[Tensor, "episodes state"]) -> Float[Tensor, "episodes state"]:
        """What the sensors read in these states. Controllers and models get only this; a trial judges the truth."""
        return x

    def drive(self, system: System, exogenous: Float[Tensor, "episodes exogenous"]) -> None:
        """Set the measured inputs for the steps that follow."""
        raise InputError(
            f"a {type(self).__name__} cannot be given the task's exogenous inputs; learn from a log instead"
        )

    def parameters(self) -> dict[str, float]:
        # dt belongs to the task: a controller and its trial are both made for one dt.
        return {name: value for name, value in numeric_attributes(self).items() if name != "dt"}

    def varied(self, changes: Mapping[str, float]) -> Self:
        """A new plant with some parameters changed."""
        known = self.parameters()
        if unknown := [name for name in changes if name not in known]:
            raise InputError(f"the plant has no parameter {unknown[0]!r} to vary; it has {', '.join(known) or 'none'}")
        return self._with_parameters(changes)

    def _with_parameters(self, changes: Mapping[str, float]) -> Self:
        plant = copy.deepcopy(self)
        values = {name: like(getattr(self, name), value) for name, value in changes.items()}
        arguments = inspect.signature(type(self)).parameters
        if values.keys() & arguments.keys() and all(hasattr(self, name) for name in arguments):
            # The constructor may check its arguments, or derive other values from them.
            type(self).__init__(plant, **{name: values.get(name, getattr(plant, name)) for name in arguments})
        for name, value in values.items():
            setattr(plant, name, value)
        return plant


class Simulator(Plant):
    """A plant given by equations. Its public numeric attributes are its parameters.

    If the task has measured inputs, `dynamics` takes them as the keyword `exogenous`, or each by its own name.
    """

    _driven: tuple[System, Tensor] | None = None

    @abstractmethod
    def dynamics(self, x: Float[Tensor, "n state"], u: Float[Tensor, "n action"]) -> Float[Tensor, "n state"]:
        """The next state, without noise. This is the exact model."""

    @abstractmethod
    def start(self, episodes: int, generator: torch.Generator) -> Float[Tensor, "episodes state"]: ...

    def add_noise(
        self, x: Float[Tensor, "episodes state"], generator: torch.Generator
    ) -> Float[Tensor, "episodes state"]:
        """Disturb the states that a step has reached."""
        return x

    def add_sensor_noise(
        self, x: Float[Tensor, "episodes state"], generator: torch.Generator
    ) -> Float[Tensor, "episodes state"]:
        """Disturb the readings, and not the states themselves."""
        return x

    def sketch(self, x: Float[Tensor, " state"]) -> Sketch:
        """Lines that show one state, for an animation."""
        return []

    def measure(self, x: Tensor) -> Tensor:
        return self.add_sensor_noise(x.clone(), self._generator)

    def reset(self, episodes: int, seed: int, start: Tensor | None = None) -> Tensor:
        self._generator = torch.Generator().manual_seed(seed)
        given = self.start(episodes, self._generator) if start is None else start
        self._state = checks.as_tensor("the plant's start", given).to(torch.float64, copy=True)
        return self._state

    def step(self, action: Tensor, running: Tensor) -> Step:
        rows = running.nonzero().flatten()
        x, u = self._state.index_select(0, rows), action.index_select(0, rows)
        dynamics: Callable[..., Tensor] = self.dynamics
        if self._driven is not None:
            dynamics = partial(self._driven[0].with_keywords(dynamics), exogenous=self._driven[1][rows])
        ahead = checks.call_in_own_precision("the plant's dynamics", dynamics, x, u)[0]
        if ahead.shape != x.shape:
            raise InputError(
                f"the plant's dynamics returned shape {tuple(ahead.shape)} for states of shape {tuple(x.shape)}"
            )
        # Noise is drawn for every episode, so that each gets the same however early the others end.
        self._state = self.add_noise(self._state.index_copy(0, rows, ahead.to(x)), self._generator)
        return Step(self._state)

    def drive(self, system: System, exogenous: Tensor) -> None:
        if not system.keywords_of(self.dynamics):
            raise InputError(f"the task has exogenous inputs, so {type(self).__name__}.dynamics must take `exogenous`")
        self._driven = system.system, exogenous

    def displace(self, jumps: Float[Tensor, "episodes state"]) -> Float[Tensor, "episodes state"]:
        """Move the states between two steps, as a push does, and return them."""
        self._state = self._state + jumps
        return self._state


def require_plant(plant: Plant, system: System) -> None:
    if not isinstance(plant, Plant):
        raise InputError(f"a plant must be an instance of lmg.plants.Simulator or Plant, not {plant!r}")
    if not math.isclose(own_dt := getattr(plant, "dt", system.dt), system.dt):
        raise InputError(f"the plant's dt is {own_dt:g}, but the task's is {system.dt:g}; make them the same")


def checked_reset(plant: Plant, system: System, episodes: int, seed: int, start: Tensor | None = None) -> Tensor:
    """Reset a plant, and make sure that it is one for this task."""
    require_plant(plant, system)
    states = plant.reset(episodes, seed, start)
    if states.shape != (episodes, len(system.state)) or not states.isfinite().all():
        raise InputError(
            f"the plant must start {episodes} episodes with a finite {', '.join(system.state.names)} each; "
            f"it gave shape {tuple(states.shape)}"
        )
    if system.exogenous is not None:
        plant.drive(system, system.exogenous.middle(states.double()).expand(episodes, -1))
    return states.double()


def require_parameters(plant: Plant, *, positive: Sequence[str], finite: Sequence[str]) -> None:
    for name in positive:
        checks.positive(name, getattr(plant, name))
    for name in finite:
        checks.finite(name, getattr(plant, name))


def linkage(base: tuple[float, float], *links: tuple[float, float]) -> Sketch:
    """A chain of links, each with its length and its angle clockwise from upright."""
    joints = itertools.accumulate(
        links, lambda at, link: (at[0] + link[0] * math.sin(link[1]), at[1] + link[0] * math.cos(link[1])), initial=base
    )
    return list(itertools.pairwise(joints))


def uniform_within(
    reach: Sequence[float], episodes: int, generator: torch.Generator
) -> Float[Tensor, "episodes state"]:
    """Starts that are uniform between minus and plus each axis's reach."""
    draws = torch.rand(episodes, len(reach), generator=generator, dtype=torch.float64)
    return (2 * draws - 1) * draws.new_tensor(reach)


def numeric_attributes(owner: object) -> dict[str, float]:
    values = {**vars(type(owner)), **vars(owner)}
    public = {name: value for name, value in values.items() if not name.startswith("_")}
    return {
        name: float(value) for name, value in public.items() if isinstance(value, Real) and not isinstance(value, bool)
    }


def like(old: object, new: float) -> float:
    """Keeps a count an integer."""
    return int(new) if isinstance(old, int) and new == int(new) else new
