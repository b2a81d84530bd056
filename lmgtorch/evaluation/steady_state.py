"""How far episodes settle from where the cost wants them."""

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.task import Task

_HALVINGS = 40
_MOVES_AT_EACH_SIZE = 2


def steady_state_errors(
    task: Task, tail: Float[Tensor, "steps episodes state"]
) -> dict[str, Float[Tensor, " episodes"]]:
    """For each axis that the cost depends on, the mean distance from the cheapest state over the last steps."""
    distance = task.state.wrap(tail - _cheapest_from(task, task.state.confine(tail[-1]))).abs().mean(0)
    x = task.state.scatter(256)
    errors = {}
    for axis, name in enumerate(task.state.names):
        moved = x.clone()
        moved[:, axis] = x[:, axis].roll(1)
        if not torch.equal(task.step_cost(moved), task.step_cost(x)):
            errors[name] = distance[:, axis]
    return errors


def _cheapest_from(task: Task, x: Float[Tensor, "n state"]) -> Float[Tensor, "n state"]:
    """A compass search, which needs no declared target and no gradient."""
    low, high, _ = task.state.bounds(x)
    axes = (high - low).diag()
    directions = torch.cat([0 * axes[:1], axes, -axes])  # staying is first, so it wins a tie
    for attempt in range(_HALVINGS * _MOVES_AT_EACH_SIZE * len(axes)):
        size = 0.5 ** (1 + attempt // (_MOVES_AT_EACH_SIZE * len(axes)))
        options = task.state.confine(x[:, None] + size * directions)
        best = task.step_cost(options.flatten(0, 1)).reshape(len(x), -1).argmin(1)
        x = options[torch.arange(len(x)), best]
    return x
