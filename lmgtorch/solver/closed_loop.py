"""Try a controller on its own, noise-free model before it is returned.

Eq. 12 is a small-Δt limit: with a high gain it overshoots, however accurately v was solved. Actions with limits
cannot overshoot without bound, but they can be too weak to hold the target or to reach the goal.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch.control.controller import Controller
from lmgtorch.errors import SolveError
from lmgtorch.solver.solution import Problem

_STARTS = 32
_STEPS = 300
_TAIL = 60
_RUNAWAY = 20  # widths of the range
_MOST_LEGS = 100
_FEWEST_ARRIVALS = 0.05
_TOO_STRONG = "Its gain is too high for this dt: raise the temperature, lower alpha, or shorten dt"
_TOO_WEAK = "Its gain is too low: lower the temperature, allow stronger actions, or bring the discount nearer to 1"


def try_in_closed_loop(problem: Problem, controller: Controller) -> float | None:
    """Raises if the controller fails. With limits and a goal, returns the share of states from which it arrives."""
    loop, task = _Loop(problem, controller), problem.task
    scattered = task.state.scatter(_STARTS, problem.device)
    if not task.bounded:
        if task.goal is None:
            _check_rest_point(loop, controller.cheapest_state())
        # Starts near the edges may be past saving for any controller.
        _check_stays(loop, loop.centre + (scattered - loop.centre) / 2)
    elif task.goal is None:
        # With limits, so may any start that is not near the target.
        _check_stays(loop, controller.cheapest_state() + (scattered - loop.centre) / 100)
    else:
        return _share_that_arrives(loop, task.state.scatter(4 * _STARTS, problem.device))
    return None


class _Leg(NamedTuple):
    ends: Float[Tensor, "n state"]
    moves: Float[Tensor, "steps n state"]
    """In widths of the range; zero once a trajectory has arrived or escaped."""
    arrived: Bool[Tensor, " n"]
    escaped: Bool[Tensor, " n"]


class _Loop:
    def __init__(self, problem: Problem, controller: Controller) -> None:
        self.task, self.model, self.controller = problem.task, problem.model, controller
        low, high, _ = self.task.state.bounds(controller.weights)
        self.centre, self.widths = (low + high) / 2, high - low

    def move(self, x: Tensor) -> Tensor:
        """One step's change of state, in widths of the range."""
        return self.task.state.wrap(self.model(x, self.controller.unchecked_action(x)) - x) / self.widths

    def distance(self, x: Tensor, origin: Tensor) -> Tensor:
        return (self.task.state.wrap(x - origin) / self.widths).abs().amax(-1)

    def run(self, x: Tensor) -> _Leg:
        moves, arrived = [], self.task.in_goal(x)
        escaped = torch.zeros_like(arrived)
        for _ in range(_STEPS):
            moves.append(self.move(x).masked_fill((escaped | arrived)[:, None], 0))
            ahead = x + moves[-1] * self.widths
            escaped = escaped | ~(self.distance(ahead, self.centre) < _RUNAWAY)
            x = torch.where(escaped[:, None], x, ahead)
            arrived = self.task.in_goal(x)
            if (arrived | escaped).all():
                break
        moves += [torch.zeros_like(x)] * (_STEPS - len(moves))
        return _Leg(x, torch.stack(moves), arrived, escaped)


def _check_rest_point(loop: _Loop, cheapest: Tensor) -> None:
    """If the loop has a rest point beside the minimum of v, it must attract."""
    space, identity = loop.task.state, torch.eye(len(cheapest)).to(cheapest)
    rounding = torch.finfo(loop.model.precision.dtype).eps * float((cheapest.abs() / loop.widths).max() + 1)
    x, nudge = cheapest, min(max(1e-4, 1e3 * rounding), 0.02)
    for _ in range(12):
        moves = loop.move(x + torch.cat([0 * identity[:1], identity, -identity]) * nudge * loop.widths)
        if not moves.isfinite().all():
            return
        ahead, behind = moves[1:].chunk(2)
        jacobian = ((ahead - behind) / (2 * nudge)).T
        if moves[0].norm() < 1e-9 + 2 * rounding:
            break
        x = x - (torch.linalg.pinv(jacobian, rtol=1e-6) @ moves[0]) * loop.widths
    else:
        return
    if not space.contains(x) or loop.distance(x, cheapest) > 0.05:
        return
    eigenvalues = torch.linalg.eigvals((identity + jacobian).cpu())
    worst = eigenvalues[eigenvalues.abs().argmax()]
    # Growth far slower than the loop's other motions cannot be told from the drift of a state that the cost ignores.
    tolerated = min(1e-3, 0.05 * float((eigenvalues - 1).abs().max())) + rounding / nudge
    if worst.abs() > 1 + tolerated:
        where = ", ".join(
            f"{name} = {round(float(value), 3) + 0:g}" for name, value in zip(space.names, x, strict=True)
        )
        advice = _TOO_STRONG if worst.real < 0.5 else _TOO_WEAK
        raise _unstable(
            f"errors around its target ({where}) grow by {100 * float(worst.abs() - 1):.3g}% each step", advice
        )


def _check_stays(loop: _Loop, starts: Tensor) -> None:
    """Most trajectories must not run away, nor, without limits, leap across the range or swing at every step."""
    _, moves, _, escaped = loop.run(starts)
    reverses = (moves[1:] * moves[:-1]).sum(-1) < 0
    earlier, later = moves[-2 * _TAIL :].norm(dim=-1).unflatten(0, (2, _TAIL)).mean(1)
    swings = (reverses[-_TAIL:].double().mean(0) > 0.6) & (later > 1e-5) & (later > 0.8 * earlier)
    # The first large move decides: a leap out of a small one is the controller's doing, not a runaway's.
    sizes = moves.abs().amax(-1)
    first_large = sizes.gather(0, (sizes > 0.3).int().argmax(0, keepdim=True))[0]
    overshoots = (swings | (first_large > 1)) & (not loop.task.bounded)
    if (escaped | overshoots).double().mean() > 0.5:
        if overshoots.double().mean() > 0.25:
            raise _unstable("it overshoots at every step", _TOO_STRONG)
        raise _unstable("the state runs away", f"{_TOO_WEAK}; or widen the ranges")


def _share_that_arrives(loop: _Loop, starts: Tensor) -> float:
    """Each trajectory gets as long as it keeps making progress. A process that only runs one way may leave many out."""
    x = starts[~loop.task.in_goal(starts) & ~loop.task.is_forbidden(starts)]
    count, arrivals = len(x), 0
    for _ in range(_MOST_LEGS):
        if not len(x):
            break
        before = loop.controller.value(x)
        x, _, arrived, _ = loop.run(x)
        arrivals += int(arrived.sum())
        x = x[~arrived & (loop.controller.value(x) < before - 0.01 * before.abs())]
    share = arrivals / count if count else 1.0
    if share < _FEWEST_ARRIVALS:
        raise SolveError(
            f"the goal is unreachable: on its own model the controller gets there from {share:.0%} of the states. "
            "Check the goal, the action limits and the model; lower alpha or the temperature; or narrow the ranges"
        )
    return share


def _unstable(symptom: str, advice: str) -> SolveError:
    return SolveError(f"the controller is unstable on its own model: {symptom}. {advice}")
