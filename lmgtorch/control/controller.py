"""The feedback controller that a solve returns."""

import math
import os
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, overload

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from lmgtorch import checks
from lmgtorch.basis.base import Basis
from lmgtorch.control.baseline import Baseline
from lmgtorch.control.estimator import Estimator, Feedback, model_rate_change, smoothing_for
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.errors import InputError, SolveError
from lmgtorch.game import Game
from lmgtorch.plants.translation import Translation
from lmgtorch.task import Function, Horizon, System

Array = NDArray[np.float64]

_FEW = 8  # numbers, which Python checks sooner than torch


class Diagnostics(NamedTuple):
    """How the solve went."""

    horizon: Horizon
    steps: int
    residual: float
    """Between the collocation states, as a fraction of the largest one-step cost."""
    cut_at: int | None = None
    """The horizon in steps that was used in place of an endless one, if some states have no way back."""
    reaches_goal: float | None = None
    """With limits and a goal, the share of scattered states from which the controller gets there on its model."""


class Controller(nn.Module):
    """Maps states (..., state) to actions (..., action).

    A tensor gives a tensor of its own dtype and device. Anything else gives a float64 NumPy array.
    """

    weights: Tensor
    goal_nodes: Tensor
    """Which nodes lie in the goal, where the basis itself does not tell; otherwise empty."""

    def __init__(
        self,
        system: System,
        game: Game,
        model: FrozenModel,
        basis: Basis,
        baseline: Baseline,
        weights: Tensor,
        goal_nodes: Tensor,
        average_cost: float,
        diagnostics: Diagnostics,
    ) -> None:
        super().__init__()
        self.system, self.state, self.action = system, system.state, system.action
        self.game, self.model, self.basis, self.baseline = game, model, basis, baseline
        self.register_buffer("weights", weights)
        self.register_buffer("goal_nodes", goal_nodes)
        self.translation: Translation | None = None
        """How an environment's observations and actions relate to the task's, for `act`."""
        self.smoothing = [0.0] * len(system.sensing.rates)
        """For each rate, the share of an error that its estimator keeps from one step to the next."""
        self.average_cost = average_cost
        """ρ, the game's cost for one step. It is 0 with a goal or a discount."""
        self.diagnostics = diagnostics
        self._rows_at_once = basis.chunk_size // baseline.successor_count + 1

    def forward(self, x: Tensor | ArrayLike) -> Tensor | Array:
        """The action, within its limits."""
        return self._apply_to(x, self.unchecked_action, self.action.confine)

    def act(self, observation: ArrayLike) -> Any:
        """For a controller trained on a Gymnasium task: from its observation to what its `step` takes."""
        if self.translation is None:
            raise InputError("act() needs a controller trained on a Gymnasium task; call controller(state) instead")
        return self.translation.to_environment(self(self.translation.to_state(observation)))

    def start(self) -> Feedback:
        """For a rig: a function from sensor readings to the action, called once every dt. It estimates the rates."""
        return Feedback(self, Estimator(self.system, self.rate_change, self.smoothing))

    def expect_noise(self, noise: Mapping[str, float]) -> None:
        """Set the estimator's smoothing from the standard deviation of each position's readings."""
        self.smoothing = smoothing_for(self.system, self.rate_change, noise)

    def rate_change(self, x: Float[Tensor, "n state"], u: Float[Tensor, "n action"]) -> Float[Tensor, "n rate"]:
        """What the model adds to each rate in one step."""
        return model_rate_change(self.system, self.model, x.to(self.weights), u.to(self.weights)).to(x)

    def unchecked_action(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n action"]:
        """`forward` for a batch that already has the controller's dtype and device. NaN passes through."""
        return self.baseline.control(self.model, self.game, self.basis, self.weights, x)

    @overload
    def value(self, x: Tensor) -> Tensor: ...
    @overload
    def value(self, x: ArrayLike) -> Array: ...
    def value(self, x: Tensor | ArrayLike) -> Tensor | Array:
        """v(x), of shape (...). With an average cost, its lowest value at a node is 0."""
        return self._apply_to(x, self._value)

    def desirability(self, x: Tensor | ArrayLike) -> Tensor | Array:
        """z(x) = exp((α−1)·v(x)/λ). It underflows to 0 far from the target; `value` does not."""
        return self._apply_to(x, lambda batch: self.game.desirability(self._value(batch)))

    def disturbance(self, x: Tensor | ArrayLike) -> Tensor | Array:
        """What the game's adversary adds to the action (Eq. 9), in the action's units."""
        return self._apply_to(x, partial(self.baseline.disturbance, self.model, self.game, self.basis, self.weights))

    def cheapest_state(self) -> Float[Tensor, " state"]:
        """The node with the lowest v."""
        basis, rows = self.basis, torch.arange(self.basis.node_count, device=self.weights.device)
        nodes = partial(self.state.grid_rows, basis.node_counts)
        values = self.weights.new_empty(len(rows))
        for part in rows.split(basis.chunk_size):
            values[part] = self._value(nodes(part).to(values))
        return nodes(values.argmin()[None])[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `lmg.load`. One that is already there is replaced only by a complete new one."""
        from lmgtorch.control.file import write_controller  # noqa: PLC0415  (that module builds Controllers)

        write_controller(self, path)

    def extra_repr(self) -> str:
        return f"alpha={self.game.alpha:g}, temperature={self.game.temperature:g}, basis={self.basis}"

    def _value(self, x: Tensor) -> Tensor:
        value = self.basis.value(self.weights, x)
        if not len(self.goal_nodes):
            return value
        return value.masked_fill(self.goal_nodes[self.state.nearest_node(self.basis.node_counts, x)], 0)

    def _apply_to(
        self, states: Tensor | ArrayLike, function: Function, limit: Function | None = None
    ) -> Tensor | Array:
        x = checks.as_tensor("the state", states)
        if x.shape[-1:] != (len(self.state),):
            names = ", ".join(self.state.names)
            raise InputError(f"a state has shape (..., {len(self.state)}) for {names}, not {tuple(x.shape)}")
        if not _all_finite(x):
            raise InputError("the state holds a non-finite number, so no action can be given for it")
        # Inference mode takes a fifth off a control step.
        with torch.inference_mode(not x.requires_grad):
            batch, rows = x.reshape(-1, x.shape[-1]).to(self.weights), self._rows_at_once
            result = function(batch) if batch.shape[0] <= rows else torch.cat(list(map(function, batch.split(rows))))
            result = result.to(x.device, x.dtype if x.is_floating_point() else None)
            if not _all_finite(result):
                raise SolveError("the controller has no finite answer at this state; check the model and the ranges")
            if limit is not None:  # after the cast, since a mean or a rounding can pass a limit by one bit
                result = limit(result)
            result = result.reshape(x.shape[:-1] + result.shape[1:])
        return result.clone() if isinstance(states, Tensor) else result.numpy()


def _all_finite(values: Tensor) -> bool:
    if values.numel() <= _FEW:
        return all(map(math.isfinite, values.flatten().tolist()))
    return math.isfinite(values.sum(dtype=torch.float64).item())  # a third of the time of `isfinite().all()`
