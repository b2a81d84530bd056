"""From sensor readings to the whole state, causally. For each position p with a rate w, and its reading y:

    Δw = what the model adds to w, at the last estimate and action
    e  = y − (p + dt·(w + Δw/2))
    p ← y − s²·e,        w ← w + Δw + (1 − s)²·e/dt

This is a critically damped alpha-beta filter with both poles at the smoothing s. At s = 0 the rate is the last
difference, advanced half a step by the model, so a wrong model cannot build up an error.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from torch import Tensor

from lmgtorch import checks
from lmgtorch.dynamics.frozen import Model
from lmgtorch.errors import InputError
from lmgtorch.task import System

RateChange = Callable[[Tensor, Tensor], Tensor]

# The share of a typical acceleration that the model is assumed to miss. Fitting the smoothing to a log would trust
# the model as much as it deserves there, which is too much for other states and for a plant that has changed.
_MODEL_ERROR = 0.2


class Estimator:
    """Follows a batch of rigs. Rates start at 0, and are exact again after the second reading."""

    def __init__(self, system: System, rate_change: RateChange, smoothing: Sequence[float]) -> None:
        self.system, self._rate_change = system, rate_change
        self._smoothing, self._readings = torch.tensor(smoothing, dtype=torch.float64), 0
        self.state = torch.empty(0, len(system.state), dtype=torch.float64)

    @torch.no_grad()
    def update(
        self, readings: Float[Tensor, "n measured"], action: Float[Tensor, "n action"]
    ) -> Float[Tensor, "n state"]:
        """The state now. `action` is what was applied since the last readings."""
        space, dt, (measured, rates, positions) = self.system.state, self.system.dt, self.system.sensing
        state = readings.clone()
        if rates:
            state = readings.new_zeros(len(readings), len(space))
            state[:, measured] = readings
        if rates and self._readings:
            last, change = self.state, self._rate_change(self.state, action)
            expected = last.clone()
            expected[:, positions] += dt * (last[:, rates] + change / 2)
            error = space.wrap(state - expected)[:, positions]
            kept = self._smoothing * (self._readings > 1)
            state[:, positions] -= kept**2 * error
            state[:, rates] = last[:, rates] + change + (1 - kept) ** 2 * error / dt
        self.state, self._readings = space.wrap(state), self._readings + 1
        return self.state


class Policy(Protocol):
    """A controller, or an export of one."""

    @property
    def system(self) -> System: ...

    def __call__(self, x: Tensor, /) -> Any: ...

    def start(self) -> "Feedback": ...


class Feedback:
    """A controller with its estimator, for one run of a rig. Call it once every dt."""

    def __init__(self, policy: Policy, estimator: Estimator) -> None:
        self._policy, self.estimator, self._system = policy, estimator, policy.system
        self._action = torch.empty(0, len(policy.system.action), dtype=torch.float64)

    def __call__(self, readings: Tensor | ArrayLike, applied: Tensor | ArrayLike | None = None) -> Any:
        """The action for readings of shape (..., measured): the state without its rates. NumPy in, NumPy out.

        Args:
            applied: What the actuator really did since the last call, if that was not the action returned.
        """
        given = _rows("the readings", readings, self._system.measured.names)
        batch = given.reshape(-1, given.shape[-1])
        if len(self._action) not in (0, len(batch)):
            raise InputError(f"this feedback follows {len(self._action)} rigs, not {len(batch)}; start() another")
        if applied is not None:
            actions = _rows("the applied action", applied, self._system.action.names)
            if actions.shape[:-1] != given.shape[:-1]:
                raise InputError(f"applied has shape {tuple(actions.shape)}, but the readings {tuple(given.shape)}")
            self._action = actions.reshape(len(batch), -1)
        action = self.advance(batch).reshape(*given.shape[:-1], -1).clone()
        if not isinstance(readings, Tensor):
            return action.numpy()
        return self._system.action.confine(
            action.to(readings.device, readings.dtype if readings.is_floating_point() else None)
        )

    def advance(
        self, readings: Float[Tensor, "n measured"], running: Bool[Tensor, " n"] | None = None
    ) -> Float[Tensor, "n action"]:
        """`__call__` for a checked batch. Rigs that are not running get 0."""
        state = self.estimator.update(readings, self._action)
        rows = torch.arange(len(state)) if running is None else running.nonzero().flatten()
        actions = self._policy(state.index_select(0, rows))
        self._action = state.new_zeros(len(state), len(self._system.action)).index_copy_(0, rows, actions)
        return self._action


def model_rate_change(system: System, model: Model, x: Tensor, u: Tensor) -> Float[Tensor, "n rate"]:
    """Past the ranges, where a learned model is wild, it is what it is at their edge."""
    inside = system.state.confine(x)
    return (model(inside, u) - inside)[:, system.sensing.rates]


def smoothing_for(system: System, rate_change: RateChange, noise: Mapping[str, float]) -> list[float]:
    """Kalata's tracking index, (1 − s)²/s, is the step's unmodelled motion over the sensor's noise."""
    system.measured.indices("the noise", noise)
    deviations = system.state.vector("the noise", noise, others=0)[system.sensing.positions]
    if (deviations < 0).any():
        raise InputError(f"the noise is a standard deviation, and cannot be negative: {dict(noise)}")
    x = system.state.scatter(1024)
    change = rate_change(x, system.random_actions(len(x), torch.Generator().manual_seed(0)))
    missed = _MODEL_ERROR * change.square().mean(0).sqrt() * system.dt
    indices = (missed / deviations).nan_to_num(math.inf, math.inf).clamp(min=0.01).tolist()
    return [2 / (2 + index + math.sqrt(index * (index + 4))) for index in indices]


def _rows(what: str, values: Tensor | ArrayLike, names: Sequence[str]) -> Tensor:
    rows = checks.as_tensor(what, values).detach().to("cpu", torch.float64, copy=True)
    if rows.shape[-1:] != (len(names),):
        raise InputError(f"{what} must have shape (..., {len(names)}) for {', '.join(names)}, not {tuple(rows.shape)}")
    if not rows.isfinite().all():
        raise InputError(f"{what} must be finite, or no action can be given")
    return rows
