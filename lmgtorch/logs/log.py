"""A log at the control period, and the transitions in it.

A rate is the centred difference of its position, which has no lag. That difference is the true rate averaged with
the weights ¼, ½, ¼ over three rows, so every other state and the action get the same average. Without it the
action would not match the change that it is fitted to, and white noise would seem to have half its true effect.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from lmgtorch import checks
from lmgtorch.data.transitions import Transitions
from lmgtorch.errors import InputError
from lmgtorch.logs.effect import effects, require_free_action, require_one_step_fit
from lmgtorch.logs.series import FEW_STEPS, Series
from lmgtorch.task import System

HELD_OUT = 0.2
_SHORTEST_TAIL = 12
_ROWS_OF_A_SAMPLE, _SAMPLE_STRETCH = 20_000, 100


class Source(NamedTuple):
    files: list[str]
    rows: int
    left_out: dict[str, int]
    """Rows, by the reason."""
    open_loop: bool
    actions: int
    """How many of the inputs the controller sets. The others are measured."""
    units: dict[str, str]
    """For each axis whose column names one."""


@dataclass(frozen=True)
class Log:
    """One row a period, with angles unwrapped. Rows follow each other only within a stretch."""

    system: System
    readings: Float[Tensor, "n measured"]
    smoothed: Float[Tensor, "n measured"]
    """The readings as they are fitted: filtered, if the log had to be resampled."""
    actions: Float[Tensor, "n action"]
    stretch: Int[Tensor, " n"]
    file: Int[Tensor, " n"]
    source: Source

    def __len__(self) -> int:
        return len(self.stretch)

    @staticmethod
    def shortest_stretch(system: System) -> int:
        """The rows that one transition takes."""
        return 4 if system.sensing.rates else 2

    @property
    def series(self) -> Series:
        return Series(self.system, self.smoothed, self.actions, self.stretch)

    @property
    def as_read(self) -> Series:
        return self.series._replace(readings=self.readings)

    def with_earlier_actions(self) -> "Log":
        """Each row has the inputs of the row before it. The first of a stretch keeps its own."""
        rows = torch.arange(len(self))
        return dataclasses.replace(
            self, actions=self.actions[rows - (self.stretch.diff(prepend=self.stretch[:1] - 1) == 0).long()]
        )

    def sample(self) -> "Log":
        """Short stretches from all over a long log, and the whole of a short one."""
        if (stride := len(self) // _ROWS_OF_A_SAMPLE) < 2:
            return self
        firsts = torch.arange(0, len(self) - _SAMPLE_STRETCH, stride * _SAMPLE_STRETCH)
        part = self._part((firsts[:, None] + torch.arange(_SAMPLE_STRETCH)).flatten())
        return dataclasses.replace(part, stretch=part.stretch + torch.arange(len(part)) // _SAMPLE_STRETCH)

    def split(self, held_out: float = HELD_OUT) -> tuple["Log", "Log"]:
        """The start of each file, for fitting, and its end, to be held out."""
        is_late = self.late_rows(held_out)
        return self._part(~is_late), self._part(is_late)

    def late_rows(self, held_out: float) -> Bool[Tensor, " n"]:
        if not 0 < checks.finite("data.held_out", held_out) <= 0.5:
            raise InputError(f"data.held_out is a share of each file, above 0 and at most 0.5, not {held_out:g}")
        # Files too short to predict anything from their ends are held out whole.
        tails_suffice = held_out * len(self) >= _SHORTEST_TAIL * len(self.file.unique())
        file = self.file * tails_suffice
        lengths = file.bincount()
        firsts, rows = lengths.cumsum(0) - lengths, torch.arange(len(self))
        # A log may end with its actuator off, and that end alone would test nothing.
        acts = (self.actions != self.actions.roll(1, 0)).any(-1)
        active = firsts.scatter_reduce(0, file[acts], rows[acts] + 1, "amax") - firsts
        active = active if acts.sum() >= FEW_STEPS else lengths  # a step test's response comes after its last move
        return rows >= (firsts + ((1 - held_out) * active.double()).round())[file]

    def transitions(self, *, check: bool = True) -> Transitions:
        """Each row's state and action, and the next row's state.

        Args:
            check: Refuse a log that does not show the actions' effect, as one taken under feedback may not, and one
                in which a fit to single transitions would get that effect wrong.
        """
        system, series = self.system, self.series
        measured, rates, positions = system.sensing
        rows = series.rows(-1, 2) if rates else series.rows(0, 1)
        whole = self.smoothed.new_zeros(len(self), len(system.state))
        whole[:, measured] = self.smoothed

        def state(at: Tensor) -> Tensor:
            x = _averaged(whole, at) if rates else whole[at]
            if rates:
                x[:, rates] = (whole[at + 1] - whole[at - 1])[:, positions] / (2 * system.dt)
            return system.state.wrap(x)

        action = _averaged(self.actions, rows) if rates else self.actions[rows]
        data = Transitions(state(rows), action, state(rows + 1), self.stretch[rows])
        for effect in effects(series, self.source.actions, open_loop=self.source.open_loop) if check else ():
            require_one_step_fit(series, data, effect)
            if not self.source.open_loop:
                require_free_action(series, data, effect.action)
        return data

    def sensor_noise(self) -> dict[str, float]:
        """The standard deviation of each reading's noise: what the actions leave of its fourth difference.

        Smooth motion all but vanishes from that difference, and white noise is √70 times as large in it.
        """
        rows = self.series.rows(-2, 2)
        if len(rows) < 20 * self.actions.shape[1]:
            return dict.fromkeys(self.system.measured.names, 0.0)
        fourth = self.readings.diff(n=4, dim=0)[rows - 2]
        pushes = torch.cat([self.actions[rows + lag] for lag in range(-2, 2)], dim=1)
        left = fourth - pushes @ (torch.linalg.pinv(pushes.T @ pushes, hermitian=True) @ (pushes.T @ fourth))
        # Clipped, so that a few glitches do not pass for noise.
        sizes = left.abs().minimum(left.abs().kthvalue(math.ceil(0.99 * len(left)), dim=0).values)
        return dict(zip(self.system.measured.names, (sizes.square().mean(0) / 70).sqrt().tolist(), strict=True))

    def _part(self, rows: Tensor) -> "Log":
        tables = ("readings", "smoothed", "actions", "stretch", "file")
        return dataclasses.replace(self, **{name: getattr(self, name)[rows] for name in tables})


def _averaged(table: Tensor, rows: Tensor) -> Tensor:
    return (table[rows - 1] + 2 * table[rows] + table[rows + 1]) / 4
