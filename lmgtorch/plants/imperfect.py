"""What can go wrong between a controller and any plant: its actuator's gain, a delay, noise, pushes, an adversary."""

from collections import deque
from collections.abc import Mapping
from typing import Self

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch import checks, seeds
from lmgtorch.errors import InputError
from lmgtorch.plants.base import Plant, Simulator, Step, checked_reset, require_plant
from lmgtorch.space import Choice
from lmgtorch.task import Function, System

GAIN, DELAY, NOISE, PUSH, ADVERSARY = "actuator_gain", "action_delay", "sensor_noise", "push", "adversary"
_STEPS_A_PUSH = 100


def pushes(system: System, x: Float[Tensor, "n state"], generator: torch.Generator) -> Float[Tensor, "n state"]:
    """One step's jumps of the states, for a push of size 1. They move the declared rates, or else every axis."""
    low, high, _ = system.state.bounds(x)
    is_pushed = torch.rand(len(x), 1, generator=generator) < 1 / _STEPS_A_PUSH
    jumps = is_pushed * torch.randn(x.shape, generator=generator)
    if system.sensing.rates:
        jumps[:, system.sensing.measured] = 0
    return jumps.to(x) * (high - low)


class Imperfect(Plant):
    """Adds parameters to a plant's own, which keep their meaning if they have one of these names.

    actuator_gain: Multiplies the action.
    action_delay: The steps until an action takes effect. The first action fills that time.
    sensor_noise: The standard deviation of each reading, as a share of its range's width.
    push: The same for a jump of a simulator's state, which comes once in a hundred steps on average.
    adversary: The multiple of `disturbance(x)` that is added to the action, within its limits.
    """

    def __init__(self, plant: Plant, system: System, disturbance: Function | None = None) -> None:
        require_plant(plant, system)
        self.plant, self.translation, self._system, self._disturbance = plant, plant.translation, system, disturbance
        self._settings = {GAIN: 1.0, DELAY: 0.0, NOISE: 0.0, PUSH: 0.0, ADVERSARY: 0.0}

    def added(self) -> dict[str, float]:
        """The perturbations (gain, delay, noise, push, adversary) that this plant supports."""
        numbers_its_actions = self.translation is not None and self.translation.first_action is not None
        absent = {*self.plant.parameters(), *[GAIN] * numbers_its_actions, *[ADVERSARY] * (self._disturbance is None)}
        absent |= set() if isinstance(self.plant, Simulator) else {PUSH}
        return {name: value for name, value in self._settings.items() if name not in absent}

    def usual(self) -> list[str]:
        """Those that are varied by default. Pushes are not, nor is a gain with choices, which gives unlisted values."""
        has_choice = any(isinstance(axis, Choice) for axis in self._system.action.axes)
        return [name for name in self.added() if name != PUSH and not (has_choice and name == GAIN)]

    def parameters(self) -> dict[str, float]:
        return self.plant.parameters() | self.added()

    def _with_parameters(self, changes: Mapping[str, float]) -> Self:
        ours = {name: value for name, value in changes.items() if name in self.added()}
        checks.whole(DELAY, ours.get(DELAY, 0), least=0)
        for name in (NOISE, PUSH):
            if ours.get(name, 0) < 0:
                raise InputError(f"{name} is a standard deviation, and cannot be negative")
        theirs = {name: value for name, value in changes.items() if name not in ours}
        varied = type(self)(self.plant.varied(theirs), self._system, self._disturbance)
        varied._settings = self._settings | ours
        return varied

    def reset(self, episodes: int, seed: int, start: Tensor | None = None) -> Tensor:
        self._generator = torch.Generator().manual_seed(seeds.stream(seed, "added sensor noise"))
        self._pending: deque[Tensor] = deque(maxlen=int(self._settings[DELAY]) + 1)
        self._state = checked_reset(self.plant, self._system, episodes, seed, start)
        return self._state

    def step(self, action: Tensor, running: Tensor) -> Step:
        self._pending.append(action)
        applied = self._pending[0]
        if self._disturbance is not None and self._settings[ADVERSARY]:
            push = self._settings[ADVERSARY] * self._disturbance(self._state[running].double())
            applied = applied.index_put((running,), self._system.nearest_action(applied[running] + push))
        step = self.plant.step(self._settings[GAIN] * applied, running)  # a copy, which the plant may change
        if self._settings[PUSH] and isinstance(self.plant, Simulator):
            jumps = self._settings[PUSH] * pushes(self._system, step.state, self._generator)
            step = step._replace(state=self.plant.displace(jumps))
        self._state = step.state
        return step

    def drive(self, system: System, exogenous: Tensor) -> None:
        self.plant.drive(system, exogenous)

    def measure(self, x: Tensor) -> Tensor:
        readings = self.plant.measure(x)
        if not self._settings[NOISE]:
            return readings
        low, high, _ = self._system.state.bounds(x)
        noise = torch.randn(x.shape, generator=self._generator, dtype=x.dtype)
        return readings + self._settings[NOISE] * (high - low) * noise
