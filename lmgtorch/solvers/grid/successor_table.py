"""What value iteration knows of a model: where on a multilinear grid each node's successors lie."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from lmgtorch.baselines.base import Baseline
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.solvers.grid.backup import state_costs
from lmgtorch.solvers.grid.equation import Equation

# Successors at once. A CPU wants them in its cache, and a GPU enough to be busy.
_CHUNK = {"cpu": 2**18}
_DEVICE_CHUNK = 2**24


class Located(NamedTuple):
    """The successors of some nodes."""

    corner: Int[Tensor, "k n"]
    """The first weight of each one's cell."""
    position: Float[Tensor, "state k n"]
    goes_on: Bool[Tensor, "k n"] | None
    """False for a move that reaches the goal."""
    surcharges: Float[Tensor, "k n"] | None
    own_weight: Float[Tensor, "k n"]
    """That of each node in the values of its own successors."""


class Iterate(NamedTuple):
    values: Float[Tensor, " nodes"]
    change: Float[Tensor, " nodes"]
    """T v − v, less the gain."""
    size: float
    """The span of the change, over the largest one-step cost."""
    gain: float
    """What T adds to the lowest value, where only differences of v matter."""


class SuccessorTable(ABC):
    """It serves any discount, since the model is needed only to make it."""

    def __init__(self, equation: Equation, basis: Multilinear, baseline: Baseline) -> None:
        self.basis, self.baseline, self._state_costs = basis, baseline, state_costs(equation, basis, baseline)
        self.cost = torch.empty(basis.node_count, dtype=torch.float64, device=equation.device)
        self.pinned = torch.empty(basis.node_count, dtype=torch.bool, device=equation.device)
        self._has_goal = equation.task.goal is not None

    @abstractmethod
    def measure(self, equation: Equation, values: Float[Tensor, " nodes"]) -> Iterate: ...

    @abstractmethod
    def step(self, equation: Equation, reached: Iterate, effort: int, *, accelerate: bool) -> Iterate:
        """Go on from the last `measure` or `step`. Without acceleration, it makes no guesses.

        Args:
            effort: It is 1 in the first step from a poor start, and grows with each step.
        """

    def tensors(self) -> Iterator[Tensor]:
        """All that it depends on."""
        yield from (self.cost, self.pinned, self._log_weights, self._prices)

    def _iterate(self, equation: Equation, values: Tensor, change: Tensor) -> Iterate:
        if self._has_goal:
            change, gain = torch.where(self.pinned, -values, change), change.new_zeros(1)
        else:
            gain = change.index_select(0, values.min(0, keepdim=True).indices)
        low, high, added = torch.stack([*change.sub_(gain).aminmax(), gain[0]]).tolist()
        return Iterate(values, change, (max(high, 0) - min(low, 0)) / equation.cost_scale, added)

    def _parts(self) -> list[Int[Tensor, " n"]]:
        device = self.cost.device
        nodes = torch.arange(self.basis.node_count, device=device)
        return list(nodes.split(max(1, chunk_size(device) // self.baseline.successor_count)))

    def _locate(self, equation: Equation, nodes: Int[Tensor, " n"]) -> Located:
        """Also fills in the costs of these nodes."""
        space, basis = equation.task.state, self.basis
        x = space.grid_rows(basis.node_counts, nodes)
        self.pinned[nodes] = pinned = equation.task.in_goal(x)
        self.cost[nodes] = self._state_costs(x).masked_fill(pinned, 0)
        moves = equation.successors(self.baseline, x)
        self._log_weights, self._prices = moves.log_weights[:, None], moves.action_costs[:, None]
        # With the nodes adjacent in memory, and not the few axes, each operation is several times faster.
        ahead = space.confine(moves.states.permute(2, 1, 0).contiguous().permute(1, 2, 0))
        corner, position = basis.cell_of(ahead)
        apart = space.wrap(ahead.sub_(x.T.contiguous().T)).abs_().div_(x.new_tensor(space.spacing(basis.node_counts)))
        own_weight = apart.neg_().add_(1).clamp_(min=0).prod(-1)
        goes_on = None if moves.goes_on is None else moves.goes_on.T & ~pinned
        surcharges = None if moves.surcharges is None else moves.surcharges.T
        return Located(
            corner, position.permute(2, 0, 1), goes_on, surcharges, own_weight * (1 if goes_on is None else goes_on)
        )


def chunk_size(device: torch.device) -> int:
    return _CHUNK.get(device.type, _DEVICE_CHUNK)
