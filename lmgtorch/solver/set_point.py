"""Tilt the bounded baseline so that, on average, it holds the cheapest state that can be held.

A uniform π⁰ drifts toward the middle of the action range. The game prices any other action as effort, and more
so as α grows, so the controller would settle off its set-point.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.control.bounded import BoundedBaseline
from lmgtorch.solver.solution import Problem

_CANDIDATES = 48
_ROUNDS = 9
_PROJECTIONS = 3
# Drift is measured against the largest step that the baseline typically takes along each axis.
_DRIFT_PRICE = 10.0
_MOST_DRIFT = 0.05
# Among equally cheap rest points, prefer the least tilt.
_TILT_PRICE = 1e-6


def holding_tilt(problem: Problem, baseline: BoundedBaseline) -> list[float]:
    """Search over state and tilt together: project candidates onto the rest points, then close in on the cheapest."""
    search = _Search(problem, baseline)
    engine = torch.quasirandom.SobolEngine(search.size, scramble=True, seed=0)
    best = torch.zeros(search.size, dtype=torch.float64, device=problem.device)
    for radius in (0.5**level for level in range(_ROUNDS)):
        offsets = 2 * engine.draw(_CANDIDATES, dtype=torch.float64).to(best) - 1
        candidates = torch.cat([best[None], best + radius * offsets]).clamp(-1, 1)
        if radius == 1:
            candidates[::2, : search.dimensions] = search.cheap_states(len(candidates[::2]))
        for _ in range(_PROJECTIONS):
            candidates = search.toward_rest(candidates)
        candidates = torch.cat([best[None], candidates])
        best = candidates[search.price(candidates).argmin()]
    can_rest = float(search.drift(best[None]).norm()) < _MOST_DRIFT
    return (search.tilt(best) * can_rest).tolist()


class _Search:
    """A candidate is a state followed by a tilt, each scaled to [−1, 1]."""

    def __init__(self, problem: Problem, baseline: BoundedBaseline) -> None:
        self.problem, self.baseline, self.space = problem, baseline, problem.task.state
        self.dimensions, self.size = len(self.space), len(self.space) + len(problem.task.action)
        x = self.space.scatter(256, problem.device)
        low, high, _ = self.space.bounds(x)
        self.centre, self.half_width = (low + high) / 2, (high - low) / 2
        self.typical_move = self._moves(x).abs().amax(1).mean(0).maximum(1e-9 * self.half_width)

    def cheap_states(self, count: int) -> Tensor:
        x = self.space.scatter(4096, self.problem.device)
        return (x[self.problem.task.step_cost(x).argsort(stable=True)[:count]] - self.centre) / self.half_width

    def tilt(self, candidates: Tensor) -> Tensor:
        # At ±1 each node weighs e⁴ times the next, so the mean is within 2% of a node's spacing from the limit.
        nodes = [len(column.unique()) for column in self.baseline.actions(candidates).T]
        return candidates[..., self.dimensions :] * 2 * (candidates.new_tensor(nodes) - 1)

    def drift(self, candidates: Float[Tensor, "n size"]) -> Float[Tensor, "n state"]:
        prior = self.baseline.log_prior(self.tilt(candidates)).exp()
        return (prior[..., None] * self._moves(self._state(candidates))).sum(1) / self.typical_move

    def toward_rest(self, candidates: Tensor) -> Tensor:
        """One Gauss–Newton step on the drift."""
        nudge = 1e-4
        nudges = nudge * torch.eye(self.size + 1, self.size).to(candidates)
        drifts = self.drift((candidates[:, None] + nudges).flatten(0, 1)).unflatten(0, (len(candidates), -1))
        jacobian = ((drifts[:, :-1] - drifts[:, -1:]) / nudge).mT
        step: Tensor = (torch.linalg.pinv(jacobian, atol=1e-2) @ drifts[:, -1, :, None])[..., 0]
        return (candidates - step / (2 * step.abs().amax(-1, keepdim=True)).clamp(min=1)).clamp(-1, 1)

    def price(self, candidates: Tensor) -> Tensor:
        task, x = self.problem.task, self._state(candidates)
        action = self.baseline.log_prior(self.tilt(candidates)).exp() @ self.baseline.actions(x)
        cost = (task.step_cost(x) + task.step_action_cost(action)) / self.problem.cost_scale
        tilt = candidates[:, self.dimensions :].square().sum(-1)
        drift = self.drift(candidates).square().sum(-1)
        return cost + task.penalty * task.is_forbidden(x) + _DRIFT_PRICE * drift + _TILT_PRICE * tilt

    def _state(self, candidates: Tensor) -> Tensor:
        return self.centre + self.half_width * candidates[:, : self.dimensions]

    def _moves(self, x: Tensor) -> Float[Tensor, "n k state"]:
        return self.space.wrap(self.baseline.successors(self.problem.checked_model, x).states - x[:, None])
