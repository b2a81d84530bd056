"""What the data show of each action's effect: a step response with an interval.

The change of the readings is regressed on a long past of the readings and of the inputs, and on curved functions of
the present state. What is left of an action is then only the part that nothing earlier explains. So the estimate
holds under feedback, with dead time, and with a slow disturbance that the feedback cancels. If the action was a
function of the readings, nothing is left of it, and the interval is as wide as it should be.

A smooth action, such as a sum of sines, is also explained by its own past. If the readings add nothing to that, there
was no feedback to remove, and a shorter past will do.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from lmgtorch.data.transitions import Transitions
from lmgtorch.errors import InputError
from lmgtorch.logs.series import FEW_STEPS, MOST_LAGS, ROWS_PER_LAG, Series
from lmgtorch.logs.table import Array
from lmgtorch.task import System

_STANDARD_ERRORS = 5  # many horizons and readings are tried, so the usual two would accept chance
_AGREEMENT, _COMPARED_STEPS = 1.5, 8
_SHORTEST_STRETCH, _FEWEST_ROWS, _MOST_ROWS = 6, 40, 40_000
_MOST_READING_LAGS, _MOST_COLUMNS, _ROWS_PER_CURVED_TERM = 20, 240, 20
_FINEST = 1e-6  # of a reading's usual change. A smaller error is rounding
_EXPLAINED_BY_NEXT_ROW, _EXPLAINED_BY_READINGS = 0.36, 0.3
_SHORTER_PASTS, _OWN_PAST = (16, 6, 2), 16
_NEIGHBOURS, _MOST_NEIGHBOURHOODS, _FREE_SHARE, _LONG_HOLD = 40, 2000, 0.05, 30
DITHER = (
    "Record it again with dither, or with more of it: add random steps of up to a fifth of the action's range either "
    "way, each held for a few periods, and log the sum that reaches the actuator"
)


class Effect(NamedTuple):
    """The response of the reading that shows it best, to a unit step of one action."""

    action: int
    reading: int
    steps: list[int]
    """The first few periods after the step at which the response is certain. Empty if its sign depends on the state."""
    response: list[float]
    error: list[float]
    """The standard error of each."""
    significance: float
    is_rough: bool = False
    """Whether it comes from a short past, which shows that there is an effect but may misjudge its size."""

    @property
    def relative_error(self) -> float:
        """The half-width of the 95% interval, as a share of the effect."""
        return 2 / self.significance

    def ratio_of(self, response: list[float]) -> float:
        """A model's response at `steps`, over the nearest value within the interval."""
        ours, margin = np.array(self.response), 2 * np.array(self.error)
        return float(np.median(response / np.clip(response, ours - margin, ours + margin))) if self.steps else 1.0

    def described(self, system: System) -> dict[str, Any]:
        names = {"action": system.action.names[self.action], "reading": system.measured.names[self.reading]}
        if self.is_rough or not self.steps:
            return names
        response, margin = self.response[-1], 2 * self.error[-1]
        ends = {"low": response - margin, "high": response + margin}
        return {**names, "seconds": self.steps[-1] * system.dt, "response": response, **ends}

    def allows(self, response: list[float]) -> bool:
        return self.is_rough or 1 / _AGREEMENT <= self.ratio_of(response) <= _AGREEMENT


