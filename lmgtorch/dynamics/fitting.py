"""Fit any model to data: a built-in one, a module with its own `fit`, or a plain module by gradient descent."""

import copy
import inspect
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool
from torch import Tensor, nn

from lmgtorch import hardware, seeds
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics.calibration import Calibration, calibration, mean_square_error
from lmgtorch.dynamics.descent import Descent
from lmgtorch.dynamics.frozen import FrozenModel, Models, copy_of, is_list, moved, with_inputs
from lmgtorch.dynamics.learned import FitCallback, FitStep, LearnedModel, held_out_rows, learnable_part, spread
from lmgtorch.dynamics.predictions import mean_of, surprise
from lmgtorch.errors import InputError
from lmgtorch.hardware import CPU
from lmgtorch.task import System


class Fitted(NamedTuple):
    model: nn.Module
    held_out_error: dict[str, float]
    """For each state component, the one-step RMSE on data that the fit did not see."""
    rows_used: int
    calibration: Calibration | None = None
    """On the same rows, if the model gives members or a variance."""


def will_learn(model: Models, descent: Descent | None) -> bool:
    if is_list(model):
        return any(will_learn(each, descent) for each in model)
    if not isinstance(model, nn.Module) or (descent and not descent.steps and not isinstance(model, LearnedModel)):
        return False
    return hasattr(model, "fit") or any(parameter.requires_grad for parameter in model.parameters())


def needs_data(model: Models) -> bool:
    """Whether it learns, or has weights that were learned elsewhere and so should be tested."""
    if is_list(model):
        return any(map(needs_data, model))
    return isinstance(model, nn.Module) and (hasattr(model, "fit") or any(True for _ in model.parameters()))


def assess(model: Models, task: System, data: Transitions) -> Fitted:
    """A model as it is, with its error on data that it has never seen."""
    return _assessed(model, task, learnable_part(task, data))


def _assessed(model: Models, task: System, data: Transitions) -> Fitted:
    frozen = FrozenModel(model, task, CPU)
    errors = dict(zip(task.state.names, mean_square_error(frozen, data).sqrt().tolist(), strict=True))
    return Fitted(frozen.inner, errors, len(data), calibration(frozen, data))  # type: ignore[arg-type]


def fit(
    model: Models,
    task: System,
    data: Transitions,
    *,
    descent: Descent | None = None,
    seed: int = 0,
    callback: FitCallback | None = None,
    held_out: Bool[Tensor, " n"] | None = None,
    earlier: nn.Module | None = None,
) -> Fitted:
    """Fit a copy of `model`, which maps (x, u) to the next x.

    A module's own `fit(data)` is used if it has one. It gets the data in its dtype, and `seed` and `callback`
    if it takes them. Otherwise its parameters are trained as `descent` says, by their likelihood if it gives
    members, a variance or a distribution. Of a list, each model that can learn is fitted.

    Args:
        held_out: The rows on which the error is measured. The default is a fifth of them.
        earlier: A fit of `model` that has not seen those rows. Gradient descent starts from its weights.
    """
    if not needs_data(model):
        raise InputError(f"{model!r} has nothing to fit: it is no torch module with parameters or a fit method")
    if not will_learn(model, descent):
        return assess(model, task, data)
    used, is_unseen = learnable_part(task, data), held_out_rows(task, data, held_out)
    unseen_rows = used[is_unseen]
    if is_list(model):
        seen = used[~is_unseen]
        members = [
            fit(each, task, seen, descent=descent, seed=seeds.stream(seed, f"member {index}"), callback=callback).model
            if will_learn(each, descent)
            else each
            for index, each in enumerate(model)
        ]
        return _assessed(members, task, unseen_rows)._replace(rows_used=len(used))
    assert isinstance(model, nn.Module)
    # A module's own `fit` may build on what it has, and so on the held-out rows.
    has_own_fit = hasattr(model, "fit") and not isinstance(model, LearnedModel)
    model, report = copy_of(model if earlier is None or has_own_fit else earlier).cpu(), callback or (lambda step: None)
    if isinstance(model, LearnedModel):
        if type(model).fit is not LearnedModel.fit:
            model.fit(data, seed=seed, callback=report)
        else:
            if earlier is None:
                model.forget(seed)
            model.fit_further(data, held_out, seed=seed, callback=report)
        return Fitted(
            model, model.held_out_error, int(model.rows_used), calibration(FrozenModel(model, task, CPU), unseen_rows)
        )

    data, held_out = used, is_unseen
    scale = spread(task.state.wrap(data.next_state - data.state))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seeds.stream(seed, "fit"))
        if has_own_fit:
            # Its error is measured on a twin that has not seen the held-out rows, so that it can itself have them all.
            judged = twin = copy_of(model)
            _own_fit(twin, data[~held_out], seed=seed, callback=lambda step: None)
            _own_fit(model, data, seed=seed, callback=report)
            trained, unseen = (
                mean_square_error(FrozenModel(twin, task, CPU), data[rows]) for rows in (~held_out, held_out)
            )
            if "callback" not in inspect.signature(model.fit).parameters:  # type: ignore[arg-type]
                report(FitStep(1, float((trained / scale**2).mean()), float((unseen / scale**2).mean())))
        else:
            _descend(model, task, data, held_out, scale, descent or Descent(), report)
            judged = model
    return _assessed(judged, task, unseen_rows)._replace(model=model.eval(), rows_used=len(data))


def _own_fit(model: Any, data: Transitions, **offered: object) -> None:
    held = [tensor for tensor in (*model.parameters(), *model.buffers()) if tensor.is_floating_point()]
    given = copy.copy(data)
    given.state, given.action, given.next_state = (
        table.to(held[0].dtype if held else table.dtype, copy=True)
        for table in (data.state, data.action, data.next_state)
    )
    wanted = inspect.signature(model.fit).parameters
    with torch.enable_grad():
        model.fit(given, **{name: value for name, value in offered.items() if name in wanted})


def _descend(
    model: nn.Module,
    task: System,
    data: Transitions,
    held_out: Tensor,
    scale: Tensor,
    descent: Descent,
    report: FitCallback,
) -> None:
    frozen, device = FrozenModel(model, task, CPU), hardware.device_in_use()  # which also checks the output's shape
    called, scale, ahead = with_inputs(moved(model, device), task), scale.to(device), data.next_state.to(device)
    x, u = (each.to(device, frozen.precision.dtype) for each in (task.state.wrap(data.state), data.action))
    # Members that start alike differ only if each weighs the rows in its own way.
    weights = torch.empty(frozen.members, len(data)).exponential_() if frozen.members > 1 else torch.ones(1, len(data))

    def loss(rows: Tensor) -> Tensor:
        of_rows = surprise(called(x[rows], u[rows]), x[rows], ahead[rows], task.state, scale)
        return (of_rows * weights[:, rows].where(~held_out[rows], 1).to(device)).mean()

    descent.train(
        model,
        lambda rows: task.state.wrap(mean_of(called(x[rows], u[rows]), x[rows], task.state) - ahead[rows]) / scale,
        held_out,
        lambda step, trained, unseen: report(FitStep(step, float(trained.mean()), float(unseen.mean()))),
        loss if frozen.is_probabilistic else None,
    )
    moved(model, CPU)
