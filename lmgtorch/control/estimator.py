"""From sensor readings to the whole state, causally. For each position p with a rate w, and its reading y:

    Δw = what the model adds to w, at the last estimate and action
    e  = y − (p + dt·(w + Δw/2))
    p ← y − s²·e,        w ← w + Δw + (1 − s)²·e/dt

This is a critically damped alpha-beta filter with both poles at the smoothing s. At s = 0 the rate is the last
difference, advanced half a step by the model, so a wrong model cannot build up an error.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.dynamics.learned import LearnedModel
from lmgtorch.errors import InputError
from lmgtorch.parts import Part
from lmgtorch.task import System

RateChange = Callable[[Tensor, Tensor], Tensor]

# The share of a typical acceleration that the model is assumed to miss. Fitting the smoothing to a log would trust
# the model as much as it deserves there, which is too much for other states and for a plant that has changed.
_MODEL_ERROR = 0.2


class Filter(Protocol):
    """An estimator's memory during one run of a batch of rigs."""

    state: Tensor

    def update(self, readings: Tensor, action: Tensor) -> Float[Tensor, "n state"]:
        """The state now. `action` is what was applied since the last readings."""


class Estimator(nn.Module, Part):
    """Turns past readings and actions into the state that a policy takes."""

    lags = False
    """Whether its model takes each action one period late."""

    @abstractmethod
    def start(self) -> Filter: ...

    def whole_state(self, x: Float[Tensor, "n declared"]) -> Float[Tensor, "n state"]:
        """The policy's state when nothing is known of the past."""
        return x

    @abstractmethod
    def expect_noise(self, noise: Mapping[str, float]) -> None:
        """Tune the estimator for the given standard deviation of each reading."""


class RateFilter:
    """Follows a batch of rigs. Rates start at 0, and are exact again after the second reading."""

    def __init__(self, system: System, rate_change: RateChange, smoothing: Sequence[float], lags: bool = False) -> None:
        self.system, self._rate_change, self._lags, self._earlier = system, rate_change, lags, torch.empty(0)
        self._smoothing, self._readings = torch.tensor(smoothing, dtype=torch.float64), 0
        self.state = torch.empty(0, len(system.state), dtype=torch.float64)

    @torch.no_grad()
    def update(
        self, readings: Float[Tensor, "n measured"], action: Float[Tensor, "n action"]
    ) -> Float[Tensor, "n state"]:
        space, dt, (measured, rates, positions) = self.system.state, self.system.dt, self.system.sensing
        state = readings.clone()
        if self._lags:
            action, self._earlier = self._earlier if self._readings > 1 else action, action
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


class RateEstimator(Estimator):
    """Estimates the rates that no sensor reads. With none of those, the state is the readings.

    Args:
        smoothing: For each rate, the share of an error that the filter keeps from one step to the next.
        lags: Whether an action takes effect one period late. The default is what the model was fitted for.
    """

    name = "rates"

    def __init__(
        self, system: System, model: FrozenModel, smoothing: Sequence[float] | None = None, lags: bool | None = None
    ) -> None:
        super().__init__()
        self.lags = isinstance(model.inner, LearnedModel) and model.inner.lags if lags is None else lags
        self.system, self.model, rates = system, model, system.sensing.rates
        self.smoothing = [float(share) for share, _ in zip(smoothing or [0] * len(rates), rates, strict=True)]

    def start(self) -> RateFilter:
        return RateFilter(self.system, self.rate_change, self.smoothing, self.lags)

    def rate_change(self, x: Float[Tensor, "n state"], u: Float[Tensor, "n action"]) -> Float[Tensor, "n rate"]:
        """What the model adds to each rate in one step. Past the ranges, it is what it is at their edge."""
        inside = self.system.state.confine(x).to(self.model.precision.device)
        return (self.model.forward(inside, u.to(inside)) - inside)[:, self.system.sensing.rates].to(x)

    def expect_noise(self, noise: Mapping[str, float]) -> None:
        """Kalata's tracking index, (1 − s)²/s, is the step's unmodelled motion over the sensor's noise."""
        system = self.system
        system.measured.indices("the noise", noise)
        deviations = system.state.vector("the noise", noise, others=0)[system.sensing.positions]
        if (deviations < 0).any():
            raise InputError(f"the noise is a standard deviation, and cannot be negative: {dict(noise)}")
        x = system.state.scatter(1024)
        change = self.rate_change(x, system.random_actions(len(x), torch.Generator().manual_seed(0)))
        missed = _MODEL_ERROR * change.square().mean(0).sqrt() * system.dt
        indices = (missed / deviations).nan_to_num(math.inf, math.inf).clamp(min=0.01).tolist()
        self.smoothing = [2 / (2 + index + math.sqrt(index * (index + 4))) for index in indices]

    def arguments(self) -> dict[str, Any]:
        return {"system": self.system, "model": self.model, "smoothing": self.smoothing, "lags": self.lags}
