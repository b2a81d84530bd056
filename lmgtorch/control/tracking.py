"""What a controller does beyond its policy: it follows set-points, removes offset, and keeps the slew limits.

A linear observer estimates the state's offset e from the target, and a constant load on the model's equations. From
that load, the set-points and the measured inputs follows the rest point (δe, δu) to aim at. The policy is then moved
there: u = policy(target + e − δe) + δu. The observer is given the action after its limits, so nothing winds up.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch.control.dead_band import DeadBand
from lmgtorch.dynamics.valve import Valve
from lmgtorch.parts import Part
from lmgtorch.policies.joined import LawRegion
from lmgtorch.space import Space
from lmgtorch.task import System

LARGEST_READING = 1e15


@dataclass(frozen=True, kw_only=True, eq=False)
class Tracking(Part):
    """Its tensors stay on the CPU in float64. Inputs are the valve's openings, as offsets from `holding`."""

    name = "tracking"
    system: System
    space: Space
    """The policy's state."""
    centre: Float[Tensor, " state"]
    holding: Float[Tensor, " input"]
    setpoint: Float[Tensor, " setpoint"]
    """The default."""
    prediction: Float[Tensor, "state state+load+input+1"]
    observed: list[int]
    correction: Float[Tensor, "state+load observed"]
    aim: Float[Tensor, "state+action load+setpoint+exogenous+1"]
    resting: Float[Tensor, "action observed+exogenous+1"]
    """The action that holds a rig at these readings, if it has no load."""
    settled: Float[Tensor, "state+load observed+input+1"]
    """The state and the load of a rig that is at rest there under known inputs."""
    band: Float[Tensor, " observed"]
    stillness: Float[Tensor, " observed"]
    """These two are those of `DeadBand`. They are infinite for what the cost does not weigh."""
    settling_steps: int
    region: LawRegion | None = None
    """If there is one, the load is estimated only once the state has been in it for `settling_steps`."""
    valve: Valve | None = None
    is_tuned: bool = False
    """Whether it was tuned together with a linear law, and observes only the readings."""

    @property
    def removes_offset(self) -> bool:
        return bool(self.correction[len(self.centre) :].any())

    def start(self) -> "Tracker":
        return Tracker(self)

    def openings(self, inputs: Tensor) -> Tensor:
        return (inputs if self.valve is None else self.valve.opening(inputs)) - self.holding

    def commands(self, openings: Float[Tensor, "n action"]) -> Float[Tensor, "n action"]:
        return openings if self.valve is None else self.valve.command(openings)

    def arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class Tracker:
    """Follows a batch of rigs."""

    def __init__(self, tracking: Tracking) -> None:
        self._tracking, self._size = tracking, len(tracking.centre)
        self._moves = tracking.centre.new_tensor(tracking.system.largest_moves)
        self.error = self.load = self.aim = self._steps_near = tracking.centre.new_empty(0, 0)
        """The estimates of e and of the load, and the rest point that is aimed at."""

    def action(
        self,
        policy: Callable[[Tensor], Tensor],
        state: Float[Tensor, "n state"],
        inputs: Float[Tensor, "n input"] | Float[Tensor, "0 input"],
        setpoint: Float[Tensor, "n setpoint"],
        exogenous: Float[Tensor, "n exogenous"],
    ) -> Float[Tensor, "n action"]:
        """`inputs` are those since the last call. Before the first, they may not be known."""
        tracking, size, actions = self._tracking, self._size, len(self._moves)
        seen, one = tracking.space.wrap(state - tracking.centre), state.new_ones(len(state), 1)
        measured = exogenous - tracking.holding[actions:]
        signals = torch.cat([setpoint - tracking.setpoint, measured, one], dim=1)
        if len(self.error):
            self._observe(seen, tracking.openings(inputs), one)
        else:
            inputs = self._begin(seen, inputs, signals, measured, one)
        self.aim = torch.cat([self.load, signals], dim=1) @ tracking.aim.T
        wanted = policy(tracking.centre + self.error - self.aim[:, :size]) + self.aim[:, size:]
        last = inputs[:, :actions]
        return tracking.system.action.confine(tracking.commands(wanted).clamp(last - self._moves, last + self._moves))

    def _observe(self, seen: Tensor, openings: Tensor, one: Tensor) -> None:
        tracking, size = self._tracking, self._size
        expected = torch.cat([self.error, self.load, openings, one], dim=1) @ tracking.prediction.T
        step = tracking.space.wrap(seen - expected)[:, tracking.observed] @ tracking.correction.T
        off_aim = tracking.space.wrap(seen - self.aim[:, :size])
        adapts = ~self._dead_band.holds(off_aim[:, tracking.observed])
        if tracking.region is not None:
            self._steps_near = (self._steps_near + 1) * self._is_near(off_aim)
            adapts &= self._steps_near > tracking.settling_steps
        self.error, self.load = tracking.space.wrap(expected + step[:, :size]), self.load + adapts * step[:, size:]

    def _begin(self, seen: Tensor, inputs: Tensor, signals: Tensor, measured: Tensor, one: Tensor) -> Tensor:
        """Take the rig to be at rest, so that one that is at its set-point gets no bump. Returns the inputs so far."""
        tracking, size, space = self._tracking, self._size, self._tracking.system.action
        readings, self._steps_near = seen[:, tracking.observed], 0 * one
        self._dead_band = DeadBand(tracking.band, tracking.stillness, tracking.settling_steps, 0 * readings)
        unloaded = signals @ tracking.aim[:size, -signals.shape[1] :].T
        is_near = self._is_near(tracking.space.wrap(seen - unloaded))
        if len(inputs):
            both = torch.cat([readings, tracking.openings(inputs), one], dim=1) @ tracking.settled.T
            self.error, self.load = both[:, :size], both[:, size:] * is_near
            return inputs
        holding = torch.cat([readings, measured, one], dim=1) @ tracking.resting.T
        holding = tracking.commands(holding + tracking.holding[: len(space)])
        holding = space.confine(holding * is_near)  # far from the target the linear model says nothing
        inputs = torch.cat([holding, measured + tracking.holding[len(space) :]], dim=1)
        self.error = torch.cat([readings, tracking.openings(inputs), one], dim=1) @ tracking.settled[:size].T
        self.load = seen.new_zeros(len(seen), len(tracking.correction) - size)
        return inputs

    def _is_near(self, error: Tensor) -> Bool[Tensor, "n 1"]:
        region = self._tracking.region
        return (
            error.new_ones(len(error), 1, dtype=torch.bool) if region is None else region.forward(error)[:, None] <= 1
        )
