"""Run a controller on its own model when its task, and so its trial, is not at hand."""

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.control.contents import Contents
from lmgtorch.dynamics.processes import Process

_RUNAWAY = 2  # widths past a range


def typical_starts(contents: Contents, count: int) -> Float[Tensor, "n state"]:
    """At every distance from the state with the lowest v. The first is that state, and half have any angles."""
    space, x = contents.system.state, contents.system.state.scatter(8 * count)
    centre = x[value_at(contents, contents.estimator.whole_state(x)).argmin()]
    if contents.tracking is not None:
        centre = contents.tracking.centre[: len(space)]
    reach = torch.linspace(0, 1, count, dtype=x.dtype)[:, None].square().repeat(1, len(space))
    reach[1::2, space.angles] = 1
    x = centre + reach * space.wrap(x[:count] - centre)
    return process.state_at_rest(x).cpu() if isinstance(process := contents.model.inner, Process) else x


def advanced(contents: Contents, x: Tensor, u: Tensor) -> Float[Tensor, "n state"]:
    """One step on the model. A state that would run away stays where it is."""
    space, device = contents.system.state, contents.model.precision.device
    ahead = contents.model.forward(x.to(device), u.to(device)).cpu()
    is_sound = space.contains(ahead[:, : len(space)], _RUNAWAY) & ahead.isfinite().all(-1)
    return torch.where(is_sound[:, None], ahead, x)


def rollout_steps(contents: Contents, fewest: int, most: int) -> int:
    return min(max(2 * (contents.diagnostics.rollout_steps or 0), fewest), most)


def value_at(contents: Contents, x: Tensor) -> Tensor:
    value, held = contents.value_function, contents.value_function.precision
    return torch.cat([value.forward(part.to(held)) for part in x.split(value.rows_at_once)]).to(x)
