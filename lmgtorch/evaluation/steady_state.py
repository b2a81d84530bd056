"""How far episodes settle from where the cost wants them."""

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.cheapest import cheapest_from
from lmgtorch.task import Task

_HALVINGS = 40


def steady_state_errors(
    task: Task, tail: Float[Tensor, "steps episodes state"]
) -> dict[str, Float[Tensor, " episodes"]]:
    """For each axis that the cost depends on, the mean distance from the cheapest state over the last steps."""
    cheapest = cheapest_from(task, task.state.confine(tail[-1]), _HALVINGS)
    distance = task.state.wrap(tail - cheapest).abs().mean(0)
    x = task.state.scatter(256)
    errors = {}
    for axis, name in enumerate(task.state.names):
        moved = x.clone()
        moved[:, axis] = x[:, axis].roll(1)
        if not torch.equal(task.step_cost(moved), task.step_cost(x)):
            errors[name] = distance[:, axis]
    return errors
