"""The neural solver follows the gradients of the user's model and costs. These make sure that it can."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import InputError, SolveError
from lmgtorch.solvers.modelled_task import ModelledTask
from lmgtorch.space import Choice

_STEP = 3e-3  # of the ranges
_MOST_ERROR = 0.5  # of the change, at one state
_MOST_WRONG = 0.25  # of the states
_ADVICE = "Write it with torch operations, without detach(), NumPy, rounding or changes in place"


def differentiable(name: str, function: Callable[..., Tensor], *samples: Tensor) -> Callable[..., Tensor]:
    """A cost as a function that keeps its gradient, in whichever precision it works."""
    try:
        with torch.enable_grad():
            given = [each.clone().requires_grad_() for each in samples]
            result, dtype = checks.call_in_own_precision(name, function, *given)
            if result.requires_grad:
                torch.autograd.grad(result.sum(), given, allow_unused=True)
    except (InputError, RuntimeError) as error:
        reason = error.__cause__ or error
        raise SolveError(
            f"the neural solver cannot differentiate {name}: {_first_sentence(reason)}. {_ADVICE}"
        ) from error
    return lambda *rows: torch.as_tensor(function(*(each.to(dtype, copy=True) for each in rows))).to(rows[0])


@torch.enable_grad()
def require_model_gradient(modelled: ModelledTask) -> None:
    """Compares the model's own derivative with a finite difference, along the states and along the actions."""
    task, generator, x, u = (
        modelled.task,
        torch.Generator().manual_seed(0),
        modelled.sample_states,
        modelled.sample_actions,
    )
    advice = f"{_ADVICE}, or fit an MLP to its steps. On up to four states, a grid needs no gradient"

    def direction(like: Tensor, widths: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=generator, dtype=like.dtype).to(like) * widths

    low, high, _ = task.state.bounds(x)
    weights, is_continuous = direction(x, 1 / (high - low)), [not isinstance(axis, Choice) for axis in task.action.axes]
    action_widths = (u.amax(0) - u.amin(0)) * u.new_tensor(is_continuous)
    try:
        inputs = x.clone().requires_grad_(), u.clone().requires_grad_()
        gradients = torch.autograd.grad(modelled.model(*inputs), inputs, weights, materialize_grads=True)
    except (RuntimeError, TypeError) as error:
        raise SolveError(
            f"the neural solver cannot differentiate the model: {_first_sentence(error)}. {advice}"
        ) from error
    for index, (name, widths) in enumerate((("state", high - low), ("action", action_widths))):
        if (is_nan := gradients[index].isnan().any(-1)).double().mean() > _MOST_WRONG:
            raise SolveError(
                f"the model's gradient with respect to the {name} is not finite at {task.state.label(x[is_nan][0])}. "
                "A root or a logarithm does this even in the branch that torch.where leaves out; clamp its argument"
            )
        step = _STEP * direction(inputs[index], widths)
        dx, du = (step, 0) if index == 0 else (0, step)
        ahead, behind = modelled.model(x + dx, u + du), modelled.model(x - dx, u - du)
        # The state's own carrying over is taken out, since any model gets that part right.
        carried = (dx * weights).sum(-1)
        measured = (task.state.wrap(ahead - behind) * weights).sum(-1) / 2 - carried
        errors = (measured - (gradients[index] * step).sum(-1) + carried).abs().nan_to_num(math.inf)
        rounding = 4 * torch.finfo(modelled.model.precision.dtype).eps * (ahead * weights).abs().sum(-1)
        if (errors > _MOST_ERROR * measured.abs() + rounding).double().mean() > _MOST_WRONG or (
            measured.abs().sum() > rounding.sum() and not gradients[index].any()
        ):
            raise SolveError(
                f"the neural solver follows the model's gradient, but that does not show how the next state depends on "
                f"the {name}. {advice}"
            )


def _first_sentence(error: BaseException) -> str:
    """The rest of torch's message advises detaching, which would not help here."""
    return str(error).split(". ")[0].rstrip(".")
