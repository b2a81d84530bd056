"""A controller in the form that its C export has. It runs in Python, so the export can be tried without a compiler.

The local law and a network are kept as they are. Any other policy is sampled into a table, whatever its model.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.control.controller import Controller
from lmgtorch.control.estimator import RateChange, RateEstimator, RateFilter
from lmgtorch.control.feedback import Feedback
from lmgtorch.control.history import History
from lmgtorch.errors import ExportError
from lmgtorch.export.rates import LinearRates, NetworkRates, TabledRates
from lmgtorch.export.table import Table
from lmgtorch.hardware import CPU
from lmgtorch.policies.base import Policy
from lmgtorch.policies.joined import JoinedPolicy, LawRegion
from lmgtorch.policies.local_law import LocalLaw
from lmgtorch.policies.network import NetworkPolicy
from lmgtorch.space import Choice
from lmgtorch.task import System

_KEPT = (LocalLaw, LawRegion, NetworkPolicy)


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


class PortableController:
    """Args:
    resolution: The nodes of the table of actions. The local law alone and a network have none.
    """

    def __init__(self, controller: Controller, resolution: int | Sequence[int]) -> None:
        original = controller
        if controller.precision.dtype != torch.float64 or controller.precision.device != CPU:
            original = copy.deepcopy(controller).to(CPU, torch.float64)
        self.system, policy, estimator = original.system, original.policy, original.estimator
        self.history = estimator if isinstance(estimator, History) else None
        self.whole = self.system if self.history is None else self.history.process.memory.whole
        self.smoothing = estimator.smoothing if isinstance(estimator, RateEstimator) else []
        self.lags = estimator.lags
        self.tracking, self.table, self.needs_feedback = original.tracking, None, original.needs_feedback
        outer = policy.outer if isinstance(policy, JoinedPolicy) else policy
        self.network = outer if isinstance(outer, NetworkPolicy) else None
        if not isinstance(outer, LocalLaw | NetworkPolicy):
            outer = self.table = TablePolicy(self.whole, outer, resolution)
        self.policy = JoinedPolicy(outer, policy.law, policy.region) if isinstance(policy, JoinedPolicy) else outer
        self.reads_state = self.tracking is None or not self.tracking.is_tuned
        """Whether it needs the estimator. A tuned loop's observer takes the readings themselves."""
        self.rates = None
        if isinstance(estimator, RateEstimator) and self.system.sensing.rates and self.reads_state:
            self.rates = _rates(self.system, estimator.rate_change, outer)

    def __call__(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n action"]:
        action = self.policy.forward(x if self.history is None else self.history.whole_state(x))
        return action if self.tracking is None else self.tracking.commands(action)

    def start(self) -> Feedback:
        policy = self.policy.forward if self.tracking is None else self.policy.unlimited
        estimator = (
            self.history.start()
            if self.history
            else RateFilter(self.system, self._rate_change, self.smoothing, self.lags)
        )
        return Feedback(self.system, policy, estimator, self.tracking)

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
        exact = [part for part in (self.policy, *self.policy.children()) if isinstance(part, _KEPT)]
        floats = sum(each.numel() for part in exact for each in part.state_dict().values())
        floats += sum(each.numel() for each in vars(self.tracking or object).values() if isinstance(each, Tensor))
        return 4 * floats + sum(part.bytes for part in (self.table and self.table.table, self.rates) if part)

    def _rate_change(self, x: Tensor, u: Tensor) -> Tensor:
        if self.rates is None:
            return 0 * x[:, self.system.sensing.rates]
        return self.rates(torch.cat([x, u[:, : len(self.system.action)]], dim=1))


def _rates(
    system: System, change: RateChange, policy: LocalLaw | NetworkPolicy | TablePolicy
) -> LinearRates | NetworkRates | TabledRates:
    """The form that reaches as far as the policy does."""
    if isinstance(policy, LocalLaw):
        return LinearRates(change, policy)
    if isinstance(policy, TablePolicy):
        return TabledRates(change, system, policy.table)
    return NetworkRates(change, policy)
