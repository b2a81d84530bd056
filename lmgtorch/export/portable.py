"""A controller in the form that its C export has. It runs in Python, so the export can be tried without a compiler.

The local law is a few numbers, and is kept as it is. Any other policy is sampled into a table, whatever its model.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.control.controller import Controller
from lmgtorch.control.estimator import RateChange, RateEstimator, RateFilter
from lmgtorch.control.feedback import Feedback
from lmgtorch.errors import ExportError
from lmgtorch.export.table import LARGEST_CODE, Table, scaled
from lmgtorch.hardware import CPU
from lmgtorch.policies.base import Policy
from lmgtorch.policies.joined import JoinedPolicy, LawRegion
from lmgtorch.policies.local_law import LocalLaw
from lmgtorch.space import Angle, Choice, Range, Space
from lmgtorch.task import System

_MOST_RATE_NODES = 4096
_RATE_TOLERANCE = 0.01
_LINEAR_SPAN = 0.02  # of the ranges


class TablePolicy(Policy):
    """A range is interpolated. A choice is the nearest node's, stored as its place among the values."""

    name = "table"

    def __init__(self, system: System, policy: Policy, resolution: int | Sequence[int]) -> None:
        super().__init__()
        self.system, self._policy = system, policy
        self.choices = {
            index: torch.tensor(axis.values, dtype=torch.float64)
            for index, axis in enumerate(system.action.axes)
            if isinstance(axis, Choice)
        }
        self.table = Table(system.state, resolution, self._entries)

    def forward(self, x: Tensor) -> Tensor:
        actions = self.table(x)
        for index, values in self.choices.items():
            actions[:, index] = values[self.table.nearest(x)[:, index].round().long()]
        return self.system.action.confine(actions)

    def disturbance(self, x: Tensor) -> Tensor:
        return self._policy.disturbance(x)

    @property
    def description(self) -> str:
        return f"a table of {' x '.join(map(str, self.table.basis.resolution))} nodes"

    def arguments(self) -> dict[str, Any]:
        return {"system": self.system, "policy": self._policy, "resolution": list(self.table.basis.resolution)}

    @torch.no_grad()
    def _entries(self, x: Tensor) -> Tensor:
        actions = self._policy.in_chunks(x)
        if not actions.isfinite().all():
            raise ExportError("no C files were written: the controller has no finite action at some states")
        for index, values in self.choices.items():
            actions[:, index] = (actions[:, index, None] - values).abs().argmin(-1)
        return actions


class LinearRates:
    """The change of the rates as an affine function of the error from the target and of the action."""

    def __init__(self, rate_change: RateChange, law: LocalLaw) -> None:
        system, target = law.system, torch.cat([law.state, law.action])
        widths = torch.cat(
            [space.bounds(target).high - space.bounds(target).low for space in (system.state, system.action)]
        )
        steps = (_LINEAR_SPAN * widths).diag()
        changes = rate_change(*(target + torch.cat([0 * steps[:1], steps, -steps])).tensor_split([len(law.state)], 1))
        ahead, behind = changes[1:].chunk(2)
        self.law, self.constant, self.slopes = law, changes[0], (ahead - behind) / (2 * steps.diag()[:, None])

    def __call__(self, inputs: Float[Tensor, "n state+action"]) -> Float[Tensor, "n rate"]:
        x, u = inputs.tensor_split([len(self.law.state)], 1)
        return self.constant + torch.cat([self.law.error(x), u - self.law.action], 1) @ self.slopes


class PortableController:
    """Args:
    resolution: The nodes of the table of actions. The local law alone has none.
    """

    def __init__(self, controller: Controller, resolution: int | Sequence[int]) -> None:
        original = controller
        if controller.precision.dtype != torch.float64 or controller.precision.device != CPU:
            original = copy.deepcopy(controller).to(CPU, torch.float64)
        self.system, policy, estimator = original.system, original.policy, original.estimator
        assert isinstance(estimator, RateEstimator)
        self.smoothing, self.table = estimator.smoothing, None
        outer = policy.outer if isinstance(policy, JoinedPolicy) else policy
        if not isinstance(outer, LocalLaw):
            outer = self.table = TablePolicy(self.system, outer, resolution)
        self.policy = JoinedPolicy(outer, policy.law, policy.region) if isinstance(policy, JoinedPolicy) else outer
        self.rates: Table | LinearRates | None = None
        if self.system.sensing.rates and self.table is not None:
            self.rates = _rate_table(self.system, estimator.rate_change, self.table.table)
        elif self.system.sensing.rates and isinstance(outer, LocalLaw):
            self.rates = LinearRates(estimator.rate_change, outer)

    def __call__(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n action"]:
        return self.policy.forward(x)

    def start(self) -> Feedback:
        return Feedback(self, RateFilter(self.system, self._rate_change, self.smoothing))

    @property
    def law(self) -> LocalLaw | None:
        """One of the local laws in the policy. They all have the same target."""
        return next((part for part in self.policy.modules() if isinstance(part, LocalLaw)), None)

    @property
    def resolution(self) -> tuple[int, ...]:
        return () if self.table is None else self.table.table.basis.resolution

    @property
    def bytes(self) -> int:
        """Of the constants."""
        exact = [part for part in (self.policy, *self.policy.children()) if isinstance(part, LocalLaw | LawRegion)]
        floats = [buffer for part in exact for buffer in part.buffers()]
        floats += [self.rates.constant, self.rates.slopes] if isinstance(self.rates, LinearRates) else []
        tables = [each for each in (self.table and self.table.table, self.rates) if isinstance(each, Table)]
        return 4 * sum(each.numel() for each in floats) + sum(table.bytes for table in tables)

    def _rate_change(self, x: Tensor, u: Tensor) -> Tensor:
        assert self.rates is not None
        return self.rates(torch.cat([x, u], dim=1))


def _rate_table(system: System, rate_change: RateChange, actions: Table) -> Table:
    """Over state and action. Most axes matter little, so nodes go to the one that gains most, again and again."""
    state, reach = system.state, (actions.centre.abs() + LARGEST_CODE * actions.step).tolist()
    limits = [
        Range(axis.low, axis.high) if math.isfinite(axis.high) else Range(-most - 1e-9, most + 1e-9)
        for axis, most in zip(system.action.axes, reach, strict=True)
    ]
    space = Space(**{str(index): axis for index, axis in enumerate([*state.axes, *limits])})

    def change(inputs: Tensor) -> Tensor:
        return rate_change(inputs[:, : len(state)], inputs[:, len(state) :])

    probes = space.scatter(1024)
    truth = change(probes)

    def error(table: Table) -> float:
        return float(((table(probes) - truth).norm(dim=0) / truth.norm(dim=0)).nan_to_num(0).max())

    table = Table(space, [8 if isinstance(axis, Angle) else 3 for axis in space.axes], change)
    while error(table) > _RATE_TOLERANCE and math.prod(counts := table.basis.resolution) <= _MOST_RATE_NODES / 2:
        finer = scaled(space, counts, 2)
        options = ([*counts[:axis], finer[axis], *counts[axis + 1 :]] for axis in range(len(space)))
        table = min((Table(space, option, change) for option in options), key=error)
    return table
