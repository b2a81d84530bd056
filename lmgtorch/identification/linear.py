"""Linear models with memory: one for each order, with a valve curve if the data show one."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from lmgtorch.dynamics.processes import LinearProcess
from lmgtorch.dynamics.valve import Valve
from lmgtorch.identification.equations import Equations, least_squares
from lmgtorch.identification.structure import Structure, best_structure, fitted, used_weights
from lmgtorch.logs.series import Series
from lmgtorch.logs.table import Array
from lmgtorch.space import Range
from lmgtorch.task import System

_HIGHEST_ORDER, _MOST_STATES = 4, 12
_MOST_VALUES = 12_000  # rows times readings
_MOST_LAGS_IN_ALL = 220  # over every pair of a reading and an input
_SEGMENTS, _VALVE_ROUNDS = 8, 3
_FLATTEST = 0.05  # of a curve's mean slope. The controller divides by the slope
# A curve must take this share off the variance of the one-step error, or it only follows the noise.
_WORTHWHILE_CURVE = 0.03
_FURTHER_LAGS = 2


class Candidate(NamedTuple):
    model: LinearProcess
    criterion: float
    """The information criterion for one value, which is about the log of the one-step error's variance."""
    structure: Structure


class LinearSearch:
    def __init__(self, task: System, series: Series, *, valves: bool) -> None:
        self._system, readings = task.system, len(task.measured)
        self._series = series = series.from_rest().at_most(_MOST_VALUES // readings)
        self._lags = min(series.visible_lags, max(_MOST_LAGS_IN_ALL // (readings * len(task.inputs)), 3))
        lowest = 2 if task.sensing.rates else 1
        highest = min(_HIGHEST_ORDER, _MOST_STATES // readings, self._lags)
        self._orders = range(lowest, max(highest, lowest) + 1)
        self._rows = series.rows(-max(self._lags, self._orders.stop), 1).numpy()
        self._reading_units, self._input_units = (
            _spread(each.numpy()[self._rows + 1] - each.numpy()[self._rows])
            for each in (series.readings, series.actions)
        )
        self._curved = [number for number, axis in enumerate(task.action.axes) if valves and isinstance(axis, Range)]

    def candidates(self) -> list[Candidate]:
        straight = list(self._by_order(None))
        best = min(straight, key=lambda each: each.criterion)
        if not self._curved or (curved := self._with_valve(best)) is best:
            return straight
        # A bend hides the order and the dead time, so they are searched again.
        again = [self._with_valve(each) for each in self._by_order(curved.model.valve)]
        return [best, curved, *again]

    def longer_than(self, known: Candidate) -> Iterator[Candidate]:
        """Models that see more of the past than the known one: of the readings and the inputs, then of the inputs."""
        order, windows, fit, _ = known.structure
        wider = {
            pair: range(max(lags.start - _FURTHER_LAGS, 0), min(lags.stop + _FURTHER_LAGS, self._lags))
            for pair, lags in windows.items()
        }
        for each in (order + 1, order):
            structure = fitted(self._equations(each, known.model.valve), wider, fit.noise)
            longer = self._candidate(structure, known.model.valve)
            yield self._with_valve(longer) if self._curved else longer

    def _by_order(self, valve: Valve | None) -> Iterator[Candidate]:
        structure = None
        for order in self._orders:
            structure = best_structure(self._equations(order, valve), structure)
            yield self._candidate(structure, valve)

    def _openings(self, valve: Valve | None) -> Array:
        return (self._series.actions if valve is None else valve.opening(self._series.actions)).numpy()

    def _equations(self, order: int, valve: Valve | None) -> Equations:
        readings, inputs = self._series.readings.numpy() / self._reading_units, self._openings(valve)
        return Equations(readings, inputs / self._input_units, self._rows, order, self._lags)

    def _with_valve(self, known: Candidate) -> Candidate:
        """The curve and the equation are fitted in turn. It returns `known` itself if that gains nothing."""
        structure, valve = known.structure, known.model.valve
        for _ in range(_VALVE_ROUNDS):
            valve = self._valve_for(structure, valve)
            structure = fitted(self._equations(structure.order, valve), structure.windows, structure.fit.noise)
        curved = self._candidate(structure, valve)
        return curved if curved.criterion < known.criterion - _WORTHWHILE_CURVE * (known.model.valve is None) else known

    def _valve_for(self, structure: Structure, valve: Valve | None) -> Valve:
        """The bends at the knots are regressed together with all of the equation's weights."""
        equations, actions = self._equations(structure.order, valve), self._series.actions.numpy()
        used, commands = used_weights(equations, structure.windows), self._knots()
        taps = structure.fit.weights[:, equations.motion.shape[1] :].reshape(equations.readings, -1, self._lags)
        bends = []
        for number in self._curved:
            ramps = (actions[:, number, None] - commands[number, 2:-2]).clip(min=0) / self._input_units[number]
            lagged = equations.lagged(ramps).reshape(len(self._rows), -1, self._lags)
            bends.append(np.einsum("tkl,rl->trk", lagged, taps[:, number]).reshape(-1, ramps.shape[1]))
        table = equations.whitened(structure.fit.noise, np.hstack([*bends, equations.design(used)]))
        count = len(bends) * (_SEGMENTS - 1)
        # A step test visits few levels, and this keeps the curve straight between them.
        stiffness = 1e-3 * np.linalg.norm(table[:, :count], axis=0).max() * np.eye(count, table.shape[1])
        table = np.vstack([table, stiffness])
        found = least_squares(table[:, :-1], table[:, -1])[:count].reshape(len(bends), -1)
        slopes = np.ones_like(commands[:, 1:]) if valve is None else valve.slopes.numpy()
        slopes[self._curved] += np.pad(found, ((0, 0), (2, 1))).cumsum(1)
        slopes = slopes.clip(min=_FLATTEST * np.abs(slopes).mean(1, keepdims=True))
        rises = np.pad((slopes * np.diff(commands)).cumsum(1), ((0, 0), (1, 0)))
        openings = commands[:, :1] + rises / rises[:, -1:] * (commands[:, -1:] - commands[:, :1])
        return Valve(torch.from_numpy(commands), torch.from_numpy(openings))

    def _knots(self) -> Array:
        """The ends of each input's range, and even steps over what the data cover of it."""
        low, high, _ = (each.numpy() for each in self._system.inputs.bounds(self._series.actions))
        least, most = np.quantile(self._series.actions.numpy(), [0.01, 0.99], axis=0)
        step = 1e-3 * (high - low)
        least = least.clip(low + step, high - 2 * step)
        inner = np.linspace(least, most.clip(least + step, high - step), _SEGMENTS + 1)
        return np.vstack([low, inner, high]).T.copy()

    def _candidate(self, structure: Structure, valve: Valve | None) -> Candidate:
        bends = 0 if valve is None else len(self._curved) * (_SEGMENTS - 1) * math.log(len(self._rows))
        criterion = (structure.criterion + bends) / (len(self._rows) * len(self._reading_units))
        return Candidate(self._model(structure, valve), criterion, structure)

    def _model(self, structure: Structure, valve: Valve | None) -> LinearProcess:
        system, series, (order, windows, fit, _) = self._system, self._series, structure
        inputs, units = range(len(system.inputs)), torch.from_numpy(self._reading_units)
        lags = [max(window[-1] for pair, window in windows.items() if pair[1] == number) for number in inputs]
        model = LinearProcess(system, {"order": order, "lags": lags, "spans": series.spans})
        memory, size = model.memory, len(model.memory.state)
        of_motion, of_inputs = (torch.from_numpy(fit.weights) * units[:, None]).tensor_split([order * len(units)], 1)
        axes = [axis for row in (system.sensing.measured, *memory.changes) for axis in row]
        model.weights[:, axes] = of_motion / units.repeat(order) * memory.seconds[axes]
        for number, taps in enumerate(of_inputs.split(self._lags, dim=1)):
            axes = [size + number, *memory.earlier[number]]
            model.weights[:, axes] = taps[:, : len(axes)] / self._input_units[number]
        if valve is not None:
            model.knots = torch.stack([valve.commands, valve.openings])
        rows, openings = torch.from_numpy(self._rows), model.openings(series.actions)
        z = memory.along(series.readings, openings, rows)
        model.centre[system.sensing.measured] = series.middle
        model.bias = (series.readings[rows + 1] - series.readings[rows] - model.change(z, openings[rows])).mean(0)
        model.noise = units * torch.from_numpy(fit.noise.sensor)
        model.disturbances = model.noise * units.new_tensor([[fit.noise.white], [fit.noise.drift]]).sqrt()
        return model


def _spread(changes: Array) -> Array:
    sizes = np.sqrt(np.mean(changes**2, axis=0))
    return np.where(sizes > 0, sizes, 1)
