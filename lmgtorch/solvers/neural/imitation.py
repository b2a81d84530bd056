"""Teach the policy to agree with the local law where that takes over.

A small bias in the policy costs too little for the rollouts to notice. Yet it can make the state come to rest just
outside the law's region, and never reach the target.
"""

import torch
from torch import Tensor

from lmgtorch.policies.network import NetworkPolicy
from lmgtorch.solvers.local.target import VerifiedLaw
from lmgtorch.solvers.problem import Problem

_SAMPLES, _BATCH = 4096, 64
_REACH = 1.4  # of the region
_WEIGHT = 0.3  # against the rollouts' loss, for an error of half an action's range


class Imitation:
    def __init__(self, problem: Problem, law: VerifiedLaw, policy: NetworkPolicy, generator: torch.Generator) -> None:
        task, factor = problem.task, law.region.factor
        directions = torch.randn(_SAMPLES, len(factor), generator=generator).to(factor) @ factor.inverse()
        sizes = _REACH * torch.rand(_SAMPLES, 1, generator=generator).to(factor)
        low, high, _ = task.state.bounds(factor)
        lengths = law.region(directions).sqrt().maximum((2 * directions / (high - low)).abs().amax(-1))
        x = task.state.confine(law.regulator.state + sizes * directions / lengths[:, None])
        self._policy, self._generator, self._features = policy, generator, policy.features.forward(x)
        self._actions = policy.layout.scaled(law.policy(task, problem.game).forward(x)).float()

    def loss(self) -> Tensor:
        rows = torch.randint(_SAMPLES, (_BATCH,), generator=self._generator).to(self._actions.device)
        own = self._policy.family.from_outputs(self._policy.network.forward(self._features[rows])).mean()
        return _WEIGHT * (own - self._actions[rows]).square().mean()
