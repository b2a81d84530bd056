"""The plants that a model, its data and its user's uncertainty set leave possible. None of them is the real one."""

from collections.abc import Mapping
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch import seeds
from lmgtorch.alpha_search import NOMINAL
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics import Descent, Exact, fit
from lmgtorch.dynamics.as_plant import model_as_plant
from lmgtorch.dynamics.frozen import FrozenModel, Model, Models
from lmgtorch.dynamics.learned import learnable_part
from lmgtorch.dynamics.processes import memory_of
from lmgtorch.errors import InputError
from lmgtorch.hardware import CPU
from lmgtorch.plants import Plant, StandIn
from lmgtorch.plants.imperfect import DELAY, GAIN, NOISE, Imperfect
from lmgtorch.plants.variations import (
    UncertaintySet,
    Variation,
    alone_or_crossed,
    label_of,
    scaled_parameters,
    variations_of,
)
from lmgtorch.space import Space
from lmgtorch.task import Task

_DEFAULT_UNCERTAINTY = {GAIN: [0.67, 1.5], DELAY: [1.0], NOISE: [0.001]}
_DEFAULT_FACTORS = (0.8, 1.25)
_MOST_ROWS_FOR_NOISE = 20_000
_ENOUGH_STARTS = 100
_DEVIATIONS_PER_MEDIAN = 1.4826  # of a normal distribution


def as_plant(task: Task, model: Models, data: Transitions | None, reading_noise: Mapping[str, float] | None) -> Plant:
    """An exact model has a plant's noise and starts. For any other they come from the data."""
    if isinstance(model, Exact):
        return model.plant
    frozen, near = FrozenModel(model, task, CPU), None if data is None else learnable_part(task, data)
    # With noisy readings, the model's errors are mostly theirs, and would count twice.
    disturbance = None if near is None or reading_noise or memory_of(model) else _typical_error(task, frozen, near)
    return model_as_plant(task, frozen, _starts(task, near), reading_noise, disturbance)


def members(
    task: Task, model: Models, data: Transitions | None, reading_noise: Mapping[str, float] | None
) -> dict[str, Plant]:
    """Those of an uncertain model, by name. They have the starts of their mean."""
    frozen = FrozenModel(model, task, CPU)
    return {
        f"member {index + 1}": as_plant(task, frozen.member(index), data, reading_noise)
        for index in range(frozen.members if frozen.members > 1 else 0)
    }


def before_fitting(task: Task, model: Models) -> Plant:
    """Good only for its parameters, so that a wrong name is found before any data are collected."""
    return model.plant if isinstance(model, Exact) else StandIn(task, lambda x, u: x, _starts(task, None))


def declared(task: Task, plant: Plant, uncertainty: UncertaintySet | None) -> dict[str, Variation]:
    """The nominal plant and its variations, by name."""
    wrapped = Imperfect(plant, task.system)
    if uncertainty is None:
        added = {name: values for name, values in _DEFAULT_UNCERTAINTY.items() if name in wrapped.usual()}
        uncertainty = added | scaled_parameters(plant, task, _DEFAULT_FACTORS)
    changes = alone_or_crossed(uncertainty)
    try:
        varied = variations_of(wrapped, [each for each in changes if not each.items() <= wrapped.parameters().items()])
    except InputError as error:
        only_model = ". Alpha is chosen on the model, and only an exact one has the plant's own parameters"
        raise InputError(f"{error}{only_model * (plant.is_model and 'no parameter' in str(error))}") from error
    return {NOMINAL: Variation(wrapped, {})} | {label_of(each.changes): each for each in varied}


def that_apply(
    task: Task, uncertainty: UncertaintySet | None, believed: Plant, plant: Plant
) -> tuple[UncertaintySet | None, list[str]]:
    """A task's set without the parameters that only the plant's own equations have, and the names of those."""
    if uncertainty is None:
        return None, []
    lacking, changes = plant.parameters().keys() - Imperfect(believed, task).parameters(), alone_or_crossed(uncertainty)
    kept = [{name: value for name, value in each.items() if name not in lacking} for each in changes]
    return [each for each in kept if each], sorted(lacking & {name for each in changes for name in each})


def refitted(task: Task, model: Any, data: Transitions, descent: Descent | None, seed: int) -> Model:
    """Fitted to a random half of the data's blocks.

    Such fits scatter about the full one as much as it does about the truth. Drawing with replacement would too,
    but would put copies of a row on both sides of the fit's own validation.
    """
    half = data[data.random_blocks(0.5, seeds.stream(seed, "resampling"))]
    return fit(model, task, half, descent=descent, seed=seed).model


@torch.no_grad()
def _typical_error(task: Task, model: Model, data: Transitions) -> dict[str, float]:
    sample = data[:: len(data) // _MOST_ROWS_FOR_NOISE + 1]
    errors = task.state.wrap(model(sample.state, sample.action) - sample.next_state)
    return dict(zip(task.state.names, (_DEVIATIONS_PER_MEDIAN * errors.abs().median(0).values).tolist(), strict=True))


def _starts(task: Task, data: Transitions | None) -> Float[Tensor, "n state"]:
    """Where the data's episodes began, or anywhere in them if they are few. Without data, the middle of the ranges."""
    if data is None:
        low, high, periodic = task.state.bounds(x := task.state.scatter(4 * _ENOUGH_STARTS))
        x = torch.where(periodic, x, (x + (low + high) / 2) / 2)
    else:
        x = data.typical_starts()
        x = x if len(x) >= _ENOUGH_STARTS // 2 else more_like(task.state, x)
    allowed = x[~task.in_goal(x) & ~task.is_forbidden(x)]
    return allowed if len(allowed) else x


def more_like(space: Space, starts: Float[Tensor, "n state"]) -> Float[Tensor, "more state"]:
    """Draws from a kernel density, with Silverman's width. On a few starts, luck would choose α."""
    width = 1.06 * len(starts) ** -0.2 * space.wrap(starts - starts[0]).std(0, correction=int(len(starts) > 1))
    noise = torch.randn(_ENOUGH_STARTS, len(space), generator=torch.Generator().manual_seed(0), dtype=starts.dtype)
    return space.confine(starts[torch.arange(_ENOUGH_STARTS) % len(starts)] + width * noise)
