"""Export to C, in a form that does as well as the controller in closed loop."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from scipy.special import stdtrit

from lmgtorch.control.c.imitation import Imitation
from lmgtorch.control.c.portable import Portable, default_forms
from lmgtorch.control.c.source import PREFIX, Source, Templates, file_names, render
from lmgtorch.control.controller import Controller
from lmgtorch.errors import ExportError, FileError, InputError
from lmgtorch.evaluation.evaluate import Outcome, evaluate
from lmgtorch.evaluation.intervals import Estimate
from lmgtorch.evaluation.scores import label_of_metric
from lmgtorch.evaluation.trial import Trial
from lmgtorch.plants.base import Plant
from lmgtorch.storage import write_atomically
from lmgtorch.tabular.controller import TabularController
from lmgtorch.task import Task

_LARGEST_CODE, _FINITE_CODE, _FINITE_STACK = 2**16 - 1, 300, 64
# How much worse than the controller a table may be, on top of the half-width of the controller's own interval.
_RATE_ALLOWANCE = 0.01
_COST_ALLOWANCE = 0.03
_STEADY_STATE_ALLOWANCE = 0.001  # of the axis's range


class CExport(NamedTuple):
    files: tuple[str, ...]
    bytes: int
    """Of the constants."""
    flash: int
    """The most bytes that the constants, the code and any functions of the math library take on a Cortex-M4."""
    ram: int
    """The most bytes that the struct and the stack take there."""
    resolution: tuple[int, ...] = ()
    """Of the table of actions. It is empty for the local law alone and for a network, which need none."""
    needs_math_library: bool = False
    """Whether it holds a network, and must be linked with `-lm`."""
    action_error: Mapping[str, float] = {}
    """The RMS difference from the controller, at the states that the table's first episodes visited."""
    controller: Outcome | None = None
    table: Outcome | None = None
    """These two are the results of the trial. A finite game's export is exact, and has none."""


def export_c(
    controller: Controller | TabularController,
    folder: str | os.PathLike[str],
    task: Task | None = None,
    plant: Plant | None = None,
    trial: Trial | None = None,
    *,
    resolution: int | Sequence[int] | None = None,
    prefix: str = PREFIX,
    seed: int = 0,
) -> CExport:
    """Write `controller.c` and `controller.h` into `folder`. A finite game's controller needs no task, plant or trial.

    Args:
        resolution: The table's nodes along each state axis. By default the solver's, raised if the trial asks for it.
            If no such table passes, a network takes its place.
        prefix: What the names in the header begin with. With "left", the files are `left_controller.c` and `.h`.

    Raises:
        ExportError: The export does clearly worse than the controller in the trial. Nothing is written.
    """
    file_names(prefix)
    if isinstance(controller, TabularController):
        return _written(_finite_source(controller, prefix), folder)
    if task is None or plant is None or trial is None:
        raise InputError("export_c needs a task, a plant and a trial, in which to compare the C with the controller")
    (expected,) = evaluate(controller, task, plant, trial, seed=seed)
    contents = controller.contents
    for portable in default_forms(contents) if resolution is None else [Portable(contents, resolution)]:
        twin = Controller(portable.contents)
        (outcome,) = evaluate(twin, task, plant, trial, seed=seed)
        if (shortfall := _shortfall(task, expected, outcome)) is None:
            break
    else:
        advice = "Measure the rates, or use export=[onnx]"
        if portable.table is not None:
            advice = "Raise table_resolution or the temperature, or narrow the ranges"
        elif isinstance(portable.network, Imitation):
            advice = (
                "No table passed either. Raise table_resolution, or use solver=neural, whose C holds the policy itself"
            )
        raise ExportError(f"no C files were written: with {portable.approximation}, {shortfall}. {advice}")
    visited = torch.cat([trajectory.states for trajectory in outcome.trajectories])
    errors = (twin(visited) - controller(visited)).square().mean(0).sqrt().tolist()
    return _written(render(portable, prefix), folder)._replace(
        resolution=portable.resolution,
        needs_math_library=portable.network is not None,
        action_error=dict(zip(task.action.names, errors, strict=True)),
        controller=expected,
        table=outcome,
    )


def _finite_source(controller: TabularController, prefix: str) -> Source:
    shares, templates = controller.policy.double().cumsum(1), Templates(prefix)
    if not (shares[:, -1] > 0).all() or (controller.cells > _LARGEST_CODE).any():
        raise ExportError("no C files were written: a state has no action, or the grid is over 65,535 cells across")
    files = templates.files(
        "finite",
        states=len(shares),
        actions=shares.shape[1],
        shares=(_LARGEST_CODE * shares / shares[:, -1:]).round(),
        cells=len(controller.cells),
        places=controller.cells,
    )
    return Source(files, templates.constants, templates.constants + _FINITE_CODE, _FINITE_STACK)


def _written(source: Source, folder: str | os.PathLike[str]) -> CExport:
    destination = Path(folder).expanduser()
    try:
        destination.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {destination}: {error.strerror}") from error
    for name, text in source.files.items():
        write_atomically(destination / name, text.encode("ascii"))
    return CExport(tuple(source.files), source.constants, source.flash, source.ram)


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
