"""The linear-quadratic regulator at a rest point.

With the model linearised as e′ = A·e + B·d, where e = x − x* and d = u − u*, and the cost expanded to second order,
the discrete Riccati equation gives v = slopeᵀe + eᵀPe and d = −K·e.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from scipy.linalg import LinAlgWarning, solve_discrete_are, solve_discrete_lyapunov
from torch import Tensor

from lmgtorch.errors import SolveError
from lmgtorch.solvers.local.rest_point import SmoothRestPoint
from lmgtorch.solvers.local.scaled_system import ScaledSystem

Matrix = NDArray[np.float64]

# Of the largest weight. It gives the equation a solution where the cost ignores some states.
_RIDGE = 1e-9
# A mode that shrinks by less than this in a step is taken not to shrink.
_SLOWEST_DECAY = 1e-6
# Without an action cost, moves get the price that does best over these actuator gains and delays.
_UNCERTAINTY_SET = ((1.0, False), (0.67, False), (1.5, False), (1.0, True))
_PRICES = np.logspace(-8, 2, 21)  # of the largest weight
_WORTH_A_HIGHER_GAIN = 1.1


class UnstabilisableError(SolveError):
    """No linear feedback brings the cost down to that of the rest point."""


class Regulator(NamedTuple):
    """In the task's own units."""

    state: Float[Tensor, " state"]
    action: Float[Tensor, " action"]
    cost: float
    """Of one step at the rest point."""
    slope: Float[Tensor, " state"]
    matrix: Float[Tensor, "state state"]
    gain: Float[Tensor, "action state"]
    closed_loop: Float[Tensor, "state state"]
    input_matrix: Float[Tensor, "state action"]
    added_weights: Float[Tensor, " size"]
    """The weights on each e² and d² that P includes beyond the task's own cost."""


class _Plant(NamedTuple):
    a: Matrix
    b: Matrix
    weights: Matrix
    """Of (e, d) together."""
    discount: float


def regulator_at(system: ScaledSystem, rest: SmoothRestPoint) -> Regulator:
    """Raises `SolveError`, with the reason, if there is none."""
    z, free, states, discount = rest.z, rest.free, system.states, system.task.discount or 1.0
    if not free[states:].any():
        raise SolveError("holding the target takes every action to its limit")
    jacobian = system.expansion(z).jacobian
    eigenvalues, vectors = torch.linalg.eigh(system.curvature(z, discount * rest.slope)[free][:, free] / 2)
    weights = ((vectors * eigenvalues.clamp(min=0)) @ vectors.T).cpu().numpy()
    largest = float(np.linalg.norm(weights[:states, :states], 2))
    if not largest > 0:
        raise SolveError("the cost is flat at the target")
    a, b = np.split(jacobian[:, free].cpu().numpy(), [states], axis=1)
    plant = _Plant(a + np.eye(states), b, weights, discount)

    own_price = torch.linalg.eigvalsh(system.action_curvature(z)[free][:, free][states:, states:])[0]
    is_priced = own_price > 1e-4 * system.modelled.costs.action_spread
    choices = list(_solutions(plant, largest, [0.0] if is_priced else list(largest * _PRICES)))
    if not choices:
        if np.abs(np.linalg.eigvals(plant.a)).max() * math.sqrt(discount) < 1 - _SLOWEST_DECAY and discount < 1:
            raise SolveError("with this discount, holding the target is not worth its cost")
        raise UnstabilisableError("the linearised model has a mode that does not decay, and no action reaches it")
    added, matrix, free_gain = choices[0] if is_priced else _most_robust(plant, choices)

    state_unit, action_unit = system.half_width.tensor_split([states])
    gain = z.new_zeros(system.size - states, states).masked_scatter(free[states:, None], z.new_tensor(free_gain))
    return Regulator(
        *system.unscaled(z),
        cost=float(system.cost(z[None])),
        slope=rest.slope / state_unit,
        matrix=z.new_tensor(matrix) / state_unit / state_unit[:, None],
        gain=action_unit[:, None] * gain / state_unit,
        closed_loop=state_unit[:, None] * z.new_tensor(plant.a - b @ free_gain) / state_unit,
        input_matrix=state_unit[:, None] * jacobian[:, states:] / action_unit,
        added_weights=torch.zeros_like(z).masked_scatter(free, z.new_tensor(added)) / system.half_width**2,
    )


def _solutions(plant: _Plant, largest: float, prices: list[float]) -> Iterator[tuple[Matrix, Matrix, Matrix]]:
    """The added weights, P and K, for each price at which the loop holds the rest point."""
    states, actions = plant.b.shape
    for price in prices:
        added = np.array([_RIDGE * largest] * states + [price] * actions)
        weights = (plant.weights + np.diag(added)) / largest
        q, r, cross = weights[:states, :states], weights[states:, states:], weights[:states, states:]
        # A state that nothing moves, such as a constant parameter, needs a slight discount.
        for discount in (plant.discount, plant.discount * (1 - _SLOWEST_DECAY)):
            a, b = math.sqrt(discount) * plant.a, math.sqrt(discount) * plant.b
            with suppress(np.linalg.LinAlgError, ValueError), warnings.catch_warnings(action="ignore"):
                matrix = solve_discrete_are(a, b, (q + q.T) / 2, (r + r.T) / 2, s=cross)
                gain = np.linalg.solve(r + b.T @ matrix @ b, b.T @ matrix @ a + cross.T)
                if _holds(plant, gain, largest):
                    yield added, largest * matrix, gain
                    break


def _holds(plant: _Plant, gain: Matrix, largest: float) -> bool:
    """Whether no mode of the closed loop grows, and every one that the cost depends on decays."""
    eigenvalues, modes = np.linalg.eig(plant.a - plant.b @ gain)
    lasting = modes[:, np.abs(eigenvalues) > 1 - _SLOWEST_DECAY]
    their_cost = np.abs(lasting.conj().T @ plant.weights[: len(modes), : len(modes)] @ lasting)
    return bool(np.abs(eigenvalues).max() < 1 + _SLOWEST_DECAY and (their_cost < 1e-6 * largest).all())


def _most_robust(plant: _Plant, choices: list[tuple[Matrix, Matrix, Matrix]]) -> tuple[Matrix, Matrix, Matrix]:
    """The lowest gain whose worst cost is nearly the best. A plant that no gain stabilises does not decide."""
    costs = np.array([[_cost(plant, gain, *each) for each in _UNCERTAINTY_SET] for _, _, gain in choices])
    stable = np.isfinite(costs)
    worst = np.where(stable.sum(1) == stable.sum(1).max(), np.where(stable, costs, 0).max(1), np.inf)
    return choices[np.flatnonzero(worst <= _WORTH_A_HIGHER_GAIN * worst.min())[-1]]


def _cost(plant: _Plant, gain: Matrix, actuator_gain: float, is_delayed: bool) -> float:
    """The summed state cost from a unit error along each axis. The last action is a further state."""
    states, actions = plant.b.shape
    push, idle = actuator_gain * plant.b, np.zeros((actions, actions))
    top = [plant.a, push] if is_delayed else [plant.a - push @ gain, 0 * push]
    loop = (1 - 2 * _SLOWEST_DECAY) * np.block([top, [-gain, idle]])
    if np.abs(np.linalg.eigvals(loop)).max() >= 1:
        return math.inf
    weights = np.pad(plant.weights[:states, :states], (0, actions))
    with warnings.catch_warnings(action="ignore", category=LinAlgWarning):
        return abs(float(np.trace(solve_discrete_lyapunov(loop.T, weights)[:states, :states])))
