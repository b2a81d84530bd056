"""The SOAP optimiser (Vyas et al., 2024) for the layers of a small network.

It is Adam in the eigenbases of each layer's gradient covariances, G·Gᵀ and Gᵀ·G. With Adam itself, a controller is
found and lost again. A layer's bias is one more column of its matrix.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

_MOMENTUM, _SQUARES, _COVARIANCE = 0.9, 0.99, 0.97
_STEPS_A_BASIS, WARM_UP = 20, 10

Layers = Sequence[tuple[Tensor, Tensor]]
"""Each layer's matrix and bias. With a leading axis, they are those of independent copies."""


class Soap:
    def __init__(self, layers: Layers, warm_up_steps: int = WARM_UP) -> None:
        self._warm_up_steps = warm_up_steps
        self._layers, self._steps = [_Layer(*layer) for layer in layers], torch.tensor(0)
        self._weights = [each for layer in layers for each in layer]

    @property
    def state(self) -> list[Tensor]:
        return [self._steps, *(each for layer in self._layers for each in layer.state)]

    def descend(self, loss: Tensor, rate: float) -> None:
        gradients = torch.autograd.grad(loss, self._weights)
        steps = int(self._steps.add_(1))
        unbiased = rate * min(steps / self._warm_up_steps, 1) * (1 - _SQUARES**steps) ** 0.5 / (1 - _MOMENTUM**steps)
        with torch.no_grad():
            for layer, of_matrix, of_bias in zip(self._layers, gradients[::2], gradients[1::2], strict=True):
                gradient = torch.cat([of_matrix, of_bias[..., None]], dim=-1).nan_to_num_(0, 0, 0)
                layer.step(gradient, unbiased, renews_basis=steps % _STEPS_A_BASIS == 1)


def robust_loss(errors: Float[Tensor, "rows output"]) -> Tensor:
    """Quadratic for a typical error, which averages noise well, and linear for a large one.

    A few hard rows then do not use up the network.
    """
    squares = errors.square().sum(-1)
    return (squares + squares.detach().median() + 1e-20).sqrt().mean()


def regress(
    layers: Layers,
    loss: Callable[[Tensor], Tensor],
    rows: Tensor,
    steps: int,
    batch_size: int,
    rate: float,
    generator: torch.Generator | None = None,
) -> Iterator[int]:
    """Lower the loss at random batches of these row numbers, and yield the count of steps after each."""
    optimiser = Soap(layers)
    for step in range(steps):
        with torch.enable_grad():
            batch = rows[torch.randint(len(rows), (batch_size,), generator=generator)]
            optimiser.descend(loss(batch), rate * (1 - step / steps))
        yield step + 1


class _Layer:
    def __init__(self, matrix: Tensor, bias: Tensor) -> None:
        self._matrix, self._bias = matrix, bias
        *copies, outputs, inputs = matrix.shape
        self._momentum, self._squares = matrix.new_zeros(2, *copies, outputs, inputs + 1)
        self._covariances = [matrix.new_zeros(*copies, size, size) for size in (outputs, inputs + 1)]
        self._bases = [torch.eye(each.shape[-1]).to(matrix) for each in self._covariances]

    @property
    def state(self) -> list[Tensor]:
        return [self._momentum, self._squares, *self._covariances, *self._bases]

    def step(self, gradient: Tensor, rate: float, *, renews_basis: bool) -> None:
        for covariance, side in zip(self._covariances, (gradient, gradient.mT), strict=True):
            (covariance.addmm_ if side.ndim == 2 else covariance.baddbmm_)(side, side.mT, beta=_COVARIANCE)
        if renews_basis:  # the eigenvectors come in order of size, so each mean square stays with its like
            self._bases = [
                torch.linalg.eigh(each.double()).eigenvectors.to(each).contiguous() for each in self._covariances
            ]
        left, right = self._bases
        self._momentum.lerp_(gradient, 1 - _MOMENTUM)
        self._squares.lerp_((left.mT @ gradient @ right).square_(), 1 - _SQUARES)
        change = left @ ((left.mT @ self._momentum @ right) / self._squares.sqrt().add_(1e-12)) @ right.mT
        self._matrix.sub_(change[..., :-1], alpha=rate)
        self._bias.sub_(change[..., -1], alpha=rate)
