"""Notice that a plant shows only part of its state."""

import numpy as np
import torch
from torch import nn

from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.dynamics.nrbf import NRBF
from lmgtorch.dynamics.processes import Process
from lmgtorch.errors import InputError
from lmgtorch.hardware import CPU
from lmgtorch.identification.choice import Identified, identify
from lmgtorch.logs.series import Series
from lmgtorch.task import Task

_LARGE_ERROR = 0.15  # of the change in a step
_EXPLAINED_BY_THE_PAST = 0.1
_MOST_ROWS, _PAST_STEPS = 5000, 3


def with_memory_if_needed(
    task: Task, data: Transitions, fitted: nn.Module, kind: nn.Module, seed: int
) -> Identified | None:
    """None if the model without memory will do, as a quick look at its errors shows for most plants."""
    if not _past_explains_errors(task, data[:_MOST_ROWS], fitted):
        return None
    try:  # NRBF is the default, which leaves the kind open
        found = (
            identify(task, data, None, seed=seed, nrbf=kind)
            if type(kind) is NRBF
            else identify(task, data, kind, seed=seed)
        )
    except InputError:
        return None
    return found if isinstance(found.model, Process) else None


@torch.no_grad()
def _past_explains_errors(task: Task, data: Transitions, model: nn.Module) -> bool:
    space, series = task.state, Series.of_transitions(task.driven, data)
    change = space.wrap(data.next_state - data.state).numpy()
    errors = space.wrap(data.next_state - FrozenModel(model, task, CPU)(data.state, data.action)).numpy()
    is_large, lags = errors.std(0) > _LARGE_ERROR * change.std(0), series.visible_lags
    if not is_large.any():
        return False
    rows = series.rows(-lags, 0).numpy()
    moves = [change[rows - age] for age in range(1, min(_PAST_STEPS, lags) + 1)]
    past = np.hstack([np.ones((len(rows), 1)), *moves, *(data.action.numpy()[rows - age] for age in range(lags + 1))])
    if len(rows) < 2 * past.shape[1]:
        return False
    errors = errors[rows][:, is_large]
    left = (errors - past @ np.linalg.lstsq(past, errors, rcond=None)[0]).var(0) / (1 - past.shape[1] / len(rows))
    return bool((left < (1 - _EXPLAINED_BY_THE_PAST) * errors.var(0)).any())
