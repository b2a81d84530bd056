"""What the learned models share: each predicts the change of state, and knows its own held-out error."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from lmgtorch import hardware, seeds
from lmgtorch.data.collect import RELEVANT_MARGIN
from lmgtorch.data.transitions import FOLDS, Transitions
from lmgtorch.errors import InputError
from lmgtorch.task import System

_ROWS_PER_COEFFICIENT = 5
_BYTES_PER_NUMBER = 64  # with the copies that a fit makes
_MOST_ROWS_REFITTED = 100_000
_SAMPLE_ROWS = 12_500
# A model's inner layers can be hundreds of times wider than a state.
ROWS_AT_ONCE = 4096


class FitStep(NamedTuple):
    """What `callback` is given during a fit. A loss is the mean squared error over the variance of Δx."""

    step: int
    training_loss: float
    held_out_loss: float


FitCallback = Callable[[FitStep], None]


class LearnedModel(nn.Module, ABC):
    """`model(x, u)` is the next state. Only the spaces of the task are used, never its plant."""

    most_refits: ClassVar[int] = 2
    """How often a fit is repeated without its outliers."""
    lags = False
    """Whether it was fitted to the actions of one period earlier. The controller's estimator then does the same."""
    held_out_rmse: Tensor
    rows_used: Tensor
    """How many rows the fit kept. The rest were far outside the ranges, or outliers."""
    data_starts: Tensor
    """States at which the data's episodes began. They are the check's default starts, and are not stored."""
    data_states: Tensor
    """A sample of the data's states, near which the neural solver trusts the model. They are not stored."""
    input_mean: Tensor
    input_scale: Tensor

    def __init__(self, task: System) -> None:
        super().__init__()
        self.system = task.driven
        self._declare("held_out_rmse", "input_mean", "input_scale")
        self.register_buffer("rows_used", torch.tensor(0))
        for name in ("data_starts", "data_states"):
            self.register_buffer(name, torch.empty(0, dtype=torch.float64), persistent=False)
        self.register_load_state_dict_pre_hook(_take_fitted_shapes)  # type: ignore[no-untyped-call]

    @property
    def held_out_error(self) -> dict[str, float]:
        """For each state component, the one-step RMSE on data that the fit did not see."""
        self._require_fitted()
        return dict(zip(self.system.state.names, self.held_out_rmse.tolist(), strict=True))

    def fit(self, data: Transitions, *, seed: int = 0, callback: FitCallback | None = None) -> Self:
        """Fit afresh, and return the model. If a few rows are outliers, fit again without them."""
        self.forget(seed)
        return self.fit_further(data, None, seed=seed, callback=callback)

    def fit_further(
        self,
        data: Transitions,
        held_out: Bool[Tensor, " n"] | None,
        *,
        seed: int = 0,
        callback: FitCallback | None = None,
    ) -> Self:
        """As `fit`, but a network starts from the weights that it has. `held_out` marks rows that it has never seen."""
        used, held_out = learnable_part(self.system, data), held_out_rows(self.system, data, held_out)
        needed = _BYTES_PER_NUMBER * sum(table.numel() for table in (used.state, used.action, used.next_state))
        hardware.require_memory(needed, f"a fit to {len(used):,} steps", "use fewer, or raise solver.memory_gb")
        self.to("cpu", torch.float64)
        self.remember_states(used)
        self.held_out_rmse, steps = torch.empty(0, dtype=torch.float64), [0]

        def report(step: FitStep, after: int) -> None:
            steps.append(after + step.step)
            if callback is not None:
                callback(step._replace(step=steps[-1]))

        def fit_to(rows: Tensor, *, afresh: bool = True) -> Tensor:
            part, fit = used[rows], self._fit if afresh else self._fit_to_more
            if afresh:
                inputs = self._raw_inputs(part.state, part.action)
                self.input_mean, self.input_scale = inputs.mean(0), spread(inputs)
            change = self.system.state.wrap(part.next_state - part.state)
            return fit(part, change, held_out[rows], seeds.stream(seed, "fit"), partial(report, after=steps[-1]))

        rows = torch.arange(len(used))
        if len(rows) > _MOST_ROWS_REFITTED:  # a sample finds the outliers, so that all rows are fitted only once
            fit_to(sample := sample_of(len(rows)))
            outliers = self._missed(used)
            rmse = fit_to(rows := rows[~outliers], afresh=bool(outliers[sample].any()))
        else:
            rmse = fit_to(rows)
            for _ in range(self.most_refits):
                if not (outliers := self._missed(used[rows])).any():
                    break
                rmse = fit_to(rows := rows[~outliers])
        self.held_out_rmse, self.rows_used = rmse, torch.tensor(len(rows))
        return self

    def forward(
        self, x: Float[Tensor, "*batch state"], u: Float[Tensor, "*batch action"], exogenous: Tensor | None = None
    ) -> Float[Tensor, "*batch state"]:
        self._require_fitted()
        u = torch.cat([u, exogenous], dim=-1) if exogenous is not None and exogenous.numel() else u
        state, action = self.system.state, self.system.action
        if x.shape[-1:] != (len(state),) or u.shape != (*x.shape[:-1], len(action)):
            given = f"{tuple(x.shape)} and {tuple(u.shape)}"
            raise InputError(f"the model takes shapes (..., {len(state)}) and (..., {len(action)}), not {given}")
        dtype = self.input_mean.dtype
        return state.wrap(self.advance(x.to(dtype), u.to(dtype))).to(x.dtype)

    def advance(self, x: Tensor, u: Tensor) -> Tensor:
        """`forward` without its checks and casts, and with angles left unwrapped."""
        return x + self._change(x, u)

    def advance_each(self, x: Float[Tensor, "n state"], u: Float[Tensor, "k action"]) -> Float[Tensor, "n k state"]:
        """`advance` for every action from every state."""
        return on_all_pairs(self.advance, x, u)

    def arguments(self) -> dict[str, Any]:
        """What rebuilds the module, given the task."""
        return {}

    def remember_states(self, data: Transitions) -> None:
        self.data_starts, self.data_states = data.typical_starts(), data.state[:: len(data) // ROWS_AT_ONCE + 1].clone()

    def with_ranges_of(self, task: System) -> Self:
        """A copy to fit further, for a task that has the same axes."""
        model = copy.deepcopy(self)
        model.system = task.driven
        return model

    def forget(self, seed: int) -> None:
        """Drop whatever `fit_further` would build on."""

    @abstractmethod
    def _fit(
        self, data: Transitions, change: Tensor, held_out: Tensor, seed: int, callback: FitCallback
    ) -> Float[Tensor, " state"]:
        """Fit `_change`, and return the held-out RMSE. A model that cross-validates has no use for `held_out`."""

    def _fit_to_more(
        self, data: Transitions, change: Tensor, held_out: Tensor, seed: int, callback: FitCallback
    ) -> Tensor:
        """After a fit to a sample of these data. What was chosen on the sample may be kept."""
        return self._fit(data, change, held_out, seed, callback)

    @abstractmethod
    def _change(self, x: Tensor, u: Tensor) -> Tensor: ...

    @torch.no_grad()
    def _missed(self, data: Transitions) -> Bool[Tensor, " n"]:
        change = self.system.state.wrap(data.next_state - data.state)
        chunks = map(self._change, data.state.split(ROWS_AT_ONCE), data.action.split(ROWS_AT_ONCE))
        return _outliers((torch.cat(list(chunks)) - change) / spread(change))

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


def on_all_pairs(
    model: Callable[[Tensor, Tensor], Tensor], x: Float[Tensor, "n state"], u: Float[Tensor, "k action"]
) -> Float[Tensor, "n k state"]:
    rows, count = x.shape[0], u.shape[0]  # len() would fix the batch size of an export
    states = model(x.unsqueeze(1).expand(-1, count, -1).flatten(0, 1), u.expand(rows, -1, -1).flatten(0, 1))
    return states.reshape(rows, count, x.shape[-1])


def sample_of(rows: int) -> Int[Tensor, " n"]:
    """Row numbers in time order. They are random, since a fixed stride could miss every pulse of a periodic input."""
    return torch.randperm(rows, generator=torch.Generator().manual_seed(0))[:_SAMPLE_ROWS].sort().values


def spread(table: Float[Tensor, "n dim"]) -> Float[Tensor, " dim"]:
    """Each column's standard deviation, or 1 where it is constant, so that it can be divided by."""
    deviation = table.std(0)
    return torch.where(deviation > 1e-12 * table.abs().amax(0), deviation, 1.0)


def learnable_part(system: System, data: Transitions) -> Transitions:
    """The rows in or near the ranges. Those from far outside would dominate a fit that no controller needs there."""
    system = system.driven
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
            f"too little data: {len(data)} transitions, and this task needs at least {fewest}; gather more"
        )
    near = data[_is_near(system, data)]
    if len(near) < fewest:
        raise InputError(
            f"too little data near the declared ranges: {len(near)} of {len(data)} transitions, and this task needs "
            f"at least {fewest}; check the ranges and the units"
        )
    for name, column in zip(system.action.names, near.action.T, strict=True):
        if column.min() == column.max():
            raise InputError(f"{name!r} never varies in the data, so its effect cannot be learned; vary it")
    return near


