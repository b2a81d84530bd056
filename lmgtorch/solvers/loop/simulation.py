"""Run many linear controllers at once on the linearised model, with other gains and more delay.

Arrays have the shape (controller, case, ...), and hold offsets from the target.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lmgtorch.logs.table import Array
from lmgtorch.plants.imperfect import DELAY, GAIN
from lmgtorch.plants.variations import Changes
from lmgtorch.solvers.loop.linearised import Linearised


class Case(NamedTuple):
    gain: float = 1.0
    delay: int = 0
    """Further periods."""


def cases_of(uncertainty: Sequence[Changes]) -> list[Case]:
    """The gains and the delays of an uncertainty set."""
    return [Case(each.get(GAIN, 1.0), int(each.get(DELAY, 0))) for each in uncertainty]


class Laws(Protocol):
    """A batch of controllers that are linear, apart from what they do at the limits."""

    count: int
    memory_size: int
    observed: list[int]

    def command(self, memory: Array, readings: Array, aim: Array) -> tuple[Array, Array]:
        """The action that each wants, and its memory so far. `aim` is the rest point to go to: state, then action."""

    def record(self, memory: Array, wanted: Array, applied: Array) -> Array:
        """Its memory for the next period."""


class ObserverLaws:
    """The loop of `Tracker` around a local law."""

    def __init__(self, plant: Linearised, loads: Array, observed: list[int], gains: Array, corrections: Array) -> None:
        self.count, self.memory_size, self.observed = len(gains), corrections.shape[1], observed
        size, count = plant.size, loads.shape[1]
        self.gains, self.corrections = gains, corrections
        self._transition = np.block([[plant.a, loads], [np.zeros((count, size)), np.eye(count)]]).T
        self._drive = np.pad(plant.b[:, : plant.actions], ((0, count), (0, 0))).T
        self._to_aim = np.concatenate([gains, np.tile(np.eye(plant.actions), (len(gains), 1, 1))], axis=2).swapaxes(
            1, 2
        )
        of_load = plant.aim(loads, to_cheapest=False)[:, :count]
        self._from_memory = np.concatenate([-gains.swapaxes(1, 2), of_load.T @ self._to_aim], axis=1)

    def command(self, memory: Array, readings: Array, aim: Array) -> tuple[Array, Array]:
        memory = memory + (readings - memory[..., self.observed]) @ self.corrections.swapaxes(1, 2)
        return memory @ self._from_memory + aim @ self._to_aim, memory

    def record(self, memory: Array, wanted: Array, applied: Array) -> Array:
        return _times(memory, self._transition) + _times(applied, self._drive)


class Loop:
    def __init__(self, plant: Linearised, laws: Laws, cases: Sequence[Case]) -> None:
        self._plant, self._laws, self._cases = plant, laws, cases
        self._gains, self._delays = (np.array(each) for each in zip(*cases, strict=True))
        self._depth = max(int(self._delays.max()), 1)
        low, high, _ = (each.numpy() for each in plant.task.action.bounds(plant.holding))
        holding = plant.holding[: plant.actions].numpy()
        self._limits, self._moves = (low - holding, high - holding), np.array(plant.task.largest_moves)

    def run(self, aims: Array, loads: Array, noise: Array) -> tuple[Array, Array]:
        """From rest, the declared state after each period and the action in it. The arguments are (time, case, ...)."""
        plant, shape = self._plant, (self._laws.count, len(self._cases))
        z, memory = np.zeros((*shape, plant.size)), np.zeros((*shape, self._laws.memory_size))
        earlier, declared = np.zeros((*shape, self._depth, plant.actions)), len(plant.task.state)
        states, actions = (
            np.empty((len(aims), *shape, declared), "f4"),
            np.empty((len(aims), *shape, plant.actions), "f4"),
        )
        with np.errstate(over="ignore", invalid="ignore"):
            for time, each in enumerate(zip(aims, loads, noise, strict=True)):
                z, earlier, memory = self._step(z, earlier, memory, *each, limited=True)
                states[time], actions[time] = z[..., :declared], earlier[..., 0, :]
        return states, actions

    def recovers(self, starts: Array, steps: int) -> Array:
        """Whether each controller brings each case's start back, with only its readings to begin from."""
        plant, laws = self._plant, self._laws
        z, memory = np.tile(starts, (laws.count, 1, 1)), np.zeros((laws.count, len(starts), laws.memory_size))
        memory[..., laws.observed] = z[..., laws.observed]
        earlier, nothing = np.zeros((*z.shape[:2], self._depth, plant.actions)), np.zeros(1)
        aim = np.zeros((1, plant.size + plant.actions))
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(steps):
                z, earlier, memory = self._step(z, earlier, memory, aim, nothing, nothing, limited=True)
        return np.asarray((np.abs(z) < plant.widths[: plant.size] / 2)[..., laws.observed].all(-1))

    def is_stable(self) -> NDArray[np.bool_]:
        """For each controller and case. A mode that the cost ignores may stay at 1."""
        return np.asarray(self.poles().max(-1) < 1 + 1e-7)

    def poles(self) -> Array:
        """The sizes of the closed loop's eigenvalues, of shape (controller, case, pole)."""
        plant, cases = self._plant, len(self._cases)
        sizes = np.cumsum([plant.size, self._depth * plant.actions, self._laws.memory_size])
        units = np.tile(np.eye(sizes[-1]), (self._laws.count, cases, 1))
        z, earlier, memory = np.split(units, sizes[:-1], axis=-1)
        every = Loop(plant, self._laws, [case for case in self._cases for _ in range(sizes[-1])])
        earlier, nothing = earlier.reshape(*z.shape[:2], self._depth, -1), np.zeros((1, plant.size + plant.actions))
        z, earlier, memory = every._step(z, earlier, memory, nothing, np.zeros(1), np.zeros(1), limited=False)
        after = np.concatenate([z, earlier.reshape(*z.shape[:2], -1), memory], axis=-1)
        return np.abs(np.linalg.eigvals(after.reshape(self._laws.count, cases, sizes[-1], sizes[-1])))

    def _step(
        self, z: Array, earlier: Array, memory: Array, aim: Array, load: Array, noise: Array, *, limited: bool
    ) -> tuple[Array, Array, Array]:
        plant, laws, last = self._plant, self._laws, earlier[..., 0, :]
        wanted, memory = laws.command(memory, z[..., laws.observed] + noise, aim)
        applied = wanted.clip(last - self._moves, last + self._moves).clip(*self._limits) if limited else wanted
        commands = np.concatenate([applied[..., None, :], earlier], axis=-2)
        acting = self._gains[:, None] * (commands[:, np.arange(len(self._delays)), self._delays] + load)
        z = _times(z, plant.a.T) + _times(acting, plant.b[:, : plant.actions].T)
        return z, commands[..., :-1, :], laws.record(memory, wanted, applied)


def _times(rows: Array, matrix: Array) -> Array:
    """One large product, where NumPy would make a small one for each controller."""
    return (rows.reshape(-1, len(matrix)) @ matrix).reshape(*rows.shape[:-1], -1)
