"""The baseline for unbounded actions: x′ = f(x, 0) + B(x)·σ·√Δt·ξ, with B = ∂f/∂u / Δt and ξ standard normal.

The expectation over ξ is taken by Gauss–Hermite quadrature. With a goal v has a jump, which that rule's few central
nodes turn into oscillations of v, so the nodes are then evenly spaced.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch import checks
from lmgtorch.baselines.base import Baseline, StepTest, Successors, try_each
from lmgtorch.dynamics.frozen import Model
from lmgtorch.errors import InputError
from lmgtorch.hardware import PerDevice
from lmgtorch.task import System

# Quadrature nodes for each action, by the number of actions.
_DEFAULT_NODES = {1: 9, 2: 5}
_FEWEST_EVEN_NODES = 9
_MOST_NODES = 600  # the outermost weights underflow soon after
# Of the baseline action's standard deviation: small enough for a derivative, large enough for a float32 model.
_DIFFERENCE_STEP = 0.01


class _Constants(NamedTuple):
    variance: Float[Tensor, " action"]
    pushes: Float[Tensor, "2*action action"]
    spans: Float[Tensor, "action 1"]


class GaussianBaseline(Baseline):
    name = "gaussian"
    pins_goal = False

    def __init__(self, system: System, nodes: int | None = None, even: bool = False) -> None:
        self.system, self.even, self._constants = system, even, PerDevice(self._make_constants)
        self.nodes = (
            _DEFAULT_NODES.get(len(system.action), 3) if nodes is None else checks.whole("action_nodes", nodes, least=2)
        )
        if self.nodes > _MOST_NODES:
            raise InputError(f"action_nodes must be at most {_MOST_NODES} for Gaussian actions, not {self.nodes}")

    @property
    def successor_count(self) -> int:
        return int(self.nodes ** len(self.system.action))

    def refined(self) -> "GaussianBaseline":
        return GaussianBaseline(self.system, 2 * self.nodes - 1, self.even)

    def successors(self, model: Model, x: Tensor, arrives: StepTest | None = None) -> Successors:
        points, log_weights = (tensor.to(x) for tensor in _rule(self.nodes, len(self.system.action), self.even))
        noise = points * self.variance(x).sqrt() * math.sqrt(self.system.dt)
        drift = model(x, x.new_zeros(len(x), len(self.system.action)))
        states = drift[:, None] + noise @ self.input_gain(model, x)
        goes_on = None if arrives is None else ~arrives(x[:, None], states)
        return Successors(states, log_weights, torch.zeros_like(log_weights), goes_on)

    def variance(self, like: Tensor) -> Float[Tensor, " action"]:
        return self._constants(like).variance

    def input_gain(self, model: Model, x: Float[Tensor, "n state"]) -> Float[Tensor, "n action state"]:
        """B(x)ᵀ by central differences, which any function allows and which need no autograd in a controller."""
        constants = self._constants(x)
        ahead, behind = try_each(model, x, constants.pushes).chunk(2, dim=1)
        return self.system.state.wrap(ahead - behind) / constants.spans

    def arguments(self) -> dict[str, Any]:
        return {"system": self.system, "nodes": self.nodes, "even": self.even}

    def _make_constants(self, like: Tensor) -> _Constants:
        sigma = like.new_tensor(self.system.action.sigmas)
        step = sigma * (_DIFFERENCE_STEP / math.sqrt(self.system.dt))
        return _Constants(sigma**2, torch.cat([step.diag(), -step.diag()]), 2 * self.system.dt * step[:, None])


@cache
def _rule(nodes: int, dimensions: int, even: bool) -> tuple[Tensor, Tensor]:
    """Points and log-weights for the mean under a standard normal."""
    line, log_weights = _trapezoid(nodes) if even and nodes >= _FEWEST_EVEN_NODES else _hermite(nodes)
    index = torch.cartesian_prod(*[torch.arange(nodes)] * dimensions).reshape(-1, dimensions)
    return line[index], log_weights.log_softmax(0)[index].sum(-1)


def _trapezoid(nodes: int) -> tuple[Tensor, Tensor]:
    reach = 1.4 + math.log2(nodes - 1)  # a finer rule also reaches further, so that a strong tilt shows
    line = torch.linspace(-reach, reach, nodes, dtype=torch.float64)
    return line, -(line**2) / 2


def _hermite(nodes: int) -> tuple[Tensor, Tensor]:
    off_diagonal = torch.arange(1, nodes, dtype=torch.float64).sqrt()
    line = torch.linalg.eigvalsh(off_diagonal.diag(1) + off_diagonal.diag(-1))
    # The weights come from the polynomial, because eigenvectors lose the tiny outer ones, which a strong tilt needs.
    previous, polynomial = torch.zeros_like(line), torch.ones_like(line)
    for degree in range(1, nodes):
        previous, polynomial = polynomial, (line * polynomial - math.sqrt(degree - 1) * previous) / math.sqrt(degree)
    return line, -2 * polynomial.abs().log()
