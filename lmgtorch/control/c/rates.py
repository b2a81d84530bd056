"""The model's change of the rates, in a form that the estimator of a C export can compute without the model.

Each form maps a state and an action, side by side in one row, to that change. It has a template of its name.
"""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.control.c.imitation import Imitation
from lmgtorch.control.c.table import LARGEST_CODE, Table, scaled
from lmgtorch.control.estimator import RateChange
from lmgtorch.dynamics.learned import spread
from lmgtorch.networks.features import Features
from lmgtorch.networks.perceptron import Perceptron
from lmgtorch.networks.soap import regress, robust_loss
from lmgtorch.policies.local_law import LocalLaw
from lmgtorch.policies.network import NetworkPolicy
from lmgtorch.space import Angle, Range, Space
from lmgtorch.task import System

_MOST_NODES, _TOLERANCE = 4096, 0.01
_LINEAR_SPAN = 0.02  # of the ranges
_WIDTH, _SAMPLES, _BATCH, _FIT_STEPS, _FIT_RATE = 48, 2**15, 512, 1500, 0.01


class LinearRates:
    """An affine function of the error from the target and of the action."""

    name = "linear_rates"

    def __init__(self, rate_change: RateChange, law: LocalLaw) -> None:
        system, target = law.system, torch.cat([law.state, law.action])
        low, high, _ = _joint_space(system).bounds(target)
        steps = (_LINEAR_SPAN * (high - low)).diag()
        changes = rate_change(*(target + torch.cat([0 * steps[:1], steps, -steps])).tensor_split([len(law.state)], 1))
        ahead, behind = changes[1:].chunk(2)
        self.law, self.constant, self.slopes = law, changes[0], (ahead - behind) / (2 * steps.diag()[:, None])

    def __call__(self, inputs: Float[Tensor, "n state+action"]) -> Float[Tensor, "n rate"]:
        x, u = inputs.tensor_split([len(self.law.state)], 1)
        return self.constant + torch.cat([self.law.error(x), u - self.law.action], 1) @ self.slopes


class TabledRates:
    """Most axes matter little, so nodes go to the one that gains most, again and again."""

    name = "tabled_rates"

    def __init__(self, rate_change: RateChange, system: System, actions: Table) -> None:
        space = _joint_space(system, (actions.centre.abs() + LARGEST_CODE * actions.step).tolist())

        def change(inputs: Tensor) -> Tensor:
            return rate_change(*inputs.tensor_split([len(system.state)], 1))

        probes = space.scatter(1024)
        truth = change(probes)

        def error(table: Table) -> float:
            return float(((table(probes) - truth).norm(dim=0) / truth.norm(dim=0)).nan_to_num(0).max())

        table = Table(space, [8 if isinstance(axis, Angle) else 3 for axis in space.axes], change)
        while error(table) > _TOLERANCE and math.prod(counts := table.basis.resolution) <= _MOST_NODES / 2:
            finer = scaled(space, counts, 2)
            options = ([*counts[:axis], finer[axis], *counts[axis + 1 :]] for axis in range(len(space)))
            table = min((Table(space, option, change) for option in options), key=error)
        self.table = table

    def __call__(self, inputs: Float[Tensor, "n state+action"]) -> Float[Tensor, "n rate"]:
        return self.table(inputs)


class NetworkRates:
    """A network that is fitted to the model, at every distance from the target, where it must be most accurate."""

    name = "network_rates"

    def __init__(self, rate_change: RateChange, policy: NetworkPolicy | Imitation) -> None:
        system, state, generator = policy.system, policy.features.centre, torch.Generator().manual_seed(0)
        space = _joint_space(system, policy.forward(system.state.scatter(_BATCH)).abs().amax(0).tolist())
        centre = torch.cat([state, policy.forward(state[None])[0]])
        self.features = Features(space, centre)
        reach = (2 * torch.rand(_SAMPLES, 1, generator=generator, dtype=centre.dtype)).square().clamp(max=1)
        inputs = centre + reach * space.wrap(space.scatter(_SAMPLES) - centre)
        features, truth = self.features(inputs), rate_change(*inputs.tensor_split([len(system.state)], 1))
        scale, sizes = spread(truth), [self.features.count, _WIDTH, _WIDTH, truth.shape[1]]
        self.network = Perceptron.untrained(sizes, 0 * scale, generator).requires_grad_()

        def loss(rows: Tensor) -> Tensor:
            return robust_loss(self.network.forward(features[rows]) - truth[rows] / scale)

        list(regress(self.network.layers, loss, torch.arange(_SAMPLES), _FIT_STEPS, _BATCH, _FIT_RATE, generator))
        matrix, bias = self.network.requires_grad_(False).layers[-1]
        matrix *= scale[:, None]
        bias *= scale

    def __call__(self, inputs: Float[Tensor, "n state+action"]) -> Float[Tensor, "n rate"]:
        return self.network.forward(self.features.forward(inputs))


def _joint_space(system: System, reach: list[float] | None = None) -> Space:
    """The state's axes and then the action's. `reach` gives the largest size of each action that has no limits."""
    limits = [
        Range(axis.low, axis.high) if math.isfinite(axis.high) else Range(-most - 1e-9, most + 1e-9)
        for axis, most in zip(system.action.axes, reach or [1.0] * len(system.action), strict=True)
    ]
    return Space(**{str(index): axis for index, axis in enumerate([*system.state.axes, *limits])})
