"""A small fully connected network."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from lmgtorch.parts import Part


class Perceptron(nn.Module, Part):
    """Linear layers with SiLU between them.

    Args:
        sizes: The widths of the input, of each hidden layer and of the output.
        weights: Each layer's matrix, row by row, and then its bias.
    """

    name = "perceptron"

    def __init__(self, sizes: Sequence[int], weights: Float[Tensor, " weights"]) -> None:
        super().__init__()
        self.sizes, shapes = list(sizes), list(itertools.pairwise(sizes))
        pieces = weights.split([count for inputs, outputs in shapes for count in (inputs * outputs, outputs)])
        matrices = (piece.view(-1, inputs) for piece, (inputs, _) in zip(pieces[::2], shapes, strict=True))
        self.matrices, self.biases = (
            nn.ParameterList(nn.Parameter(each.clone(), requires_grad=False) for each in tensors)
            for tensors in (matrices, pieces[1::2])
        )

    @classmethod
    def untrained(
        cls, sizes: Sequence[int], output: Float[Tensor, " output"], generator: torch.Generator
    ) -> "Perceptron":
        """Random hidden layers, under a last layer that gives `output` for every input."""
        hidden = [
            (2 * torch.rand((inputs + 1) * outputs, generator=generator) - 1) * (3 / inputs) ** 0.5
            for inputs, outputs in itertools.pairwise(sizes[:-1])
        ]
        return cls(sizes, torch.cat([torch.cat(hidden).to(output), output.new_zeros(sizes[-2] * sizes[-1]), output]))

    @property
    def layers(self) -> list[tuple[Tensor, Tensor]]:
        # Indexing a ParameterList takes longer than a small layer does.
        return list(zip(self.matrices._parameters.values(), self.biases._parameters.values(), strict=True))  # type: ignore[arg-type]

    @property
    def weights(self) -> Float[Tensor, " weights"]:
        return torch.cat([each.detach().flatten() for layer in self.layers for each in layer])

    def forward(self, inputs: Float[Tensor, "n input"]) -> Float[Tensor, "n output"]:
        *hidden, last = self.layers
        for layer in hidden:
            inputs = functional.silu(functional.linear(inputs, *layer))
        return functional.linear(inputs, *last)

    def arguments(self) -> dict[str, Any]:
        return {"sizes": self.sizes, "weights": self.weights}
