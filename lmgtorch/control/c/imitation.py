"""A network that acts as a grid's policy does, for C where no table of a usable size is good enough.

A table spends its nodes evenly, and with four axes it has few along each. The network is fitted mostly where rollouts
go: first those of the policy, and then its own, so that it learns to recover from its own errors.
"""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.control.c.rollouts import advanced, rollout_steps, typical_starts
from lmgtorch.control.contents import Contents
from lmgtorch.networks.features import Features
from lmgtorch.networks.perceptron import Perceptron
from lmgtorch.networks.soap import regress
from lmgtorch.policies.action_nodes import ActionNodePolicy
from lmgtorch.policies.base import Policy
from lmgtorch.policies.joined import JoinedPolicy

_ROUNDS, _STARTS, _SCATTERED, _ROWS_A_ROUND = 3, 700, 8000, 20_000
_STEPS_A_UNIT, _BATCH, _RATE = 12, 512, 0.01
_NOISE = 0.05  # of an action's range


class Imitation(Policy):
    """The network weighs the action nodes. The action is the mean over the heaviest one and its neighbours.

    A network that gave the action itself would pass through 0 between "left" and "right", and hesitate there.
    """

    name = "imitation"
    rows_at_once = 2**13

    @torch.no_grad()
    def __init__(self, contents: Contents, teacher: ActionNodePolicy, width: int) -> None:
        super().__init__()
        baseline, starts = teacher.baseline, typical_starts(contents, _STARTS)
        self.system, self._teacher, self._generator = baseline.system, teacher, torch.Generator().manual_seed(0)
        self.actions, (low, high, _) = baseline.grid(starts).actions, self.system.action.bounds(starts)
        widths = (high - low).index_fill(0, torch.tensor(baseline.choices, dtype=torch.long), 0)
        self.spacing, self._noise = widths / (baseline.nodes - 1), _NOISE * widths
        self.features = Features(self.system.state, starts[0])
        sizes = [self.features.count, width, width, len(self.actions)]
        self.network = Perceptron.untrained(sizes, starts.new_zeros(sizes[-1]), self._generator)
        x = self.system.state.scatter(_SCATTERED)
        for acting in (teacher, *[self] * (_ROUNDS - 1)):
            self._fit(x := torch.cat([x, self._visited(contents, acting, starts)]))

    def forward(self, x: Tensor) -> Tensor:
        exponents = self.network.forward(self.features.forward(x))
        heaviest = self.actions[exponents.argmax(-1)]
        offsets = self.actions - heaviest[:, None]
        shares = exponents.masked_fill((offsets.abs() > 1.5 * self.spacing).any(-1), -torch.inf).softmax(-1)
        return heaviest + (shares[..., None] * offsets).sum(1)

    def disturbance(self, x: Tensor) -> Tensor:
        return self._teacher.disturbance(x)

    @property
    def description(self) -> str:
        return f"a {' x '.join(map(str, self.network.sizes[1:-1]))} network in place of the table"

    def arguments(self) -> dict[str, Any]:
        return {"teacher": self._teacher, "width": self.network.sizes[1]}

    def _visited(self, contents: Contents, outer: Policy, x: Tensor) -> Float[Tensor, "n state"]:
        """A sample of the states along noisy rollouts. One ends where the local law takes over."""
        whole, seen = contents.policy, []
        for _ in range(rollout_steps(contents, 100, 400)):
            if isinstance(whole, JoinedPolicy):
                x = x[whole.region.forward(whole.law.error(x)) > 1]
            seen.append(x)
            if not len(x):
                break
            u = outer.in_chunks(x) + self._noise * torch.randn(len(x), len(self._noise), generator=self._generator)
            x = self.system.state.confine(advanced(contents, x, self.system.action.confine(u)))
        states = torch.cat(seen)
        return states[torch.randperm(len(states), generator=self._generator)[:_ROWS_A_ROUND]]

    def _fit(self, x: Tensor) -> None:
        network, inputs = self.network.requires_grad_(), self.features.forward(x)
        wanted = self._teacher.in_chunks(x)

        def loss(rows: Tensor) -> Tensor:
            # The shares are the weights with which the nodes interpolate each of the teacher's actions.
            apart = ((wanted[rows, None] - self.actions).abs() / self.spacing).nan_to_num(0)
            return torch.nn.functional.cross_entropy(network.forward(inputs[rows]), (1 - apart).clamp(min=0).prod(-1))

        steps = _STEPS_A_UNIT * network.sizes[1]
        list(regress(network.layers, loss, torch.arange(len(x)), steps, _BATCH, _RATE, self._generator))
        network.requires_grad_(False)
