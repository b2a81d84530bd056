"""Whether a log shows what the actions do.

Under feedback the action follows the state and its noise, and a fit can then give its effect any size or sign.
So each reading's difference (the second, for a position with a rate) is regressed on the state and the actions,
over one period and over two. An action's effect counts as shown if

  independence: the state and the other actions leave 5% of its variance unexplained,
  significance: its gain is 4 block-jackknife standard errors from zero,
  consistency:  the gains over one period and over two agree within a factor of 1.5,
  order:        the change does not fit the next row's action better than its own, and
  history:      if the action follows the readings, the gain stands when their past is regressed on too. A slow
                disturbance that the feedback cancels passes the other tests, and can reverse the gain.

A gain may depend on the state, as a wheel's does on the heading, so the action is also tried times each state
feature. The reading and the feature that it moves most are judged.
"""

import math

import torch

from lmgtorch.errors import InputError
from lmgtorch.logs.effects import (
    BLOCKS,
    LAGS,
    Design,
    design_over,
    gain_of,
    past_of,
    regressors_for,
    thinned,
    unexplained_by_neighbours,
    unexplained_share,
    usual_size,
    with_products,
)
from lmgtorch.logs.series import Series

_UNEXPLAINED = 0.05
_STANDARD_ERRORS = 4
_AGREEMENT = 1.5
_HISTORY = 5
_OWN_HISTORY = 16  # enough to predict a sum of several sines
_HISTORY_AGREEMENT = 3
# The action follows the readings if they take this share off what its own past leaves of its variance.
_FEEDBACK = 0.3
# A lag is reported if it takes this share off the error.
_CLEAR_IMPROVEMENT = 0.2
_DITHER = (
    "Record it again with dither, or with more of it: add random steps of up to a fifth of the action's range either "
    "way, each held for a few periods, and log the sum that reaches the actuator"
)
_IF_OPEN_LOOP = "if the actions did not depend on the readings, set task.log.open_loop=true"


def require_excitation(series: Series, *, open_loop: bool) -> None:
    system = series.system
    near, far = (design_over(series, periods) for periods in (1, 2))
    fewest = max(3 * BLOCKS, 3 * regressors_for(far, 0, 0).shape[1])
    if len(far.change) < fewest:
        raise InputError(
            f"too little data: the log has {len(far.change)} rows in unbroken stretches, and telling the action's "
            f"effect takes at least {fewest}; record a longer one"
        )
    lag = action_lag(series)
    for index, name in enumerate(system.action.names):
        if near.action[:, index].min() == near.action[:, index].max():
            raise InputError(f"the action {name!r} never varies in the log, so its effect cannot be learned; vary it")
        failure = _failed_test(series, near, far, index, open_loop)
        if failure is None and lag < 0 and not open_loop:
            failure = "the order test, since the response seems to come before the action"
        if failure is not None:
            late = f". {lag_advice(lag, system.dt)}" if lag else ""
            raise InputError(f"the log does not show the effect of {name!r}: it fails {failure}. {_DITHER}{late}")


def action_lag(series: Series) -> int:
    """By how many periods the response clearly trails the logged action; 0 if it does not."""
    errors = []
    for lag in LAGS:
        change, state, action, _ = design_over(series, 1, lag)
        left = unexplained_share(change, torch.cat([with_products(state), action], dim=1))
        errors.append(float(left.nan_to_num(1).clamp(min=1e-6).log().mean()) / 2)
    best = min(range(len(errors)), key=errors.__getitem__)
    return LAGS[best] if errors[best] < errors[0] + math.log(1 - _CLEAR_IMPROVEMENT) else 0


def lag_advice(lag: int, dt: float) -> str:
    return (
        f"The response fits best with the actions {abs(lag) * dt:g} s {'later' if lag > 0 else 'earlier'}. If that "
        f"is the logger's doing, add {lag * dt:g} to task.log.delay"
        + ". If it is the rig's, a state may be missing, such as a rate; the controller plans for no delay"
        * (lag > 0)
    )


def _failed_test(series: Series, near: Design, far: Design, action: int, open_loop: bool) -> str | None:
    gains = [gain_of(near, action, feature) for feature in range(near.state.shape[1])]
    if gains[0].unexplained < _UNEXPLAINED:
        return (
            f"the independence test, as a log taken under feedback does. The state and any other actions leave "
            f"{gains[0].unexplained:.1%} of its variance unexplained, and {_UNEXPLAINED:.0%} is needed"
        )
    # A relay is far from any polynomial of the state, and yet a function of it.
    if not open_loop and (left := unexplained_by_neighbours(near, action)) < _UNEXPLAINED:
        return (
            f"the independence test, as a log taken under a relay does. Its values at nearby states leave {left:.1%} "
            f"of its variance unexplained, and {_UNEXPLAINED:.0%} is needed; {_IF_OPEN_LOOP}"
        )
    significance = torch.stack([gain.value.abs() / gain.error for gain in gains]).nan_to_num(0, math.inf)
    # A constant gain is the simpler account, so a feature has to do clearly better.
    effect = torch.stack([gain.value.abs() * gain.leverage * (1 if index else 1.5) for index, gain in enumerate(gains)])
    feature, reading = divmod(int((effect / usual_size(series)).argmax()), near.change.shape[1])
    moved = series.system.measured.names[reading]
    if not significance[feature, reading] >= _STANDARD_ERRORS:
        return (
            f"the significance test. Its gain on {moved} is {significance[feature, reading]:.1f} standard errors from "
            f"zero, and {_STANDARD_ERRORS} are needed"
        )
    one, two = float(gains[feature].value[reading]), float(gain_of(far, action, feature).value[reading])
    if open_loop:
        return None
    if not 1 / _AGREEMENT <= two / one <= _AGREEMENT:
        return (
            f"the consistency test. Its gain on {moved} is {one:.3g} over one period and {two:.3g} over two, and they "
            f"must agree within a factor of {_AGREEMENT}. Feedback does that, and so does a system that settles "
            f"within a period; {_IF_OPEN_LOOP}"
        )
    # Short stretches show less of the past.
    memory = next(
        (lags for lags in range(_OWN_HISTORY, 2, -1) if 4 * len(series.rows(-lags, 2)) > len(series.stretch)), 2
    )
    if _follows_readings(series, action, memory):
        value, error, *_ = gain_of(design_over(series, 1, history=min(_HISTORY, memory)), action, feature)
        fresh, margin = float(value[reading]), _STANDARD_ERRORS * float(error[reading])
        if not (abs(fresh) >= margin and 1 / _HISTORY_AGREEMENT <= fresh / one <= _HISTORY_AGREEMENT):
            return (
                f"the history test. The action follows the readings, and its gain on {moved} is {one:.3g}, but "
                f"{fresh:.3g} ± {margin:.2g} for the part of it that the past does not explain; {_IF_OPEN_LOOP}"
            )
    return None


def _follows_readings(series: Series, action: int, memory: int) -> bool:
    """Granger's test."""
    rows = thinned(series.rows(-memory, 0))
    own, seen = past_of(series.actions, rows, 1, memory), past_of(series.readings, rows, 0, min(_HISTORY, memory))
    known, target = torch.cat([own.new_ones(len(rows), 1), own], dim=1), series.actions[rows, action, None]
    return bool(
        unexplained_share(target, torch.cat([known, seen], dim=1))
        < (1 - _FEEDBACK) * unexplained_share(target, known) - 1e-6
    )
