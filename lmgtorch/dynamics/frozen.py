"""A dynamics model as a solver and a controller hold it."""

import copy
from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch import checks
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
            model = copy.deepcopy(model).to(device).eval().requires_grad_(False)
        self.inner, self.state = model, system.state
        x = system.state.scatter(7, device)
        u = x.new_zeros(len(x), len(system.action))
        checks.call_checked("the model", model, tuple(x.shape), x, u)
        # An empty buffer remembers the model's dtype, and follows it through `.float()` and `.double()`.
        dtype = checks.call_in_own_precision("the model", model, x, u)[1]
        self.register_buffer("precision", x.new_empty(0, dtype=dtype), persistent=False)

    def forward(self, x: Float[Tensor, "n state"], u: Float[Tensor, "n action"]) -> Float[Tensor, "n state"]:
        inputs = (tensor.to(self.precision.dtype, copy=True) for tensor in (self.state.wrap(x), u))
        return torch.as_tensor(self.inner(*inputs)).to(x)
