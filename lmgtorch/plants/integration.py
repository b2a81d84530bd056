"""From a plant's differential equation to one step of it."""

from collections.abc import Callable

from torch import Tensor


def midpoint_step(rates: Callable[[Tensor, Tensor], Tensor], x: Tensor, u: Tensor, dt: float) -> Tensor:
    return x.add(rates(x.add(rates(x, u), alpha=dt / 2), u), alpha=dt)
