"""What the learned models share: each predicts the change of state, and knows its own held-out error."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch import seeds
from lmgtorch.data.transitions import Transitions
from lmgtorch.errors import InputError
from lmgtorch.task import System

_ROWS_PER_COEFFICIENT = 5


class FitStep(NamedTuple):
    """What `callback` is given during a fit. A loss is the mean squared error over the variance of Δx."""

    step: int
    training_loss: float
    held_out_loss: float


FitCallback = Callable[[FitStep], None]


class LearnedModel(nn.Module, ABC):
    """`model(x, u)` is the next state. Only the spaces of the task are used, never its plant."""

    held_out_rmse: Tensor
    input_mean: Tensor
    input_scale: Tensor

    def __init__(self, task: System) -> None:
        super().__init__()
        self.system = task.system
        self._declare("held_out_rmse", "input_mean", "input_scale")
        self.register_load_state_dict_pre_hook(_take_fitted_shapes)  # type: ignore[no-untyped-call]

    @property
    def held_out_error(self) -> dict[str, float]:
        """For each state component, the one-step RMSE on data that the fit did not see."""
        self._require_fitted()
        return dict(zip(self.system.state.names, self.held_out_rmse.tolist(), strict=True))

    def fit(self, data: Transitions, *, seed: int = 0, callback: FitCallback | None = None) -> Self:
        """Fit afresh, on the CPU, and return the model."""
        require_learnable(self.system, data)
        self.to("cpu", torch.float64)
        self.held_out_rmse = torch.empty(0, dtype=torch.float64)
        inputs = self._raw_inputs(data.state, data.action)
        self.input_mean, self.input_scale = inputs.mean(0), spread(inputs)
        change = self.system.state.wrap(data.next_state - data.state)
        self.held_out_rmse = self._fit(data, change, seeds.stream(seed, "fit"), callback or (lambda step: None))
        return self

    def forward(
        self, x: Float[Tensor, "*batch state"], u: Float[Tensor, "*batch action"]
    ) -> Float[Tensor, "*batch state"]:
        self._require_fitted()
        state, action = self.system.state, self.system.action
        if x.shape[-1:] != (len(state),) or u.shape != (*x.shape[:-1], len(action)):
            given = f"{tuple(x.shape)} and {tuple(u.shape)}"
            raise InputError(f"the model takes shapes (..., {len(state)}) and (..., {len(action)}), not {given}")
        dtype = self.input_mean.dtype
        return state.wrap(x + self._change(x.to(dtype), u.to(dtype)).to(x.dtype))

    def arguments(self) -> dict[str, Any]:
        """What rebuilds the module, given the task."""
        return {}

    @abstractmethod
    def _fit(self, data: Transitions, change: Tensor, seed: int, callback: FitCallback) -> Float[Tensor, " state"]:
        """Fit `_change`, and return the held-out RMSE."""

    @abstractmethod
    def _change(self, x: Tensor, u: Tensor) -> Tensor: ...

    def _raw_inputs(self, x: Tensor, u: Tensor) -> Tensor:
        return torch.cat([self.system.state.embed(x), u], dim=-1)

    def _inputs(self, x: Tensor, u: Tensor) -> Tensor:
        """State then action, standardised."""
        return (self._raw_inputs(x, u) - self.input_mean) / self.input_scale

    def _declare(self, *names: str) -> None:
        """Buffers that get their shape from the fit."""
        for name in names:
            self.register_buffer(name, torch.empty(0, dtype=torch.float64))

    def _require_fitted(self) -> None:
        if not self.held_out_rmse.numel():
            raise InputError(f"this {type(self).__name__} model is not fitted; call .fit(data) first")


def spread(table: Float[Tensor, "n dim"]) -> Float[Tensor, " dim"]:
    """Each column's standard deviation, or 1 where it is constant, so that it can be divided by."""
    deviation = table.std(0)
    return torch.where(deviation > 1e-12 * table.abs().amax(0), deviation, 1.0)


def require_learnable(system: System, data: Transitions) -> None:
    if not isinstance(data, Transitions):
        raise InputError(f"fit needs lmg.Transitions(state, action, next_state), not {type(data).__name__}")
    for kind, table, space in (("state", data.state, system.state), ("action", data.action, system.action)):
        if table.shape[1] != len(space):
            names = ", ".join(space.names)
            raise InputError(
                f"the data's {kind} has shape {tuple(table.shape)}, but the task needs (n, {len(space)}) for {names}"
            )
    fewest = _ROWS_PER_COEFFICIENT * (len(system.state) + len(system.state.angles) + len(system.action) + 1)
    if len(data) < fewest:
        raise InputError(
            f"too little data: {len(data)} transitions, and this task needs at least {fewest}; raise data.steps"
        )
    for name, column in zip(system.action.names, data.action.T, strict=True):
        if column.min() == column.max():
            raise InputError(f"the action {name!r} never varies in the data, so its effect cannot be learned; vary it")


def _take_fitted_shapes(module: nn.Module, tensors: Mapping[str, Tensor], prefix: str, *_: object) -> None:
    """Let a fresh model load a fitted one's `state_dict`."""
    for name, buffer in list(module.named_buffers(recurse=False)):
        if prefix + name in tensors:
            setattr(module, name, buffer.new_empty(tensors[prefix + name].shape))