def held_out_rows(system: System, data: Transitions, marked: Bool[Tensor, " n"] | None) -> Bool[Tensor, " near"]:
    """Among the rows of `learnable_part`: the marked ones, or else a fifth."""
    is_near = _is_near(system, data)
    return data[is_near].random_blocks(1 / FOLDS, seed=0) if marked is None else marked[is_near]


def _is_near(system: System, data: Transitions) -> Bool[Tensor, " n"]:
    """A step that leaps far out, as an Euler angle does at its singularity, would set the scale of the whole fit."""
    return system.state.contains(data.state, RELEVANT_MARGIN) & system.state.contains(
        data.next_state, 2 * RELEVANT_MARGIN
    )


def _outliers(errors: Float[Tensor, "n state"]) -> Bool[Tensor, " n"]:
    """Rows that the fit misses by far more than nearly all others, and by enough to matter.

    A bump against a stop or a sensor's glitch is one row, but least squares spread it over the whole model.
    """
    sizes = errors.abs()
    typical = sizes.kthvalue(math.ceil(0.95 * len(sizes)), dim=0).values
    return ((sizes > 10 * typical) & (sizes > 0.1)).any(-1)


def _take_fitted_shapes(module: nn.Module, tensors: Mapping[str, Tensor], prefix: str, *_: object) -> None:
    """Let a fresh model load a fitted one's `state_dict`."""
    for name, buffer in list(module.named_buffers(recurse=False)):
        if prefix + name in tensors:
            setattr(module, name, buffer.new_empty(tensors[prefix + name].shape))
