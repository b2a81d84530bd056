"""Export to C, from a table that is fine enough to do as well as the controller in closed loop."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from scipy.special import stdtrit

from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.control.controller import Controller
from lmgtorch.errors import ExportError, FileError
from lmgtorch.evaluation.evaluate import Outcome, evaluate
from lmgtorch.evaluation.intervals import Estimate
from lmgtorch.evaluation.scores import label_of_metric
from lmgtorch.evaluation.trial import Trial
from lmgtorch.export.c_source import render
from lmgtorch.export.portable import PortableController
from lmgtorch.export.table import scaled
from lmgtorch.plants.base import Plant
from lmgtorch.storage import write_atomically
from lmgtorch.task import Task

_FACTORS = (1, 2, 4)
_MOST_DEFAULT_NODES, _MOST_TABLE_AXES = 1_500_000, 6
# How much worse than the controller a table may be, on top of the half-width of the controller's own interval.
_RATE_ALLOWANCE = 0.01
_COST_ALLOWANCE = 0.03
_STEADY_STATE_ALLOWANCE = 0.001  # of the axis's range


class CExport(NamedTuple):
    resolution: tuple[int, ...]
    """Of the table of actions. It is empty for the local law alone and for a network, which need none."""
    bytes: int
    """Of the constants, which can stay in flash."""
    action_error: dict[str, float]
    """The RMS difference from the controller, at the states that the table's first episodes visited."""
    controller: Outcome
    table: Outcome


def export_c(
    controller: Controller,
    folder: str | os.PathLike[str],
    task: Task,
    plant: Plant,
    trial: Trial,
    *,
    resolution: int | Sequence[int] | None = None,
    seed: int = 0,
) -> CExport:
    """Write `controller.c` and `controller.h` into `folder`.

    Args:
        resolution: The table's nodes along each state axis. By default the solver's, raised if the trial asks for it.

    Raises:
        ExportError: The table does clearly worse than the controller in the trial. Nothing is written.
    """
    (expected,) = evaluate(controller, task, plant, trial, seed=seed)
    whole = controller.model.state
    solved = controller.value_function.resolution or (2,) * len(whole)
    if controller.value_function.resolution is None and len(whole) <= _MOST_TABLE_AXES:
        solved = Multilinear.default_resolutions(whole)[0]
    first, *finer = (scaled(whole, solved, factor) for factor in _FACTORS)
    defaults = [first, *(counts for counts in finer if math.prod(counts) <= _MOST_DEFAULT_NODES)]
    for counts in defaults if resolution is None else [resolution]:
        table = PortableController(controller, counts)
        (outcome,) = evaluate(table, task, plant, trial, seed=seed)
        if (shortfall := _shortfall(task, expected, outcome)) is None or table.table is None:
            break
    if shortfall is not None:
        form, advice = "an approximation of the model in the estimator", "Measure the rates, or use export=[onnx]"
        if table.table is not None:
            form, advice = table.table.description, "Raise table_resolution or the temperature, or narrow the ranges"
        raise ExportError(f"no C files were written: with {form}, {shortfall}. {advice}")
    destination = Path(folder).expanduser()
    try:
        destination.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {destination}: {error.strerror}") from error
    for name, text in render(table).items():
        write_atomically(destination / name, text.encode("ascii"))
    visited = torch.cat([trajectory.states for trajectory in outcome.trajectories])
    errors = (table(visited) - controller(visited)).square().mean(0).sqrt().tolist()
    return CExport(
        table.resolution,
        table.bytes,
        dict(zip(task.action.names, errors, strict=True)),
        expected,
        outcome,
    )


def _shortfall(task: Task, expected: Outcome, outcome: Outcome) -> str | None:
    """The first metric in which the table is clearly worse."""
    allowances = {"success_rate": -_RATE_ALLOWANCE, "forbidden_rate": _RATE_ALLOWANCE}
    allowances["cost"] = _COST_ALLOWANCE * abs(expected.cost.mean) if expected.cost else 0
    for name, axis in zip(task.state.names, task.state.axes, strict=True):
        # With dry friction, the error depends on the side from which an episode arrives, and a table may favour one.
        spread = _deviation(expected.steady_state_error.get(name), expected.episodes)
        allowances[f"steady_state_error/{name}"] = _STEADY_STATE_ALLOWANCE * (axis.high - axis.low) + spread
    for name, wanted in expected.scores.metrics.items():
        got = outcome.scores.metrics[name]
        if name in allowances and wanted and got and _is_worse(got, wanted, allowances[name]):
            return f"the {label_of_metric(name)} is {got.mean:.4g} against the controller's {wanted.mean:.4g}"
    return None


def _deviation(estimate: Estimate | None, episodes: int) -> float:
    """The standard deviation over the episodes, from the interval of their mean."""
    if estimate is None or estimate.high is None:
        return 0.0
    return (estimate.high - estimate.mean) * math.sqrt(episodes) / float(stdtrit(episodes - 1, 0.975))


def _is_worse(got: Estimate, wanted: Estimate, allowance: float) -> bool:
    """A negative allowance is for a metric that should be high."""
    if allowance < 0:
        return got.mean < (wanted.mean if wanted.low is None else wanted.low) + allowance
    return got.mean > (wanted.mean if wanted.high is None else wanted.high) + allowance
