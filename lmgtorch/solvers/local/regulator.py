"""The linear-quadratic regulator at a rest point.

With the model linearised as e′ = A·e + B·d, where e = x − x* and d = u − u*, and the cost expanded to second order,
the discrete Riccati equation gives v = slopeᵀe + eᵀPe and d = −K·e.

Where actions are free or very cheap, that gain is so high that one period of delay makes the loop unstable. Moves then
get a further price, chosen by the worst case over a small uncertainty set.
"""

import math
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from scipy.linalg import eigvals, solve_discrete_are, solve_discrete_lyapunov
from torch import Tensor

from lmgtorch.errors import SolveError
from lmgtorch.solvers.local.rest_point import SmoothRestPoint
from lmgtorch.solvers.local.scaled_system import ScaledSystem

Matrix = NDArray[np.floating]

# Of the largest weight. It gives the equation a solution where the cost ignores some states.
_RIDGE = 1e-9
# A mode that shrinks by less than this in a step is taken not to shrink.
_SLOWEST_DECAY = 1e-6
# Actuator gains, and whether the action comes one period late.
_UNCERTAINTY_SET = ((1.0, False), (0.67, False), (1.5, False), (1.0, True))
_PRICES = np.logspace(-8, 2, 31)  # of the largest weight, without an action cost
_PRICE_FACTORS = 2 ** np.arange(0, 8, 0.25)  # of an action cost
# With an action cost, a gentler law may cost this many times the optimum on the model, from any error.
_MOST_NOMINAL_COST = 1.06
_NEARLY_THE_BEST = 1.1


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
    has_action_cost: bool
    """Whether the task's own cost sets the gain, and not only the price that is chosen here."""
    ridge: Float[Tensor, " state"]
    """The small weight on each e² that P includes beyond the task's own cost."""


class _Plant(NamedTuple):
    a: Matrix
    b: Matrix
    weights: Matrix
    """Of (e, d) together, with the ridge. The largest weight of e is 1."""
    discount: float


class _Design(NamedTuple):
    gain: Matrix
    matrix: Matrix
    """The cost to go under this gain, without the further price."""
    price: Matrix


def regulator_at(system: ScaledSystem, rest: SmoothRestPoint, gentleness: float = 1.0) -> Regulator:
    """`gentleness` multiplies the price of moves. Raises `SolveError`, with the reason, if there is no regulator."""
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
    ridge = np.diag([_RIDGE] * states + [0] * b.shape[1])
    plant = _Plant(a + np.eye(states), b, weights / largest + ridge, discount)

    own_price = torch.linalg.eigvalsh(system.action_curvature(z)[free][:, free][states:, states:])[0]
    if has_action_cost := bool(own_price > 1e-4 * system.modelled.costs.action_spread):
        designs = _near_the_optimum(plant, _PRICE_FACTORS if system.task.bounded else _PRICE_FACTORS[:1])
    else:
        designs = [design for price in _PRICES if (design := _design(plant, price * np.eye(b.shape[1])))]
    if not designs:
        if _design(plant._replace(discount=1.0), np.eye(b.shape[1])):
            raise SolveError("with this discount, holding the target is not worth its cost")
        raise UnstabilisableError("the linearised model has a mode that does not decay, and no action reaches it")
    design = _most_robust(plant, designs)
    if gentleness != 1:
        own = plant.weights[states:, states:]
        design = _design(plant, gentleness * (own + design.price) - own) or design
    free_gain, matrix, _ = design

    state_unit, action_unit = system.half_width.tensor_split([states])
    gain = z.new_zeros(system.size - states, states).masked_scatter(free[states:, None], z.new_tensor(free_gain))
    return Regulator(
        *system.unscaled(z),
        cost=float(system.cost(z[None])),
        slope=rest.slope / state_unit,
        matrix=z.new_tensor(largest * matrix) / state_unit / state_unit[:, None],
        gain=action_unit[:, None] * gain / state_unit,
        closed_loop=state_unit[:, None] * z.new_tensor(plant.a - b @ free_gain) / state_unit,
        input_matrix=state_unit[:, None] * jacobian[:, states:] / action_unit,
        has_action_cost=has_action_cost,
        ridge=_RIDGE * largest / state_unit**2,
    )


