"""A controller in the form that its C export has. It runs in Python, so the export can be tried without a compiler.

The local law and a network are kept as they are. Any other policy is sampled into a table, whatever its model, or
else imitated by a network.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.control.c.imitation import Imitation
from lmgtorch.control.c.rates import LinearRates, NetworkRates, TabledRates
from lmgtorch.control.c.table import Table, scaled
from lmgtorch.control.contents import Contents
from lmgtorch.control.estimator import RateChange, RateEstimator
from lmgtorch.control.history import History
from lmgtorch.errors import ExportError
from lmgtorch.hardware import CPU
from lmgtorch.policies.action_nodes import ActionNodePolicy
from lmgtorch.policies.base import Policy
from lmgtorch.policies.joined import JoinedPolicy
from lmgtorch.policies.local_law import LocalLaw
from lmgtorch.policies.network import NetworkPolicy
from lmgtorch.space import Choice
from lmgtorch.task import System

_FACTORS, _MOST_DEFAULT_NODES = (1, 2, 4), 1_500_000
_WIDTHS = (64, 128)

Rates = LinearRates | NetworkRates | TabledRates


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
            raise ExportError("the controller has no finite action at some states, so it has no table for C")
        for index, values in self.choices.items():
            actions[:, index] = (actions[:, index, None] - values).abs().argmin(-1)
        return actions


class _PortableEstimator(RateEstimator):
    def __init__(self, original: RateEstimator, rates: Rates | None) -> None:
        super().__init__(**original.arguments())
        self._rates = rates

    def rate_change(self, x: Tensor, u: Tensor) -> Tensor:
        if self._rates is None:
            return 0 * x[:, self.system.sensing.rates]
        return self._rates(torch.cat([x, u[:, : len(self.system.action)]], dim=1))


class Portable:
    """Its `contents` make a controller that acts as the C does.

    Args:
        resolution: The nodes of the table of actions. The local law alone and a network have none.
        width: That of the layers of a network that takes the place of the table. It is for an `ActionNodePolicy`.
    """

    @torch.inference_mode(False)  # networks are fitted
    @torch.no_grad()
    def __init__(self, original: Contents, resolution: int | Sequence[int] | None, width: int | None = None) -> None:
        held = original.value_function.precision
        if (held.dtype, held.device) != (torch.float64, CPU):
            original = copy.deepcopy(original)
            parts = nn.ModuleList(part for part in original if isinstance(part, nn.Module)).to(CPU)
            if held.dtype != torch.float64:  # otherwise a user's model keeps its own precision
                parts.double()
        self.system, self.tracking = original.system, original.tracking
        policy, estimator = original.policy, original.estimator
        self.history = estimator if isinstance(estimator, History) else None
        self.whole = self.system if self.history is None else self.history.process.memory.whole
        self.needs_feedback, self.table, outer = original.needs_feedback, None, _outer(policy)
        if width is not None:
            assert isinstance(outer, ActionNodePolicy)
            outer = Imitation(original, outer, width)
        self.network = outer if isinstance(outer, NetworkPolicy | Imitation) else None
        if not isinstance(outer, LocalLaw | NetworkPolicy | Imitation):
            assert resolution is not None
            outer = self.table = TablePolicy(self.whole, outer, resolution)
        self.policy = JoinedPolicy(outer, policy.law, policy.region) if isinstance(policy, JoinedPolicy) else outer
        self.reads_state = self.tracking is None or not self.tracking.is_tuned
        """Whether it needs the estimator. A tuned loop's observer takes the readings themselves."""
        self.rates = None
        if isinstance(estimator, RateEstimator):
            if self.system.sensing.rates and self.reads_state:
                self.rates = _rates(self.system, estimator.rate_change, outer)
            estimator = _PortableEstimator(estimator, self.rates)
        self.contents = original._replace(policy=self.policy, estimator=estimator)

    @property
    def law(self) -> LocalLaw | None:
        """One of the local laws in the policy. They all have the same target."""
        return next((part for part in self.policy.modules() if isinstance(part, LocalLaw)), None)

    @property
    def resolution(self) -> tuple[int, ...]:
        return () if self.table is None else self.table.table.basis.resolution

    @property
    def approximation(self) -> str:
        """In words, how it differs most from the controller."""
        if self.table is not None:
            return self.table.description
        if isinstance(self.network, Imitation):
            return self.network.description
        return "float32" if self.rates is None else "an approximation of the model in the estimator"


def default_forms(contents: Contents) -> Iterator[Portable]:
    """Those to try in turn: tables, coarsest first, and then networks, which need the math library."""
    if isinstance(outer := _outer(contents.policy), LocalLaw | NetworkPolicy):
        yield Portable(contents, None)
        return
    whole = contents.model.state
    solved = contents.value_function.resolution or Multilinear.default_resolutions(whole)[0]
    first, *finer = (scaled(whole, solved, factor) for factor in _FACTORS)
    for counts in (first, *(counts for counts in finer if math.prod(counts) <= _MOST_DEFAULT_NODES)):
        yield Portable(contents, counts)
    for width in _WIDTHS if isinstance(outer, ActionNodePolicy) else ():
        yield Portable(contents, None, width)


def _outer(policy: Policy) -> Policy:
    return policy.outer if isinstance(policy, JoinedPolicy) else policy


def _rates(system: System, change: RateChange, policy: LocalLaw | NetworkPolicy | Imitation | TablePolicy) -> Rates:
    """The form that reaches as far as the policy does."""
    if isinstance(policy, LocalLaw):
        return LinearRates(change, policy)
    if isinstance(policy, TablePolicy):
        return TabledRates(change, system, policy.table)
    return NetworkRates(change, policy)
