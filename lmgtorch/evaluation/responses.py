"""A tuned loop's responses to a step of the set-point and of the load, and its margins, beside those of a PID."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from lmgtorch.control.controller import Controller
from lmgtorch.evaluation.pid import best_pid
from lmgtorch.logs.table import Array
from lmgtorch.plants.variations import Changes
from lmgtorch.policies.local_law import LocalLaw
from lmgtorch.solvers.loop.regulation import cases_for, step_test
from lmgtorch.solvers.loop.simulation import Case, Laws, Loop, ObserverLaws
from lmgtorch.solvers.loop.steps import StepTest
from lmgtorch.task import Task

SETTLED = 0.05
"""Of the set-point's step, and of the largest error that the load causes."""
_RUNAWAY = 1000
_FACTORS, _MOST_DELAY = np.geomspace(1, 20, 150), 100


class Figures(NamedTuple):
    """With several actions, each is the worst over their tests. Times are in seconds, and None means never."""

    overshoot: float
    settling_time: float | None
    load_peak: float
    """In the units of the reading that the step moves."""
    load_settling_time: float | None
    summed_error: float
    worst_summed_error: float | None
    """These two are integrals of the absolute error, with noise: on the model, and over the uncertainty set."""
    movement: float
    gain_margin: float
    lower_gain_margin: float
    """The factors on the rig's gain between which the loop is stable, up to 20-fold."""
    delay_margin: float


class Response(NamedTuple):
    figures: Figures
    readings: Array
    actions: Array
    """Of shape (time, action tested, axis), without noise."""


class Comparison(NamedTuple):
    responses: dict[str, Response]
    aims: Array
    phase: int
    sizes: str
    """The steps and the loads, in words."""
    pid: str
    """Its settings in words, or why there is none."""


def compare_with_pid(
    controller: Controller, task: Task, uncertainty: Sequence[Changes], noise: Mapping[str, float] | None
) -> Comparison | None:
    """On the controller's own model, linearised at the target. None unless the controller is a tuned loop."""
    tracking, law = controller.tracking, controller.policy
    if tracking is None or not tracking.is_tuned or not isinstance(law, LocalLaw):
        return None
    holding = tracking.commands(tracking.holding[None, : len(task.action)])[0]
    test = step_test(task, controller.model, tracking.centre[: len(task.state)], holding, noise)
    plant, cases = test.plant, cases_for(test.plant, uncertainty)
    gains, corrections = law.gain.numpy()[None], tracking.correction.numpy()[None]
    laws: dict[str, Laws] = {"lmgtorch": ObserverLaws(plant, plant.loads, tracking.observed, gains, corrections)}
    words = "None is shown, since the readings that the cost weighs do not each have an action"
    if (pid := best_pid(test, cases)) is not None:
        words = "None is shown, since none holds this model"
        if _is_stable(test, pid, Case()):
            laws["PID"], (factor, integral, derivative) = pid, pid.settings[0]
            gains_in_words = " and ".join(f"{each:.3g}" for each in factor * pid.scales)
            words = f"The one in the responses has the gain {gains_in_words}, "
            words += f"Ti = {integral * task.dt:.3g} s and Td = {derivative * task.dt:.3g} s"
            words += ", behind the same valve curve" * (tracking.valve is not None)
    steps = np.repeat([1, 1, 0, 0], test.phase)[:, None, None] * test.steps[:, : len(task.state)]
    aims = plant.centre[: len(task.state)].numpy() + steps
    sizes = "; ".join(
        f"{task.state.names[axis]} steps by {step[axis]:.3g}, and a load of {load:.3g} is added to {name}"
        for axis, step, load, name in zip(
            test.stepped_axes, test.steps, test.loads.diagonal(), task.action.names, strict=True
        )
    )
    return Comparison(
        {name: _response(test, each, cases, aims) for name, each in laws.items()}, aims, test.phase, sizes, words
    )


def _response(test: StepTest, laws: Laws, cases: Sequence[Case], aims: Array) -> Response:
    plant, dt = test.plant, test.plant.task.dt
    errors, actions = (each[:, 0, 0].astype(float) for each in test.run(laws, [Case()], noisy=False))
    tests, moved = np.arange(plant.actions), test.stepped_axes
    of_step, of_load = (
        errors[: test.phase, tests, moved] / test.steps[tests, moved],
        errors[test.phase : 2 * test.phase, tests, moved],
    )
    summed, movement = test.errors_and_movement(test.run(laws, cases))
    summed = summed[0] * dt / np.linalg.norm(plant.cost_factor[:, moved[0]])

    def margin(factors: Array) -> float:
        return float(
            factors[max(bisect_left(factors, True, key=lambda each: not _is_stable(test, laws, Case(each))) - 1, 0)]
        )

    delay = bisect_left(range(1, _MOST_DELAY + 1), True, key=lambda each: not _is_stable(test, laws, Case(delay=each)))
    figures = Figures(
        overshoot=max(0.0, float(of_step.max())),
        settling_time=_settling_time(of_step, dt),
        load_peak=float(np.abs(of_load).max()),
        load_settling_time=_settling_time(of_load / np.abs(of_load).max(0), dt),
        summed_error=min(float(summed[0]), 1e300),
        worst_summed_error=float(summed.max()) if summed.max() < _RUNAWAY * summed[0] else None,
        movement=float(movement[0]),
        gain_margin=margin(_FACTORS),
        lower_gain_margin=margin(1 / _FACTORS),
        delay_margin=delay * dt,
    )
    commands = plant.holding[: plant.actions] + torch.from_numpy(actions).flatten(0, 1)
    commands = commands if plant.valve is None else plant.valve.command(commands)
    return Response(figures, aims + errors, commands.numpy().reshape(actions.shape))


def _is_stable(test: StepTest, laws: Laws, case: Case) -> bool:
    return bool(Loop(test.plant, laws, [case]).is_stable().all())


def _settling_time(shares: Array, dt: float) -> float | None:
    last = int(np.flatnonzero((np.abs(shares) > SETTLED).any(1)).max(initial=-1))
    return None if last == len(shares) - 1 or math.isnan(shares.sum()) else (last + 2) * dt
