"""How well a model predicts a series' readings over the next steps, from their past and the inputs alone."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch.control.estimator import Estimator, Filter, RateEstimator
from lmgtorch.control.history import History
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.dynamics.processes import LinearProcess, Process, memory_of
from lmgtorch.errors import InputError
from lmgtorch.logs.series import Series

HORIZON = 20
# A long stretch is cut into pieces that run side by side. The estimator starts afresh in each.
_PIECE, _RUN_UP = 600, 150
_MOST_ROWS = 20_000


class Prediction(NamedTuple):
    """Entry [i, h] is for h + 1 steps after row `rows[i]`, and NaN where the stretch ends sooner."""

    rows: Tensor
    predicted: Float[Tensor, "n horizon measured"]
    """From the readings up to that row, and the actions since. Unwrapped, as the readings are."""
    measured: Float[Tensor, "n horizon measured"]
    present: Float[Tensor, "n measured"]

    @property
    def rmse(self) -> Float[Tensor, "horizon measured"]:
        return (self.predicted - self.measured).square().nanmean(0).sqrt()

    @property
    def rmse_of_no_change(self) -> Float[Tensor, "horizon measured"]:
        """What no model at all achieves."""
        return (self.present[:, None] - self.measured).square().nanmean(0).sqrt()

    @property
    def relative_error(self) -> float:
        """Over all steps and readings, against assuming no change."""
        ours, plain = (each.square().sum(0) for each in (self.rmse, self.rmse_of_no_change))
        return float((ours / plain)[plain > 0].mean().sqrt().nan_to_num(torch.inf).clamp(min=1e-6))


class Forecaster:
    """A model with the estimator of its state. A linear process has the Kalman filter of its own noise."""

    def __init__(self, model: FrozenModel, series: Series, estimator: Estimator | None = None) -> None:
        self._series, system = series, series.system
        self._model = model
        self._process = self._model.inner if isinstance(self._model.inner, Process) else None
        if estimator is None and self._process is not None:
            estimator = History(self._model, series.actions[0])
        self._estimator = estimator or RateEstimator(system, self._model)
        memory = memory_of(self._process)
        self.run_up = int(bool(system.sensing.rates) or self._estimator.lags) if memory is None else memory.run_up
        """The readings that it needs before its first estimate."""

    @torch.no_grad()
    def predict(self, horizon: int, scored: Bool[Tensor, " n"] | None = None, run_up: int = 0) -> Prediction:
        """From the `scored` rows, as far as their stretches have `run_up` rows before them."""
        series = self._series
        rows, x = self._estimates(torch.ones_like(series.stretch).bool() if scored is None else scored, run_up)
        if not len(rows):
            raise InputError("too little data: no stretch of the held-out log is long enough to predict")
        ahead, last = rows[:, None] + torch.arange(horizon + 1), len(series.stretch) - 1
        exists = (ahead <= last) & (series.stretch[ahead.clamp(max=last)] == series.stretch[rows, None])
        ahead, exists, present = (
            ahead.clamp(max=last)[:, exists.any(0)],
            exists[:, exists.any(0)],
            series.readings[rows],
        )
        first = present + series.system.measured.wrap(x[:, series.system.sensing.measured] - present)
        self._last = x, series.actions[ahead[:, :-1] - int(self._estimator.lags)]
        absent = ~exists[:, 1:, None]
        predicted = (first[:, None] + self._changes(*self._last)).masked_fill(absent, torch.nan)
        return Prediction(rows, predicted, series.readings[ahead[:, 1:]].masked_fill(absent, torch.nan), present)

    @torch.no_grad()
    def step_response(self, action: int, steps: int) -> Float[Tensor, "steps measured"]:
        """To a unit step of one action, as a mean over the states of the last prediction."""
        x, inputs = (each[:: len(each) // 500 + 1] for each in self._last)
        inputs, size = (
            inputs[:, torch.arange(steps).clamp(max=inputs.shape[1] - 1)],
            self._series.actions[:, action].std() / 4,
        )
        step = size * (torch.arange(inputs.shape[-1]) == action)
        if self._estimator.lags:
            step = step * (torch.arange(steps) > 0)[:, None]
        return (self._changes(x, inputs + step) - self._changes(x, inputs - step)).mean(0) / (2 * size)

    def _changes(self, x: Tensor, inputs: Float[Tensor, "n steps input"]) -> Float[Tensor, "n steps measured"]:
        """Of the readings, since the start."""
        system, process, changes = self._series.system, self._process, []
        if process is not None:
            x, load = x.tensor_split([len(process.memory.state)], dim=1)
        for now in inputs.unbind(1):
            if process is None:
                inside = system.state.confine(x)  # so that a wild model gives a large error, and not an overflow
                x = x + (change := system.state.wrap(self._model(inside, now) - inside))
                changes.append(change[:, system.sensing.measured])
            else:
                changes.append(process.change(x, now := process.openings(now)) + (load if load.numel() else 0))
                x = process.memory.advanced(x, changes[-1], now)
        return torch.stack(changes, dim=1).cumsum(1)

    def _estimates(self, scored: Tensor, run_up: int) -> tuple[Tensor, Tensor]:
        """The scored rows that have both a settled estimate and a next row, and those estimates."""
        series, run_up = self._series, max(run_up, self.run_up)
        rows = series.rows(-run_up, 1)
        rows = rows[scored[rows + 1]]
        is_first = rows.diff(prepend=rows[:1] - 2) > 1
        within = torch.arange(len(rows)) - is_first.nonzero()[:, 0][is_first.cumsum(0) - 1]
        places = (within % _PIECE == 0).nonzero()[:, 0]
        thinned = slice(None, None, len(rows) // _MOST_ROWS + 1)
        firsts, sizes = rows[places][thinned], places.diff(append=torch.tensor([len(rows)]))[thinned]
        starts = torch.searchsorted(series.stretch, series.stretch[firsts]).maximum(firsts - max(_RUN_UP, run_up))

        running: Filter = (
            _Kalman(self._process) if isinstance(self._process, LinearProcess) else self._estimator.start()
        )
        found, states = [], []
        for step in range(int((firsts + sizes - starts).max()) if len(rows) else 0):
            at = (starts + step).minimum(firsts + sizes)
            state = running.update(series.readings[at], series.actions[at - min(step, 1)])
            counts = (at >= firsts) & (at < firsts + sizes)
            found.append(at[counts])
            states.append(state[counts])
        if not found:
            return rows, rows
        in_order = torch.cat(found).sort()
        return in_order.values, torch.cat(states)[in_order.indices]


class _Kalman:
    """Its state is the model's, and then the load. All rigs start together, so they share one covariance."""

    def __init__(self, model: LinearProcess) -> None:
        self._model, memory = model, model.memory
        loads, count = memory.loads, memory.loads.shape[1]
        self._transition = torch.block_diag(model.matrices[0], torch.eye(count))
        self._transition[:-count, -count:] = loads
        white, drift = model.disturbances.square()
        self._disturbance = torch.block_diag(loads * white @ loads.T, drift.diag())
        unknown = torch.zeros(len(self._transition), dtype=torch.float64)
        for axes in (memory.system.sensing.measured, *memory.changes):
            unknown[axes] = unknown.new_tensor(memory.spans) / memory.seconds[axes]
        unknown[-count:] = (1000 * drift).sqrt()
        self._covariance = self._first_covariance = unknown.square().diag()
        self.state, self._steps = unknown.new_empty(0, len(unknown)), 0

    def update(self, readings: Tensor, inputs: Tensor) -> Tensor:
        model, system, count = self._model, self._model.memory.system, readings.shape[1]
        measured, openings = system.sensing.measured, model.openings(inputs)
        self._steps += 1
        if len(self.state):
            z, load = self.state[:, :-count], self.state[:, -count:]
            state = torch.cat([model.memory.advanced(z, model.change(z, openings) + load, openings), load], dim=1)
            covariance = self._transition @ self._covariance @ self._transition.T + self._disturbance
        else:
            z = model.memory.at_rest(readings.new_zeros(len(readings), len(system.state)), openings)
            state, covariance = torch.cat([z, 0 * readings], dim=1), self._covariance
        if self._steps <= max(model.memory.lags) + 1:  # until now, the inputs that act were not known
            state[:, measured], covariance = readings, self._first_covariance
        seen = covariance[measured]
        gain = torch.linalg.solve(seen[:, measured] + model.noise.square().diag(), seen)
        self.state, covariance = (
            state + system.measured.wrap(readings - state[:, measured]) @ gain,
            covariance - seen.T @ gain,
        )
        self._covariance = (covariance + covariance.T) / 2
        return self.state
