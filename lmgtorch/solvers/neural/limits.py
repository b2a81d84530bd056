"""What happens to a rollout at the ends of the ranges."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch.data.collect import RELEVANT_MARGIN
from lmgtorch.dynamics.learned import LearnedModel
from lmgtorch.errors import InputError
from lmgtorch.solvers.modelled_task import ModelledTask

_LEAVING_COST = 1.0  # in median one-step costs, for a typical step outward
_PROBES = 2**14


class Limits:
    """A rollout pays for moving outward past the ranges, and is held once it is well past them.

    A grid holds the state at the ranges themselves. A gradient would find that, and use it as a brake that the plant
    does not have. Only a model or a cost that is not sound past the ranges is held there.
    """

    def __init__(self, modelled: ModelledTask) -> None:
        low, high, periodic = modelled.task.state.bounds(modelled.sample_states)
        margin = (RELEVANT_MARGIN * (high - low) * _is_sound_outside(modelled)).masked_fill(periodic, torch.inf)
        self._ranges = low.masked_fill(periodic, -torch.inf), high.masked_fill(periodic, torch.inf)
        self._ends = low - margin, high + margin
        moves = modelled.typical_move.masked_fill(modelled.typical_move == 0, 1) * (high - low)
        self._price = _LEAVING_COST * modelled.costs.typical / moves

    def held(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n state"]:
        return x.clamp(*self._ends)

    def is_past(self, x: Float[Tensor, "n state"]) -> Bool[Tensor, " n"]:
        return (x != x.clamp(*self._ranges)).any(-1)

    def cost(self, before: Tensor, after: Float[Tensor, "*batch state"]) -> Float[Tensor, "*batch"]:
        earlier, later = ((x - x.clamp(*self._ranges)).abs() for x in (before, after))
        return (later - earlier).clamp(min=0) @ self._price


def _is_sound_outside(modelled: ModelledTask) -> bool:
    """Whether the model stays finite and calm there, and the cost no lower than within the ranges.

    A learned model never counts as sound. It has few data there, and the policy would learn to use its errors.
    """
    if isinstance(modelled.model.inner, LearnedModel) or [*modelled.model.parameters()]:
        return False
    task, costs, inside = modelled.task, modelled.costs, modelled.task.state.scatter(_PROBES, modelled.device)
    low, high, _ = task.state.bounds(inside)
    x = inside + 2 * RELEVANT_MARGIN * (inside - (low + high) / 2)
    u = modelled.sample_actions.repeat(_PROBES // len(modelled.sample_actions), 1)
    try:
        moves, usual = (task.state.wrap(modelled.checked_model(each, u) - each).abs().amax(0) for each in (x, inside))
        lowest = task.step_cost(x).min() - costs.state_floor
    except InputError:
        return False
    return bool((moves <= (10 * usual).maximum(high - low)).all() and lowest >= min(costs.lowest, 0) - costs.negligible)