def effects(series: Series, actions: int, *, open_loop: bool) -> list[Effect]:
    """Of the first `actions` inputs. Raises `InputError` if the data do not show one of them."""
    system = series.system
    if len(usable := series.rows(-_SHORTEST_STRETCH + 2, 1)) < _FEWEST_ROWS:
        raise InputError(
            f"too little data: the log has {len(usable)} rows in unbroken stretches of {_SHORTEST_STRETCH} or more, "
            "and telling the action's "
            f"effect takes at least {_FEWEST_ROWS}, and ten times the dead time; record a longer one"
        )
    for name, column in zip(system.action.names, series.actions.T, strict=True):
        if column.min() == column.max():
            raise InputError(f"{name!r} never varies in the log, so its effect cannot be learned; vary it")
    regression = _Regression(series := series.from_rest().at_most(_MOST_ROWS), MOST_LAGS)
    found = [regression.effect(action) for action in range(actions)]
    for lags in _SHORTER_PASTS:
        weak = [each.action for each in found if not each.significance >= _STANDARD_ERRORS]
        for action in (each for each in weak if open_loop or not _follows_readings(series, each)):
            found[action] = _Regression(series, lags).effect(action)._replace(is_rough=True)
    for effect, name in zip(found, system.action.names, strict=False):
        if not effect.significance >= _STANDARD_ERRORS:
            raise InputError(
                f"the log does not show the effect of {name!r}: the response of "
                f"{system.measured.names[effect.reading]} to it is only {effect.significance:.1f} standard errors "
                f"from zero, and {_STANDARD_ERRORS} are needed. A log taken under feedback does that. {DITHER}. "
                f"{_dead_time_advice(series, regression.lags)}"
            )
        if not (open_loop or effect.is_rough) and regression.follows_next_row(effect.action):
            raise InputError(
                f"the log does not show the effect of {name!r}: the response seems to come before the action. If a row "
                f"holds the action that led to it, add {-system.dt:g} to task.log.delay. Feedback that is faster than "
                f"dt does this too. {DITHER}"
            )
    return found


def require_one_step_fit(series: Series, data: Transitions, effect: Effect) -> None:
    """Raises `InputError` if a plain regression on these transitions contradicts the effect."""
    system, centre = series.system, data.state.new_zeros(len(series.system.state))
    centre[system.sensing.measured] = series.middle
    columns = np.hstack([(error := system.state.wrap(data.state - centre)).numpy(), data.action.numpy()])
    columns = np.hstack([columns, _apart_from(system.state.embed(error).numpy(), error.numpy())])
    change, columns = system.state.wrap(data.next_state - data.state).numpy(), columns - columns.mean(0)
    sizes = np.linalg.norm(columns, axis=0).clip(min=1e-150)
    weights = np.linalg.lstsq(columns / sizes, change, rcond=1e-10)[0] / sizes[:, None]
    path = [np.zeros(len(centre))]
    for _ in range(max(effect.steps, default=0)):
        path.append(path[-1] + path[-1] @ weights[: len(centre)] + weights[len(centre) + effect.action])
    if not effect.allows(own := [path[step][system.sensing.measured[effect.reading]] for step in effect.steps]):
        raise InputError(
            f"the log does not show the effect of {system.action.names[effect.action]!r} in single "
            f"transitions: a fit to them gives {effect.ratio_of(own):.2g} times the response that the whole log shows. "
            "Dead time, a hidden state or feedback does that, and lmg.identify(task, log) allows for all three. "
            f"If it is feedback: {DITHER}"
        )


def require_free_action(series: Series, data: Transitions, action: int) -> None:
    """A relay is no smooth function of the state, yet a flexible model can take its effect for the state's."""
    rows = np.random.default_rng(0).permutation(len(data))[:_MOST_NEIGHBOURHOODS]
    state, values = (
        _standardised(series.system.state.embed(data.state[rows]).numpy()),
        data.action.numpy()[rows, action],
    )
    nearest = np.asarray(KDTree(state).query(state, min(_NEIGHBOURS + 1, len(rows)))[1])[:, 1:]
    is_step_test = len(series.stretch) > _LONG_HOLD * len(series.moves)  # in which the state follows the action
    if not is_step_test and (values - values[nearest].mean(1)).var() < _FREE_SHARE * values.var():
        raise InputError(
            f"the log does not show the effect of {series.system.action.names[action]!r} in single transitions: it is "
            f"nearly a function of the state, as under a relay. lmg.identify(task, log) may still find a model. "
            f"{DITHER}"
        )


