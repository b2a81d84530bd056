"""Find where a task's state cost is lowest, without a declared target or a gradient."""

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.task import Task

_MOVES_AT_EACH_SIZE = 2


def cheapest_from(task: Task, x: Float[Tensor, "n state"], halvings: int) -> Float[Tensor, "n state"]:
    """A compass search within the ranges from each state. Its step starts at half a range and is halved repeatedly."""
    low, high, _ = task.state.bounds(x)
    axes = (high - low).diag()
    directions = torch.cat([0 * axes[:1], axes, -axes])  # staying is first, so it wins a tie
    for halving in range(1, halvings + 1):
        for _ in range(_MOVES_AT_EACH_SIZE * len(axes)):
            options = task.state.confine(x[:, None] + 0.5**halving * directions)
            best = task.step_cost(options.flatten(0, 1)).reshape(len(x), -1).argmin(1)
            x = options[torch.arange(len(x)), best]
            if not best.any():
                break
    return x
