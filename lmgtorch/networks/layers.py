"""A stack of layers for a network that is fitted to data."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_LINEAR = partial(nn.Linear, dtype=torch.float64)


def layers(sizes: Sequence[int], linear: Callable[[int, int], Any] = _LINEAR) -> nn.Sequential:
    """It gives 0 until it is trained. Its activation is smooth, because solvers differentiate it."""
    *inner, last = (linear(a, b) for a, b in itertools.pairwise(sizes))
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(*itertools.chain.from_iterable((layer, nn.SiLU()) for layer in inner), last)


def through(network: nn.Sequential, inputs: Tensor) -> Tensor:
    """The network in the precision of its inputs, whatever that of its weights is."""
    for layer in network:
        if isinstance(layer, nn.Linear):
            inputs = functional.linear(inputs, layer.weight.to(inputs), layer.bias.to(inputs))
        else:
            inputs = layer.forward(inputs)
    return inputs


class StackedLinear(nn.Module):
    """Independent layers side by side, from (copies, n, inputs) to (copies, n, outputs)."""

    def __init__(self, copies: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter((2 * torch.rand(shape, dtype=torch.float64) - 1) / inputs**0.5)
            for shape in ((copies, outputs, inputs), (copies, outputs))
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias[:, None].to(inputs), inputs, self.weight.mT.to(inputs))
