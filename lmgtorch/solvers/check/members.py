"""Run a policy on each member of an uncertain model. The rest of the check uses their mean."""

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.solvers.check.rollouts import Standard, roll_out
from lmgtorch.solvers.modelled_task import COSTED_LEGS, ModelledTask
from lmgtorch.task import Function

_MOST_STARTS = 24


def costs_on_members(modelled: ModelledTask, policy: Function, starts: Tensor) -> Float[Tensor, " members"]:
    """The mean over the starts. A step that touches a forbidden state pays the penalty."""
    task, (x, members) = modelled.task, _on_each(modelled, starts)
    path = modelled.simulate(policy, x, COSTED_LEGS * modelled.crossing_steps, members=members)
    before, after = path.states[:-1], path.states[1:]
    arrivals = task.arrives(before, after) & path.moved
    costs = modelled.step_costs(path) + task.penalty * modelled.costs.scale * task.trespasses(before, after)
    return (costs * (arrivals.cumsum(0) - arrivals.long() == 0)).sum(0).view(modelled.model.members, -1).mean(1)


def shares_on_members(
    modelled: ModelledTask, policy: Function, starts: Tensor, standard: Standard, value: Function
) -> tuple[float, ...]:
    """For each, the share of the starts from which the policy works."""
    x, members = _on_each(modelled, starts)
    works = roll_out(modelled, policy, x, standard, value, members=members).works
    return tuple(works.view(modelled.model.members, -1).double().mean(1).tolist())


def _on_each(modelled: ModelledTask, starts: Tensor) -> tuple[Tensor, Tensor]:
    x, count = starts[:: (len(starts) - 1) // _MOST_STARTS + 1], modelled.model.members
    return x.repeat(count, 1), torch.arange(count, device=x.device).repeat_interleave(len(x))
