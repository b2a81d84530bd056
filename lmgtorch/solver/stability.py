"""Try a controller on its own model before it is returned.

Eq. 12 is a small-Δt limit. With a high gain it overshoots, however accurately v was solved.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from lmgtorch.control.controller import Controller
from lmgtorch.errors import SolveError
from lmgtorch.solver.solution import Problem

_STARTS = 32
_STEPS = 300
_TAIL = 60
_RUNAWAY = 20  # widths of the range
# Per step. Slower growth than this cannot be told from the drift of a state that the cost ignores.
_TOLERATED_GROWTH = 1.001
_TOO_STRONG = "Its gain is too high for this dt: raise the temperature, lower alpha, or shorten dt"
_TOO_WEAK = "Its gain is too low: lower the temperature, raise sigma, or bring the discount nearer to 1"

ClosedLoop = Callable[[Tensor], Tensor]


def require_stable(problem: Problem, controller: Controller) -> None:
    low, high, _ = problem.task.state.bounds(controller.weights)
    movement = partial(_movement, problem, controller)
    if problem.task.goal is None:
        _check_rest_point(problem, movement, controller.cheapest_state(), high - low)
    # Starts near the edges may be past saving for any controller.
    starts = (problem.task.state.scatter(_STARTS, problem.device) + (low + high) / 2) / 2
    _check_trajectories(problem, movement, starts, high - low)


def _movement(problem: Problem, controller: Controller, x: Tensor) -> Tensor:
    """One noise-free step of the closed loop, as a change of state."""
    return problem.task.state.wrap(problem.model(x, controller.unchecked_action(x)) - x)


def _check_rest_point(problem: Problem, movement: ClosedLoop, cheapest: Tensor, widths: Tensor) -> None:
    """If the loop has a rest point beside the minimum of v, it must attract."""
    identity = torch.eye(len(widths)).to(widths)
    x, nudge = cheapest, 1e-4
    for _ in range(12):
        moves = movement(x + torch.cat([0 * identity[:1], identity, -identity]) * nudge * widths) / widths
        if not moves.isfinite().all():
            return
        ahead, behind = moves[1:].chunk(2)
        jacobian = ((ahead - behind) / (2 * nudge)).T
        if moves[0].norm() < 1e-7:
            break
        x = x - (torch.linalg.pinv(jacobian, rtol=1e-6) @ moves[0]) * widths
    else:
        return
    space = problem.task.state
    if not space.contains(x) or (space.wrap(x - cheapest) / widths).abs().max() > 0.05:
        return
    eigenvalues = torch.linalg.eigvals((identity + jacobian).cpu())
    worst = eigenvalues[eigenvalues.abs().argmax()]
    if worst.abs() > _TOLERATED_GROWTH:
        where = ", ".join(
            f"{name} = {round(float(value), 3) + 0:g}" for name, value in zip(space.names, x, strict=True)
        )
        advice = _TOO_STRONG if worst.real < 0.5 else _TOO_WEAK
        raise _unstable(f"errors around its target ({where}) grow {float(worst.abs()):.4g}-fold each step", advice)


def _check_trajectories(problem: Problem, movement: ClosedLoop, x: Tensor, widths: Tensor) -> None:
    """Most trajectories must neither run away nor end up swinging back and forth at every step."""
    starts, moves = x, []
    escaped = leaps = arrived = x.new_zeros(len(x), dtype=torch.bool)
    for _ in range(_STEPS):
        move = movement(x).masked_fill((escaped | arrived)[:, None], 0)
        leaps = leaps | ((move / widths).abs().amax(-1) > 1)
        distance = (problem.task.state.wrap(x + move - starts) / widths).abs().amax(-1)
        escaped = escaped | leaps | ~(distance < _RUNAWAY)
        x = x + move.masked_fill(escaped[:, None], 0)
        arrived = arrived | problem.task.in_goal(x)
        moves.append(move / widths)
    path = torch.stack(moves)
    reverses = (path[1:] * path[:-1]).sum(-1) < 0
    earlier, later = path[-2 * _TAIL :].norm(dim=-1).unflatten(0, (2, _TAIL)).mean(1)
    chatters = (reverses[-_TAIL:].double().mean(0) > 0.6) & (later > 1e-5) & (later > 0.8 * earlier)
    if (escaped | chatters).sum() > _STARTS / 2:
        if (leaps | chatters).sum() > _STARTS / 4:
            raise _unstable("it overshoots at every step", _TOO_STRONG)
        raise _unstable("the state runs away", f"{_TOO_WEAK}; or widen the ranges")


def _unstable(symptom: str, advice: str) -> SolveError:
    return SolveError(f"the controller is unstable on its own model: {symptom}. {advice}")
