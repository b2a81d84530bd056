"""The states from which the rollouts of a neural solve begin."""

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.dynamics.learned import LearnedModel
from lmgtorch.solvers.local.target import VerifiedLaw
from lmgtorch.solvers.problem import Problem

_COUNT = 2**14
# From the check's starts, from anywhere, near the target or the goal, and around the local law's region.
_SHARES = (0.45, 0.2, 0.15, 0.2)
# Of the ranges. A controller for a few starts must also work beside them, where v may show a better way.
_JITTER, _WIDEST_JITTER = 0.02, 0.3
_NEAREST = 0.01  # of the ranges
_REGION_SIZES = (0.5, 30.0)


def restart_states(problem: Problem, generator: torch.Generator) -> Float[Tensor, "n state"]:
    task, starts, centre = problem.task, problem.check.starts, problem.target.state
    low, high, _ = task.state.bounds(centre)
    given, anywhere, near, around = (round(share * _COUNT) for share in _SHARES)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=centre.dtype).to(centre)

    def offsets(count: int) -> Tensor:
        return (uniform(count, len(centre)) - 0.5) * (high - low)

    def log_uniform(count: int, least: float, most: float) -> Tensor:
        return least * (most / least) ** uniform(count, 1)

    def around_some(states: Tensor, count: int, size: Tensor | float) -> Tensor:
        return states.to(centre)[(uniform(count) * len(states)).long()] + size * offsets(count)

    model = problem.modelled.model.inner
    data = model.data_states if isinstance(model, LearnedModel) else centre[:0]
    aims = centre[None] if task.goal is None else task.goal_region(centre).points
    parts = [
        around_some(starts.states[starts.is_main], given, log_uniform(given, _JITTER, _WIDEST_JITTER)),
        # Far from its data, a learned model would teach the policy what is not so.
        around_some(data, anywhere, _JITTER) if len(data) else (low + high) / 2 + offsets(anywhere),
        around_some(aims, near, log_uniform(near, _NEAREST, 1)),
    ]
    if isinstance(law := problem.target.law(), VerifiedLaw):
        errors = offsets(around)
        sizes = log_uniform(around, *_REGION_SIZES) / (errors @ law.surroundings).norm(dim=-1, keepdim=True)
        parts.append(centre + sizes.clamp(max=1) * errors)
    x = task.state.confine(torch.cat(parts))
    return x[~task.in_goal(x) & ~task.is_forbidden(x)]
