"""Find the cheapest state that can be held: the pair with f(x, u) = x whose cost q(x) + r(u) is lowest.

A search without derivatives of the cost finds it roughly, even where the cost has kinks or forbidden states are near.
Newton's method on the optimality conditions then makes it exact, if the problem is smooth there.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch.solvers.local.scaled_system import ScaledSystem

_CANDIDATES, _ROUNDS, _PROJECTIONS = 48, 9, 3
# Drift is measured against the typical step along each axis.
_DRIFT_PRICE, _MOST_DRIFT = 10.0, 0.05
# Among equally cheap rest points, prefer the middle of the ranges.
_OFF_CENTRE_PRICE = 1e-6
_NEWTON_STEPS, _LONGEST_STEP, _CONVERGED = 20, 0.25, 1e-4


class SmoothRestPoint(NamedTuple):
    z: Float[Tensor, " size"]
    slope: Float[Tensor, " state"]
    """The gradient of v there, by the scaled state. It is not 0 if holding the state has a cost."""
    free: Bool[Tensor, " size"]
    """False for the actions that rest at a limit."""


def search(system: ScaledSystem) -> Float[Tensor, " size"] | None:
    """Project random candidates onto the rest points, and close in on the cheapest. None if there is no rest point."""
    engine = torch.quasirandom.SobolEngine(system.size, scramble=True, seed=0)
    best = torch.zeros_like(system.centre)
    for radius in (0.5**level for level in range(_ROUNDS)):
        offsets = 2 * engine.draw(_CANDIDATES, dtype=torch.float64).to(best) - 1
        candidates = torch.cat([best[None], best + radius * offsets]).clamp(-1, 1)
        if radius == 1:
            candidates[::2, : system.states] = _cheap_states(system, len(candidates[::2]))
        for _ in range(_PROJECTIONS):
            candidates = _toward_rest(system, candidates)
        candidates = torch.cat([best[None], candidates])
        best = candidates[_price(system, candidates).argmin()]
    return best if _relative_drift(system, best[None]).norm() < _MOST_DRIFT else None


def polish(system: ScaledSystem, z: Float[Tensor, " size"]) -> SmoothRestPoint | None:
    """Solve f(x, u) = x and ∇cost + [γA − I, γB]ᵀ·slope = 0. None if that fails, or ends outside the allowed states."""
    task, states, scale = system.task, system.states, system.modelled.costs.scale
    discount, slope, unit = task.discount or 1.0, z.new_zeros(states), _drift_unit(system)
    limited = (torch.arange(system.size, device=z.device) >= states) & task.bounded
    free = torch.ones_like(limited)
    for _ in range(_NEWTON_STEPS):
        drift, jacobian, gradient = system.expansion(z)
        adjoint = discount * jacobian - (1 - discount) * torch.eye(states, system.size).to(z)
        curvature = system.curvature(z, discount * slope)[free][:, free] / scale
        conditions = torch.cat(
            [
                torch.cat([curvature, (adjoint / unit[:, None])[:, free].T], dim=1),
                torch.cat([(jacobian / unit[:, None])[:, free], z.new_zeros(states, states)], dim=1),
            ]
        )
        # The least-norm solution leaves alone whatever neither the cost nor the model decides.
        solution = torch.linalg.pinv(conditions, rtol=1e-12) @ -torch.cat([gradient[free] / scale, drift / unit])
        step, slope = solution[:-states], solution[-states:] * scale / unit
        length = float(step.abs().max())
        z = z.masked_scatter(free, z[free] + step * min(1, _LONGEST_STEP / (length or 1)))
        free, z = free & ~(limited & (z.abs() >= 1)), torch.where(limited, z.clamp(-1, 1), z)
        x = system.unscaled(z[None])[0]
        if not task.state.contains(x, _CONVERGED).all():
            return None
        if length < max(_CONVERGED, 10 * system.model_rounding ** (1 / 2)):
            at_rest = (system.drift(z[None])[0].abs() <= 1e-6 * unit + 10 * system.model_rounding).all()
            return SmoothRestPoint(z, slope, free) if at_rest and not task.is_forbidden(x).any() else None
    return None


def _cheap_states(system: ScaledSystem, count: int) -> Tensor:
    modelled, states = system.modelled, system.states
    x = torch.cat([modelled.costs.cheapest[None], system.task.state.scatter(4096, modelled.device)])
    cheap = x[modelled.costs.of_states(x).argsort(stable=True)[:count]]
    return (cheap - system.centre[:states]) / system.half_width[:states]


def _drift_unit(system: ScaledSystem) -> Float[Tensor, " state"]:
    return (4 * system.modelled.typical_move).clamp(min=1e-9)


def _relative_drift(system: ScaledSystem, z: Tensor) -> Tensor:
    return system.drift(z) / _drift_unit(system)


def _toward_rest(system: ScaledSystem, candidates: Tensor) -> Tensor:
    """One Gauss–Newton step on the drift. Differences are taken inward, so that they stay within the ranges."""
    nudges = torch.where(candidates > 0, -1.0, 1.0) * max(1e-4, system.model_rounding ** (1 / 2))
    probes = torch.cat([candidates[:, None] + nudges.diag_embed(), candidates[:, None]], dim=1)
    drifts = _relative_drift(system, probes.flatten(0, 1)).unflatten(0, (len(candidates), -1))
    jacobian = ((drifts[:, :-1] - drifts[:, -1:]) / nudges[..., None]).mT
    step: Tensor = (torch.linalg.pinv(jacobian, atol=1e-2) @ drifts[:, -1, :, None])[..., 0]
    moved = candidates - step / (2 * step.abs().amax(-1, keepdim=True)).clamp(min=1)
    x, u = system.unscaled(moved)
    return system.scaled(system.task.state.wrap(x), u).clamp(-1, 1)


def _price(system: ScaledSystem, candidates: Tensor) -> Tensor:
    task, cost = system.task, system.cost(candidates) / system.modelled.costs.scale
    drift, off_centre = _relative_drift(system, candidates).square().sum(-1), candidates.square().sum(-1)
    penalty = task.penalty * task.is_forbidden(system.unscaled(candidates)[0])
    return cost + penalty + _DRIFT_PRICE * drift + _OFF_CENTRE_PRICE * off_centre