def _follows_readings(series: Series, action: int) -> bool:
    """Granger's test."""
    lags, y, u = min(_OWN_PAST, series.visible_lags), series.readings.numpy(), series.actions.numpy()
    rows = series.rows(-lags, 0).numpy()
    own = [np.ones((len(rows), 1)), *(u[rows - age] for age in range(1, lags + 1))]
    seen = [
        series.system.measured.embed(series.readings[rows]).numpy(),
        *(y[rows] - y[rows - age] for age in range(1, lags // 3 + 2)),
    ]

    def variance_left(columns: Array) -> float:
        left = u[rows, action] - columns @ np.linalg.lstsq(columns, u[rows, action], rcond=None)[0]
        return float(left @ left / max(len(rows) - columns.shape[1], 1) + (_FINEST * u[rows, action].std()) ** 2)

    return variance_left(np.hstack(own + seen)) < (1 - _EXPLAINED_BY_READINGS) * variance_left(np.hstack(own))


def _apart_from(terms: Array, linear: Array) -> Array:
    """What is curved in these terms, so that the linear weights beside them are those of the best linear fit."""
    plain = _standardised(linear)
    terms = _standardised(terms)
    terms = terms - plain @ np.linalg.lstsq(plain, terms, rcond=None)[0]
    return np.asarray(terms[:, terms.std(0) > 1e-7])


def _dead_time_advice(series: Series, lags: int) -> str:
    dt, seen = series.system.dt, f"This log can show a dead time of at most {(lags - 2) * series.system.dt:g} s"
    if lags == MOST_LAGS:
        return f"{seen}; for a longer one, lengthen dt"
    return f"{seen}; for a longer one, record ten times as long as it, or {2 * ROWS_PER_LAG * MOST_LAGS * dt:,g} s"


class _Regression:
    """Its columns are y, Δy by age, each input by lag, each input times each feature, and the curved terms."""

    def __init__(self, series: Series, most_lags: int) -> None:
        y, u, system = series.readings.numpy(), series.actions.numpy(), series.system
        self._readings, self._inputs = y.shape[1], u.shape[1]
        self.lags = min(most_lags, series.visible_lags, max(_MOST_COLUMNS // self._inputs, 3))
        affordable = min(len(y) // 15, _MOST_COLUMNS) // self._readings
        self._ages = max(min(_MOST_READING_LAGS, affordable, self.lags, most_lags // 2) - 1, 1)
        rows, change = series.rows(-self.lags, 1).numpy(), np.diff(y, axis=0, prepend=0)
        level = system.measured.wrap(series.readings[rows] - series.middle)
        motion = [level.numpy(), *(change[rows - age] for age in range(self._ages))]
        lagged = u[rows[:, None] - np.arange(self.lags)].transpose(0, 2, 1).reshape(len(rows), -1)
        state = np.hstack([system.measured.embed(level).numpy(), change[rows][:, _positions(series)]])
        features = _standardised(state)
        # A gain may depend on the state, as a wheel's does on the heading.
        products = (_standardised(u[rows])[:, :, None] * features[:, None]).reshape(len(rows), -1)
        first, second = np.triu_indices(features.shape[1])
        curved = np.hstack(
            [features[:, system.measured.angles], features[:, y.shape[1] :], features[:, first] * features[:, second]]
        )
        curved = np.hstack([curved, np.sign(change[rows][:, _positions(series)])])  # dry friction
        curved = _apart_from(curved, np.hstack(motion[:2]))
        if len(series.moves) < FEW_STEPS or len(rows) < _ROWS_PER_CURVED_TERM * (products.shape[1] + curved.shape[1]):
            products, curved = products[:, :0], curved[:, :0]
        self._features, self._linear = (
            products.shape[1] // self._inputs,
            sum(each.shape[1] for each in (*motion, lagged)),
        )
        columns = np.hstack([*motion, lagged, products, curved])
        columns, target = columns - columns.mean(0), change[rows + 1] - change[rows + 1].mean(0)
        sizes = np.linalg.norm(columns, axis=0).clip(min=1e-150)
        self._basis, singular, directions = np.linalg.svd(columns / sizes, full_matrices=False)
        self._root = directions.T / singular.clip(min=1e-9) / sizes[:, None]
        """Times its own transpose, it is the covariance of the weights for errors of unit variance."""
        self._basis *= singular > 1e-9
        self._weights, self._errors = self._root @ (self._basis.T @ target), self._unexplained(target)
        self._covariance = self._errors.T @ self._errors / max(len(rows) - columns.shape[1] - 1, 1)
        self._covariance += np.diag((_FINEST * target.std(0)) ** 2 + 1e-300)
        self._next_inputs = self._unexplained(u[rows + 1] - u[rows + 1].mean(0))

    def effect(self, action: int) -> Effect:
        response, error = self._step_response(action)
        with np.errstate(invalid="ignore"):
            significance = np.nan_to_num(np.abs(response) / error)
        reading = int(significance.max(0).argmax())
        best = float(significance[:, reading].max())
        columns = self._linear + action * self._features + np.arange(self._features)
        errors = np.linalg.norm(self._root[columns], axis=1)[:, None] * np.sqrt(self._covariance.diagonal())
        if (by_state := np.abs(self._weights[columns]) / errors).max(initial=0) > max(best, _STANDARD_ERRORS):
            return Effect(action, int(by_state.max(0).argmax()), [], [], [], float(by_state.max()))
        # The very first part of a response is small, and says more about the timing than about the gain.
        is_certain = significance[:, reading] >= max(_STANDARD_ERRORS, min(best / 2, 4 * _STANDARD_ERRORS))
        rows = np.flatnonzero(is_certain)[:_COMPARED_STEPS]
        return Effect(
            action, reading, (rows + 1).tolist(), response[rows, reading].tolist(), error[rows, reading].tolist(), best
        )

    def follows_next_row(self, action: int) -> bool:
        """Whether each reading moves with the next row's action as with its own. Feedback moves it the other way."""
        ahead, errors = self._next_inputs[:, action], self._errors
        correlation = ahead @ errors / (np.linalg.norm(ahead) * np.linalg.norm(errors, axis=0)).clip(min=1e-300)
        response, error = self._step_response(action)
        first = response[(np.abs(response) >= _STANDARD_ERRORS * error).argmax(0), np.arange(self._readings)]
        is_linked = correlation**2 > _STANDARD_ERRORS**2 / len(ahead)
        return bool((correlation**2 > _EXPLAINED_BY_NEXT_ROW).any() and (correlation * first > 0)[is_linked].all())

    def _unexplained(self, values: Array) -> Array:
        return np.asarray(values - self._basis @ (self._basis.T @ values))

    def _step_response(self, action: int) -> tuple[Array, Array]:
        """With its standard error by the delta method, of shape (steps, reading)."""
        count, steps = self._readings, self.lags + 10
        motion, weights = count * (self._ages + 1), self._weights[: self._linear]
        # The first run has the step. Each other has a unit error in one reading's equation.
        columns, path = np.zeros((1 + count, self._linear)), []
        pushes, regressors = np.eye(1 + count, count, -1), []
        with np.errstate(over="ignore", invalid="ignore"):
            for step in range(steps):
                columns[0, motion + action * self.lags + min(step, self.lags - 1)] = 1
                regressors.append(columns[0].copy())
                change = columns @ weights + pushes * (step == 0)
                columns[:, count:motion] = np.hstack([change, columns[:, count : motion - count]])
                columns[:, :count] += change
                path.append(columns[:, :count].copy())
            responses, spread = np.array(path), np.array(regressors) @ self._root[: self._linear]
            slopes = [np.einsum("ker,kw->rew", responses[step::-1, 1:], spread[: step + 1]) for step in range(steps)]
            variances = np.einsum("srew,ef,srfw->sr", slopes, self._covariance, slopes, optimize=True)
        return responses[:, 0], np.sqrt(variances.clip(min=1e-300))


def _positions(series: Series) -> list[int]:
    measured, _, positions = series.system.sensing
    return [measured.index(position) for position in positions]


def _standardised(table: Array) -> Array:
    deviation = table.std(0)
    return np.asarray((table - table.mean(0)) / np.where(deviation > 1e-12 * np.abs(table).max(0), deviation, np.inf))