def _near_the_optimum(plant: _Plant, factors: Matrix) -> list[_Design]:
    """The optimum, and then the gentler laws that multiples of the action cost give, while they cost little more."""
    states, designs = len(plant.a), list[_Design]()
    for factor in factors:
        design = _design(plant, (factor - 1) * plant.weights[states:, states:])
        if design is None:
            break
        if designs and np.abs(eigvals(design.matrix, designs[0].matrix)).max() > _MOST_NOMINAL_COST:
            break
        designs.append(design)
    return designs


def _design(plant: _Plant, price: Matrix) -> _Design | None:
    """The regulator for a further price on moves, or None if it does not hold the rest point."""
    states = len(plant.a)
    q, cross, r = (
        plant.weights[:states, :states],
        plant.weights[:states, states:],
        plant.weights[states:, states:] + price,
    )
    # A state that nothing moves, such as a constant parameter, needs a slight discount.
    for discount in (plant.discount, plant.discount * (1 - _SLOWEST_DECAY)):
        a, b = math.sqrt(discount) * plant.a, math.sqrt(discount) * plant.b
        with suppress(np.linalg.LinAlgError, ValueError), warnings.catch_warnings(action="ignore"):
            matrix = solve_discrete_are(a, b, (q + q.T) / 2, (r + r.T) / 2, s=cross)
            gain = np.linalg.solve(r + b.T @ matrix @ b, b.T @ matrix @ a + cross.T)
            if _holds(plant, gain):
                response = np.vstack([np.eye(states), -gain])
                true_cost = _summed(a - b @ gain, response.T @ plant.weights @ response) if price.any() else matrix
                return _Design(gain, true_cost, price)
    return None


def _holds(plant: _Plant, gain: Matrix) -> bool:
    """Whether no mode of the closed loop grows, and every one that the cost depends on decays."""
    eigenvalues, modes = np.linalg.eig(plant.a - plant.b @ gain)
    lasting = modes[:, np.abs(eigenvalues) > 1 - _SLOWEST_DECAY]
    their_cost = np.abs(lasting.conj().T @ plant.weights[: len(modes), : len(modes)] @ lasting)
    return bool(np.abs(eigenvalues).max() < 1 + _SLOWEST_DECAY and (their_cost < 1e3 * _RIDGE).all())


def _most_robust(plant: _Plant, designs: list[_Design]) -> _Design:
    """The highest gain whose worst cost is nearly the best. A plant that no gain stabilises does not decide."""
    costs = np.array([[_cost(plant, design.gain, *each) for each in _UNCERTAINTY_SET] for design in designs])
    stable = np.isfinite(costs)
    worst = np.where(stable.sum(1) == stable.sum(1).max(), np.where(stable, costs, 0).max(1), np.inf)
    return designs[int(np.argmax(worst <= _NEARLY_THE_BEST * worst.min()))]


def _cost(plant: _Plant, gain: Matrix, actuator_gain: float, is_delayed: bool) -> float:
    """The summed cost from a unit error along each axis. The last action is a further state."""
    states, actions = plant.b.shape
    push, command = actuator_gain * plant.b, np.pad(-gain, ((0, 0), (0, actions)))
    motion = np.hstack([plant.a, push] if is_delayed else [plant.a - push @ gain, 0 * push])
    loop = (1 - 2 * _SLOWEST_DECAY) * np.vstack([motion, command])
    if np.abs(np.linalg.eigvals(loop)).max() >= 1:
        return math.inf
    response = np.vstack([np.eye(states, states + actions), command])
    return abs(float(np.trace(_summed(loop, response.T @ plant.weights @ response)[:states, :states])))


def _summed(loop: Matrix, weights: Matrix) -> Matrix:
    """The matrix of Σ eᵀ·weights·e along e′ = loop·e."""
    with warnings.catch_warnings(action="ignore"):  # SciPy warns of slow modes, for which the sum is rightly large
        total: Matrix = solve_discrete_lyapunov(loop.T, weights, method="bilinear")
    return (total + total.T) / 2
