"""The feedback controller that a solve returns."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, overload

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from lmgtorch import checks
from lmgtorch.basis.base import Basis
from lmgtorch.control.baseline import Baseline
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.errors import InputError, SolveError
from lmgtorch.game import Game
from lmgtorch.task import Horizon, System

Array = NDArray[np.float64]


class Diagnostics(NamedTuple):
    """How the solve went."""

    horizon: Horizon
    steps: int
    residual: float
    """Between the collocation states, as a fraction of the largest one-step cost."""


class Controller(nn.Module):
    """Maps states (..., state) to actions (..., action).

    A tensor gives a tensor of its own dtype and device. Anything else gives a float64 NumPy array.
    """

    weights: Tensor

    def __init__(
        self,
        system: System,
        game: Game,
        model: FrozenModel,
        basis: Basis,
        baseline: Baseline,
        weights: Tensor,
        average_cost: float,
        diagnostics: Diagnostics,
    ) -> None:
        super().__init__()
        self.system, self.state, self.action = system, system.state, system.action
        self.game, self.model, self.basis, self.baseline = game, model, basis, baseline
        self.register_buffer("weights", weights)
        self.average_cost = average_cost
        """ρ, the game's cost for one step. It is 0 with a goal or a discount."""
        self.diagnostics = diagnostics

    def forward(self, x: Tensor | ArrayLike) -> Tensor | Array:
        """The action (Eq. 12)."""
        return self._apply_to(x, self.unchecked_action)

    def unchecked_action(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n action"]:
        """`forward` for a batch that already has the controller's dtype and device. NaN passes through."""
        return self.baseline.control(self.model, self.game, self.basis, self.weights, x)

    @overload
    def value(self, x: Tensor) -> Tensor: ...
    @overload
    def value(self, x: ArrayLike) -> Array: ...
    def value(self, x: Tensor | ArrayLike) -> Tensor | Array:
        """v(x), of shape (...). With an average cost, its lowest value at a node is 0."""
        return self._apply_to(x, partial(self.basis.value, self.weights))

    def desirability(self, x: Tensor | ArrayLike) -> Tensor | Array:
        """z(x) = exp((α−1)·v(x)/λ). It underflows to 0 far from the target; `value` does not."""
        return self._apply_to(x, lambda batch: self.game.desirability(self.basis.value(self.weights, batch)))

    def disturbance(self, x: Tensor | ArrayLike) -> Tensor | Array:
        """What the game's adversary adds to the action (Eq. 9), in the action's units."""
        return self._apply_to(x, partial(self.baseline.disturbance, self.model, self.game, self.basis, self.weights))

    def cheapest_state(self) -> Float[Tensor, " state"]:
        """The node with the lowest v."""
        nodes = self.basis.nodes(self.weights.device)
        return nodes[self.value(nodes).argmin()]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `lmg.load`. One that is already there is replaced only by a complete new one."""
        from lmgtorch.control.file import write_controller  # noqa: PLC0415  (that module builds Controllers)

        write_controller(self, path)

    def extra_repr(self) -> str:
        return f"alpha={self.game.alpha:g}, temperature={self.game.temperature:g}, basis={self.basis}"

    def _apply_to(self, states: Tensor | ArrayLike, function: Callable[[Tensor], Tensor]) -> Tensor | Array:
        x = checks.as_tensor("the state", states)
        if x.shape[-1:] != (len(self.state),):
            names = ", ".join(self.state.names)
            raise InputError(f"a state has shape (..., {len(self.state)}) for {names}, not {tuple(x.shape)}")
        if not x.isfinite().all():
            raise InputError("the state holds a non-finite number, so no action can be given for it")
        batch = x.reshape(-1, len(self.state)).to(self.weights)
        result = torch.cat([function(part) for part in batch.split(self.basis.chunk_size // 16 + 1)])
        result = result.reshape(x.shape[:-1] + result.shape[1:]).to(
            x.device, x.dtype if x.is_floating_point() else None
        )
        if not result.isfinite().all():
            raise SolveError(
                "the controller has no finite answer at this state; check that it is within the task's ranges"
            )
        return result if isinstance(states, Tensor) else result.detach().numpy()
