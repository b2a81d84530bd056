"""The model and the cost as functions of one vector z = (x, u), with each range scaled to [−1, 1].

Derivatives are taken by central differences, since a user's functions need not be differentiable by torch.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.solvers.modelled_task import ModelledTask
from lmgtorch.space import Choice

# A Gaussian action has no limits, so this many standard deviations of its baseline take their place.
_DEVIATIONS = 3


class Expansion(NamedTuple):
    """To first order at one z."""

    drift: Float[Tensor, " state"]
    jacobian: Float[Tensor, "state size"]
    """Of the drift."""
    gradient: Float[Tensor, " size"]
    """Of the cost."""


class ScaledSystem:
    """Args:
    price: Adds price·u² for each action to the cost. Gaussian actions have this in place of an action cost.
    """

    def __init__(self, modelled: ModelledTask, price: Float[Tensor, " action"] | None = None) -> None:
        task, x = modelled.task, modelled.sample_states
        self.modelled, self.task, self._price = modelled, task, price
        self.states, self.size = len(task.state), len(task.state) + len(task.action)
        low, high = (torch.cat([task.state.bounds(x)[end], task.action.bounds(x)[end]]) for end in (0, 1))
        if not task.bounded:
            high[self.states :] = _DEVIATIONS * x.new_tensor(task.action.sigmas) / math.sqrt(task.dt)
            low[self.states :] = -high[self.states :]
        self.centre, self.half_width = (low + high) / 2, (high - low) / 2
        magnitude = 1 + float((self.centre / self.half_width).abs().max())
        self.model_rounding = torch.finfo(modelled.model.precision.dtype).eps * magnitude
        self._cost_rounding = modelled.costs.rounding / modelled.costs.scale * magnitude

    def unscaled(self, z: Float[Tensor, "*batch size"]) -> tuple[Tensor, Tensor]:
        x, u = (self.centre + self.half_width * z).tensor_split([self.states], dim=-1)
        return x, u

    def scaled(self, x: Tensor, u: Tensor) -> Float[Tensor, "*batch size"]:
        return (torch.cat([x, u], dim=-1) - self.centre) / self.half_width

    def drift(self, z: Float[Tensor, "n size"]) -> Float[Tensor, "n state"]:
        """The change of the scaled state in one step."""
        x, u = self.unscaled(z)
        change = self._between_choices(lambda u: self.task.state.wrap(self.modelled.checked_model(x, u) - x), u)
        return change / self.half_width[: self.states]

    def cost(self, z: Float[Tensor, "n size"]) -> Float[Tensor, " n"]:
        return self.modelled.costs.of_states(self.unscaled(z)[0]) + self.action_cost(z)

    def action_cost(self, z: Float[Tensor, "n size"]) -> Float[Tensor, " n"]:
        x, u = self.unscaled(z)
        if self._price is not None:
            return u.square() @ self._price
        return self._between_choices(lambda u: self.modelled.costs.of_actions(x, u)[:, None], u)[:, 0]

    def expansion(self, z: Float[Tensor, " size"]) -> Expansion:
        gradient = _jacobian(lambda z: self.cost(z)[:, None], z, self._cost_rounding ** (1 / 3))[0]
        return Expansion(self.drift(z[None])[0], _jacobian(self.drift, z, self.model_rounding ** (1 / 3)), gradient)

    def curvature(self, z: Float[Tensor, " size"], slope: Float[Tensor, " state"]) -> Float[Tensor, "size size"]:
        """The second derivatives of cost + slope·drift. The model's count where v has a slope at the rest point."""
        of_states = _hessian(lambda z: self.modelled.costs.of_states(self.unscaled(z)[0]), z, self._cost_rounding**0.25)
        of_model = _hessian(lambda z: self.drift(z) @ slope, z, self.model_rounding**0.25)
        return of_states + self.action_curvature(z) + of_model

    def action_curvature(self, z: Float[Tensor, " size"]) -> Float[Tensor, "size size"]:
        return _hessian(self.action_cost, z, self._cost_rounding**0.25)

    def _between_choices(self, function: Callable[[Tensor], Tensor], u: Tensor, first: int = 0) -> Tensor:
        """A value between two choices stands for switching between them, so only listed values are ever passed on."""
        for index, axis in list(enumerate(self.task.action.axes))[first:]:
            if isinstance(axis, Choice):
                values = u.new_tensor(sorted(axis.values))
                upper = torch.searchsorted(values, u[:, index].contiguous()).clamp(1, len(values) - 1)
                below, above, ends = u.clone(), u.clone(), (values[upper - 1], values[upper])
                below[:, index], above[:, index] = ends
                low, high = (self._between_choices(function, each, index + 1) for each in (below, above))
                return low.lerp(high, ((u[:, index] - ends[0]) / (ends[1] - ends[0]))[:, None])
        return function(u)


def _jacobian(function: Callable[[Tensor], Tensor], z: Tensor, step: float) -> Tensor:
    steps = step * torch.eye(len(z)).to(z)
    ahead, behind = function(_clear_of_ends(z, step) + torch.cat([steps, -steps])).chunk(2)
    return ((ahead - behind) / (2 * step)).T


def _hessian(function: Callable[[Tensor], Tensor], z: Tensor, step: float) -> Tensor:
    signed = step * torch.stack([torch.eye(len(z)), -torch.eye(len(z))]).to(z)
    offsets = signed[:, None, :, None] + signed[None, :, None, :]
    values = function(_clear_of_ends(z, 2 * step) + offsets.reshape(-1, len(z))).view(offsets.shape[:-1])
    return ((values[0, 0] - values[0, 1]) - (values[1, 0] - values[1, 1])) / (2 * step) ** 2


def _clear_of_ends(z: Tensor, margin: float) -> Tensor:
    """A function need not be defined past the ranges, so differences at a range's end are taken just inside it."""
    return torch.where(z.abs() == 1, z * (1 - margin), z)
