"""Pictures of a model's predictions against a held-out log."""

import numpy as np
import torch
from matplotlib.ticker import MaxNLocator

from lmgtorch.identification.forecast import Prediction
from lmgtorch.logs.log import Log
from lmgtorch.report.canvas import Picture, panels, picture, text

_FORECASTS_SHOWN = 8
_MOST_DOTS = 3000


def predicted_and_measured(log: Log, prediction: Prediction) -> list[Picture]:
    """One picture for each reading."""
    return [_of_reading(log, prediction, index) for index in range(len(log.system.measured))]


def _of_reading(log: Log, prediction: Prediction, index: int) -> Picture:
    name, dt, horizon = log.system.measured.names[index], log.system.dt, prediction.predicted.shape[1]
    predicted, measured = prediction.predicted[..., index], prediction.measured[..., index]
    present = prediction.present[:, index, None]
    figure, (trace, scatter, growth) = panels(3, width=3.9, height=3.3)

    shown = _liveliest(prediction, index)
    first = int(prediction.rows[shown[0]])
    rows = (log.stretch == log.stretch[first]).nonzero()[:, 0]
    rows = rows[(rows >= first) & (rows <= prediction.rows[shown[-1]] + horizon)]
    trace.plot((rows - first) * dt, log.readings[rows, index], color="0.55", linewidth=2.5, label="measured")
    for row in shown:
        times = (int(prediction.rows[row]) - first + np.arange(horizon + 1)) * dt
        label = "predicted" if row == shown[0] else None
        path = torch.cat([present[row], predicted[row]])
        trace.plot(times, path, "o-", markevery=[0], markersize=3, color="tab:blue", linewidth=1, label=label)
    trace.set(xlabel="time (s)", ylabel=text(name))
    trace.legend(fontsize="small", ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)

    dots = slice(None, None, len(present) // _MOST_DOTS + 1)
    scatter.scatter((measured - present)[dots, 0], (predicted - present)[dots, 0], s=4, linewidths=0)
    scatter.axline((0, 0), slope=1, color="0.3", linewidth=0.6)
    scatter.set(xlabel="measured change in one step", ylabel="predicted change")

    steps = np.arange(1, horizon + 1)
    growth.plot(steps, prediction.rmse[:, index], ".-", label="the model")
    growth.plot(steps, prediction.rmse_of_no_change[:, index], ".-", color="0.55", label="assuming no change")
    growth.set(xlabel="steps ahead", ylabel="RMSE", yscale="log" if prediction.rmse[:, index].min() > 0 else "linear")
    growth.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    growth.legend(fontsize="small")
    caption = f"{name} in the held-out end of the log. Each forecast starts at a dot, and sees no later reading."
    return picture(f"validation/{name}", caption, figure)


def _liveliest(prediction: Prediction, index: int) -> list[int]:
    """Forecasts that follow each other within one stretch, around the largest move."""
    horizon, rows = prediction.predicted.shape[1], prediction.rows
    middle = int((prediction.measured[..., index] - prediction.present[:, index, None]).abs().nansum(1).argmax())
    nearby = middle + horizon * torch.arange(-_FORECASTS_SHOWN // 2, _FORECASTS_SHOWN // 2)
    return [row for row in nearby.tolist() if 0 <= row < len(rows) and rows[row] - rows[middle] == row - middle]
