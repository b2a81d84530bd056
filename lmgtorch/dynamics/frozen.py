"""A dynamics model as a solver and a controller hold it."""

import copy
from collections.abc import Callable
from typing import Self, TypeGuard, cast

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch import checks
from lmgtorch.dynamics.exact import Exact
from lmgtorch.dynamics.learned import ROWS_AT_ONCE, LearnedModel, on_all_pairs
from lmgtorch.dynamics.processes import memory_of
from lmgtorch.errors import InputError
from lmgtorch.task import System

Model = Callable[[Tensor, Tensor], Tensor]
"""Any module or function that maps (n, state) and (n, action) to the (n, state) next states."""


class FrozenModel(nn.Module):
    """A private copy of a model in evaluation mode, so that training the original later changes no controller."""

    precision: Tensor

    def __init__(self, model: Model, system: System, device: torch.device) -> None:
        super().__init__()
        if isinstance(model, type) or not callable(model):
            raise InputError(f"the model must be a torch module or a function (x, u) -> next x, not {model!r}")
        if isinstance(model, nn.Module):
            model = copy_of(model).to(device).eval()
            _convert_plain_tensors(model, lambda tensor: tensor.to(device))
            for parameter in model.parameters():  # a traced module has no `requires_grad_` of its own
                parameter.detach_()
        memory = memory_of(model)
        self.inner, self.system, self.state = model, system.system, system.state if memory is None else memory.state
        x, model = self.state.scatter(7, device), with_inputs(model, system)
        u = system.random_actions(len(x), torch.Generator().manual_seed(0)).to(x)
        checks.call_checked("the model", model, tuple(x.shape), x, u)
        # An empty buffer remembers the model's dtype, and follows it through `.float()` and `.double()`.
        dtype = checks.call_in_own_precision("the model", model, x, u)[1]
        self.register_buffer("precision", x.new_empty(0, dtype=dtype), persistent=False)

    def forward(self, x: Float[Tensor, "n state"], u: Float[Tensor, "n action"]) -> Float[Tensor, "n state"]:
        if not torch.compiler.is_exporting() and x.shape[0] > (rows := _rows_at_once(x)):
            return torch.cat(list(map(self.forward, x.split(rows), u.split(rows))))
        inner, dtype = self.inner, self.precision.dtype
        if self.system.exogenous is not None:
            u = self.system.with_usual_exogenous(u)
        if _is_built_in(inner) and x.dtype == dtype:
            return inner.advance(x, u)
        return torch.as_tensor(
            with_inputs(inner, self.system)(self.state.wrap(x).to(dtype, copy=True), u.to(dtype, copy=True))
        ).to(x)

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


def _convert_plain_tensors(module: nn.Module, convert: Callable[[Tensor], Tensor]) -> None:
    for part in module.modules():
        vars(part).update({name: convert(each) for name, each in vars(part).items() if isinstance(each, Tensor)})


def copy_of(module: nn.Module) -> nn.Module:
    """A deep copy, also of a module that holds computed tensors, as weight normalisation makes it do."""
    held = (value for part in module.modules() for value in vars(part).values() if isinstance(value, Tensor))
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in held if not tensor.is_leaf})
