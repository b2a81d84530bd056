"""How well a model and the estimator predict a log's readings, from its past alone."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.control.controller import Controller
from lmgtorch.control.estimator import Estimator
from lmgtorch.dynamics.frozen import Model
from lmgtorch.errors import InputError
from lmgtorch.logs.log import Log

HORIZON = 20
# A long stretch is cut into pieces that run side by side. The estimator starts afresh in each.
_PIECE = 2000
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


def predict(controller: Controller, log: Log, horizon: int = HORIZON) -> Prediction:
    """Run the controller's model and estimator along a log, best one that the model was not fitted to."""
    if controller.system != log.system:
        raise InputError(f"the controller was solved for {controller.system}, not for the log's {log.system}")
    return predict_with(controller.model, controller.estimator, log, horizon)


@torch.no_grad()
def predict_with(model: Model, estimator: Estimator, log: Log, horizon: int) -> Prediction:
    system = log.system
    rows, x = _estimates(estimator, log)
    if not len(rows):
        raise InputError("too little data: no stretch of the held-out log is long enough to predict")
    ahead = rows[:, None] + torch.arange(horizon + 1)
    exists = (ahead < len(log)) & (log.stretch[ahead.clamp(max=len(log) - 1)] == log.stretch[rows, None])
    ahead = ahead.clamp(max=len(log) - 1)[:, exists.any(0)]
    exists, present, measured = exists[:, exists.any(0)], log.readings[rows], system.sensing.measured

    reading, predicted = present + system.measured.wrap(x[:, measured] - present), []
    for actions in log.actions[ahead[:, :-1]].unbind(1):
        inside = system.state.confine(x)  # so that a wild model gives a large error, and not an overflow
        change = system.state.wrap(model(inside, actions) - inside)
        x, reading = x + change, reading + change[:, measured]
        predicted.append(reading)
    absent = ~exists[:, 1:, None]
    return Prediction(
        rows,
        torch.stack(predicted, dim=1).masked_fill(absent, torch.nan),
        log.readings[ahead[:, 1:]].masked_fill(absent, torch.nan),
        present,
    )


def _estimates(estimator: Estimator, log: Log) -> tuple[Tensor, Tensor]:
    """The rows that have both a settled estimate and a next row, and those estimates."""
    lengths = log.stretch.unique_consecutive(return_counts=True)[1]
    within = torch.arange(len(log)) - (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
    firsts = (within % _PIECE == 0).nonzero()[:, 0]
    sizes = firsts.diff(append=torch.tensor([len(log)]))
    thinned = slice(None, None, len(log) // _MOST_ROWS + 1)
    firsts, sizes = firsts[thinned], sizes[thinned]

    running = estimator.start()
    rows, states = [firsts[:0]], [running.state]
    for step in range(int(sizes.max()) - 1 if len(sizes) else 0):
        at = firsts + (sizes - 1).clamp(max=step)
        state = running.update(log.readings[at], log.actions[at - 1])
        if step or not log.system.sensing.rates:
            rows.append(at[step < sizes - 1])
            states.append(state[step < sizes - 1])
    in_order = torch.cat(rows).sort()
    return in_order.values, torch.cat(states)[in_order.indices]
