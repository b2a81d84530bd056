"""Run a policy on each member of an uncertain model. The rest of the check uses their mean."""

import copy

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.solvers.check.rollouts import Standard, roll_out
from lmgtorch.solvers.modelled_task import COSTED_LEGS, ModelledTask
from lmgtorch.task import Function

_MOST_STARTS = 64


def costs_on_members(modelled: ModelledTask, policy: Function, starts: Tensor) -> Float[Tensor, " members"]:
    """The mean over the starts. A step that touches a forbidden state pays the penalty."""
    task, members, blocks = modelled.task, modelled.model.members, copy.copy(modelled)
    blocks.step = modelled.model.each_member
    path = blocks.simulate(policy, _thinned(starts).repeat(members, 1), COSTED_LEGS * modelled.crossing_steps)
    before, after = path.states[:-1], path.states[1:]
    arrivals = task.arrives(before, after) & path.moved
    costs = modelled.step_costs(path) + task.penalty * modelled.costs.scale * task.trespasses(before, after)
    return (costs * (arrivals.cumsum(0) - arrivals.long() == 0)).sum(0).view(members, -1).mean(1)


def shares_on_members(
    modelled: ModelledTask, policy: Function, starts: Tensor, standard: Standard, value: Function
) -> tuple[float, ...]:
    """For each, the share of the starts from which the policy works."""
    shares, alone = [], copy.copy(modelled)
    for index in range(modelled.model.members):
        alone.step = modelled.model.member(index)
        shares.append(roll_out(alone, policy, _thinned(starts), standard, value).works.double().mean())
    return tuple(torch.stack(shares).tolist())


def _thinned(starts: Tensor) -> Tensor:
    return starts[:: (len(starts) - 1) // _MOST_STARTS + 1]
