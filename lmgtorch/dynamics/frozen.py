"""A dynamics model as a solver and a controller hold it."""

import copy
from collections.abc import Callable, Sequence
from typing import Self, TypeGuard, cast

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from lmgtorch import checks
from lmgtorch.dynamics.ensemble import Ensemble
from lmgtorch.dynamics.exact import Exact
from lmgtorch.dynamics.learned import ROWS_AT_ONCE, LearnedModel, on_all_pairs
from lmgtorch.dynamics.predictions import Prediction, as_prediction, is_uncertain, mean_of
from lmgtorch.dynamics.processes import memory_of
from lmgtorch.errors import InputError
from lmgtorch.task import System

Model = Callable[[Tensor, Tensor], Tensor]
"""Any module or function that maps (n, state) and (n, action) to the (n, state) next states.

It may also return any of the forms in `predictions`.
"""
Models = Model | Sequence[Model]
"""A list of models is an ensemble."""

# A grid spreads a state over a cell anyway, so less noise than this share of a range is not worth its nodes.
_LEAST_NOISE, _NOISE_PROBES = 0.002, 512


class FrozenModel(nn.Module):
    """A private copy of a model in evaluation mode, so that training the original later changes no controller.

    Calling it gives one next state, which for an uncertain model is the mean.
    """

    precision: Tensor

    def __init__(self, model: Models, system: System, device: torch.device) -> None:
        super().__init__()
        if is_list(model):
            model = Members(list(model), system, device)
        if isinstance(model, type) or not callable(model):
            raise InputError(f"the model must be a torch module or a function (x, u) -> next x, not {model!r}")
        if isinstance(model, nn.Module):
            model = moved(copy_of(model), device).eval()
            for parameter in model.parameters():  # a traced module has no `requires_grad_` of its own
                parameter.detach_()
        memory = memory_of(model)
        self.inner, self.system, self.state = model, system.system, system.state if memory is None else memory.state
        x, given, kinds = self.state.scatter(7, device), with_inputs(model, system), [isinstance(model, Ensemble)]
        u = system.random_actions(len(x), torch.Generator().manual_seed(0)).to(x)

        def mean(x: Tensor, u: Tensor) -> Tensor:
            kinds.append(is_uncertain(output := given(x, u)))
            return mean_of(output, x, self.state)

        checks.call_checked("the model", mean, tuple(x.shape), x, u)
        # An empty buffer remembers the model's dtype, and follows it through `.float()` and `.double()`.
        dtype = checks.call_in_own_precision("the model", mean, x, u)[1]
        self.register_buffer("precision", x.new_empty(0, dtype=dtype), persistent=False)
        self.is_probabilistic, self.members, self.noisy_axes = any(kinds), 1, list[int]()
        """`is_probabilistic` says whether it gives members or a variance, even if those come to nothing."""
        if self.is_probabilistic:
            self._survey(self.state.scatter(_NOISE_PROBES, device))

    @torch.no_grad()
    def _survey(self, x: Tensor) -> None:
        means, deviations = self.predict(x, self.system.random_actions(len(x), torch.Generator().manual_seed(0)).to(x))
        self.members, (low, high, _) = len(means), self.state.bounds(x)
        if deviations is not None:
            if not (deviations.isfinite() & (deviations >= 0)).all():
                raise InputError("the model returned a variance that is not finite; it must be so over the ranges")
            is_noisy = deviations.square().mean((0, 1)).sqrt() > _LEAST_NOISE * (high - low)
            self.noisy_axes = is_noisy.nonzero()[:, 0].tolist()

    @property
    def is_uncertain(self) -> bool:
        return self.members > 1 or bool(self.noisy_axes)

    @property
    def noise_nodes(self) -> int:
        return max(2 * len(self.noisy_axes), 1)

    def predict(self, x: Float[Tensor, "*members n state"], u: Float[Tensor, "*members n action"]) -> Prediction:
        """What each member says. With a leading axis, each gets rows of its own."""
        if not torch.compiler.is_exporting() and x.shape[-2] > (rows := _rows_at_once(x)):
            means, deviations = zip(*map(self.predict, x.split(rows, -2), u.split(rows, -2)), strict=True)
            return Prediction(torch.cat(means, 1), None if deviations[0] is None else torch.cat(deviations, 1))
        inner = self.inner
        if isinstance(inner, Ensemble | Members):
            u = self.system.with_usual_exogenous(u.flatten(0, -2)).unflatten(0, u.shape[:-1])
            prediction = inner.predict(x, u)
        elif x.ndim == 3:
            of_all = (
                each if each is None else each.unflatten(1, x.shape[:2])
                for each in self.predict(x.flatten(0, 1), u.flatten(0, 1))
            )
            prediction = Prediction(*(each if each is None else each.diagonal().movedim(-1, 0) for each in of_all))  # type: ignore[arg-type]
        else:
            prediction = as_prediction(self._output(x, u), x)
        return Prediction(
            prediction.means.to(x), None if prediction.deviations is None else prediction.deviations.to(x)
        )

    def each_outcome(self, x: Float[Tensor, "outcomes*n state"], u: Tensor) -> Float[Tensor, "outcomes*n state"]:
        """The rows are in blocks, one for each node of each member's noise. The nodes have its mean and variance."""
        if not self.is_uncertain:
            return self.forward(x, u)
        means, deviations = self.predict(*(each.unflatten(0, (self.members, -1)) for each in (x, u)))
        if deviations is None or not self.noisy_axes:
            return means.flatten(0, 1)
        directions = torch.eye(x.shape[-1]).to(x)[self.noisy_axes] * len(self.noisy_axes) ** 0.5
        noise = deviations.unflatten(1, (self.noise_nodes, -1)) * torch.cat([directions, -directions])[:, None]
        return means.add(noise.flatten(1, 2)).flatten(0, 1)

    def member(self, index: int | Int[Tensor, " n"]) -> Model:
        """One member without its noise, or one for each row."""
        return lambda x, u: self.predict(x, u).means[index, torch.arange(len(x), device=x.device)]

    def forward(self, x: Float[Tensor, "n state"], u: Float[Tensor, "n action"]) -> Float[Tensor, "n state"]:
        if not torch.compiler.is_exporting() and x.shape[0] > (rows := _rows_at_once(x)):
            return torch.cat(list(map(self.forward, x.split(rows), u.split(rows))))
        inner, dtype = self.inner, self.precision.dtype
        if self.system.exogenous is not None:
            u = self.system.with_usual_exogenous(u)
        if _is_built_in(inner) and x.dtype == dtype:
            return inner.advance(x, u)
        return torch.as_tensor(mean_of(self._output(x, u), x, self.state)).to(x)

    def _output(self, x: Tensor, u: Tensor) -> Tensor:
        if torch.is_inference_mode_enabled():  # a user's model may use autograd, as a Hamiltonian network does
            with torch.inference_mode(False), torch.no_grad():
                return self._output(x, u)
        dtype = self.precision.dtype
        return with_inputs(self.inner, self.system)(self.state.wrap(x).to(dtype, copy=True), u.to(dtype, copy=True))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Behind `to`, `cpu` and `float`, which by themselves reach only parameters and buffers."""
        _convert_plain_tensors(self, fn)
        return cast(Self, super()._apply(fn, recurse))  # type: ignore[no-untyped-call]

    def try_each(self, x: Float[Tensor, "n state"], u: Float[Tensor, "k action"]) -> Float[Tensor, "n k state"]:
        inner = self.inner
        if not (_is_built_in(inner) and x.dtype == self.precision.dtype):
            return on_all_pairs(self.forward, x, u)
        rows, u = _rows_at_once(x) // u.shape[0] + 1, self.system.with_usual_exogenous(u)
        if not torch.compiler.is_exporting() and x.shape[0] > rows:
            return torch.cat([inner.advance_each(part, u) for part in x.split(rows)])
        return inner.advance_each(x, u)


class Members(nn.Module):
    """A list of models as one."""

    def __init__(self, models: Sequence[Model], system: System, device: torch.device) -> None:
        super().__init__()
        if not models:
            raise InputError("the list of models is empty")
        self.frozen, self.system = [], system.system
        for number, model in enumerate(models, start=1):
            try:
                if memory_of(model) is not None:
                    raise InputError("a model with memory cannot be a member")
                self.frozen.append(FrozenModel(model, system, device))
            except InputError as error:
                raise InputError(f"member {number} of {len(models)} does not fit the task: {error}") from error
        self.models = nn.ModuleList(self.frozen)

    def forward(self, x: Tensor, u: Tensor, exogenous: Tensor | None = None) -> Prediction:
        return self.predict(x, u if exogenous is None else torch.cat([u, exogenous], dim=-1))

    def predict(self, x: Tensor, u: Tensor) -> Prediction:
        counts = [each.members for each in self.frozen]
        xs, us = (each.split(counts) if each.ndim == 3 else [each] * len(counts) for each in (x, u))
        parts = [each.predict(*own) for each, *own in zip(self.frozen, xs, us, strict=True)]
        means = torch.cat([each.means for each in parts])
        if all(each.deviations is None for each in parts):
            return Prediction(means, None)
        return Prediction(means, torch.cat([0 * own if noise is None else noise for own, noise in parts]))


def is_list(model: object) -> TypeGuard[Sequence[Model]]:
    """A ModuleList with a `forward` of its own is one model."""
    return isinstance(model, list | tuple) or (
        isinstance(model, nn.ModuleList) and type(model).forward is nn.Module.forward
    )


def with_inputs(model: Model, system: System) -> Model:
    """The model as a function of the state and of all inputs. It gets the measured ones as its signature asks."""
    if system.setpoint is None and system.exogenous is None:
        return model
    called = system.with_keywords(model, model.plant.dynamics if isinstance(model, Exact) else None)

    def split(x: Tensor, inputs: Tensor) -> Tensor:
        u, exogenous = system.with_usual_exogenous(inputs).tensor_split([len(system.action)], dim=1)
        return called(x, u, exogenous=exogenous)

    return split


def _rows_at_once(x: Tensor) -> int:
    """A CPU wants them in its cache, and a GPU enough to be busy."""
    return ROWS_AT_ONCE if x.is_cpu else 64 * ROWS_AT_ONCE


def _is_built_in(model: Model) -> TypeGuard[LearnedModel]:
    """Such a model is periodic, and leaves its inputs alone."""
    return getattr(type(model), "forward", None) is LearnedModel.forward


def moved(module: nn.Module, device: torch.device) -> nn.Module:
    """In place, and with the tensors that it holds in plain attributes."""
    _convert_plain_tensors(module, lambda tensor: tensor.to(device))
    return module.to(device)


def _convert_plain_tensors(module: nn.Module, convert: Callable[[Tensor], Tensor]) -> None:
    for part in module.modules():
        vars(part).update({name: convert(each) for name, each in vars(part).items() if isinstance(each, Tensor)})


def copy_of(module: nn.Module) -> nn.Module:
    """A deep copy, also of a module that holds computed tensors, as weight normalisation makes it do."""
    held = (value for part in module.modules() for value in vars(part).values() if isinstance(value, Tensor))
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in held if not tensor.is_leaf})
