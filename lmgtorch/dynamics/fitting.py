"""Fit any model to data: a built-in one, a module with its own `fit`, or a plain module by gradient descent."""

import copy
import inspect
from typing import Any, NamedTuple, TypeGuard

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from lmgtorch import seeds
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics.descent import Descent
from lmgtorch.dynamics.frozen import FrozenModel, Model, copy_of, with_inputs
from lmgtorch.dynamics.learned import FitCallback, FitStep, LearnedModel, held_out_rows, learnable_part, spread
from lmgtorch.errors import InputError
from lmgtorch.hardware import CPU
from lmgtorch.task import System


class Fitted(NamedTuple):
    model: nn.Module
    held_out_error: dict[str, float]
    """For each state component, the one-step RMSE on data that the fit did not see."""
    rows_used: int


def can_learn(model: Model) -> TypeGuard[nn.Module]:
    if not isinstance(model, nn.Module):
        return False
    return hasattr(model, "fit") or any(parameter.requires_grad for parameter in model.parameters())


def fit(
    model: nn.Module,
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
    if it takes them. Otherwise its parameters are trained as `descent` says.

    Args:
        held_out: The rows on which the error is measured. The default is a fifth of them.
        earlier: A fit of `model` that has not seen those rows. Gradient descent starts from its weights.
    """
    if not can_learn(model):
        raise InputError(f"{model!r} has nothing to fit: it is no torch module with parameters or a fit method")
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
        return Fitted(model, model.held_out_error, int(model.rows_used))

    data, held_out = learnable_part(task, data), held_out_rows(task, data, held_out)
    scale = spread(task.state.wrap(data.next_state - data.state))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seeds.stream(seed, "fit"))
        if has_own_fit:
            # Its error is measured on a twin that has not seen the held-out rows, so that it can itself have them all.
            twin = copy_of(model)
            _own_fit(twin, data[~held_out], seed=seed, callback=lambda step: None)
            _own_fit(model, data, seed=seed, callback=report)
            trained, unseen = (_mean_square(twin, task, data[rows]) for rows in (~held_out, held_out))
            if "callback" not in inspect.signature(model.fit).parameters:  # type: ignore[arg-type]
                report(FitStep(1, float((trained / scale**2).mean()), float((unseen / scale**2).mean())))
        else:
            _descend(model, task, data, held_out, scale, descent or Descent(), report)
            unseen = _mean_square(model, task, data[held_out])
    return Fitted(model.eval(), dict(zip(task.state.names, unseen.sqrt().tolist(), strict=True)), len(data))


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
    dtype = FrozenModel(model, task, CPU).precision.dtype  # which also checks the output's shape
    x, u = task.state.wrap(data.state).to(dtype), data.action.to(dtype)
    descent.train(
        model,
        lambda rows: task.state.wrap(with_inputs(model, task)(x[rows], u[rows]) - data.next_state[rows]) / scale,
        held_out,
        lambda step, trained, unseen: report(FitStep(step, float(trained.mean()), float(unseen.mean()))),
    )


@torch.no_grad()
def _mean_square(model: nn.Module, task: System, data: Transitions) -> Float[Tensor, " state"]:
    errors = task.state.wrap(FrozenModel(model, task, CPU)(data.state, data.action) - data.next_state)
    if not errors.isfinite().all():
        raise InputError("the fitted model returned a non-finite number on its own data")
    return errors.square().mean(0)
