"""The backup on a large multilinear grid, from a table of where each successor lies.

The table takes 4 + 2·d bytes a successor, against 12·2^d for an interpolation matrix. One kernel interpolates and
takes the soft expectation, chunk by chunk. It is compiled, unless the matrix is small enough to be quicker in all.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from lmgtorch.baselines.base import Baseline
from lmgtorch.baselines.uncertain import Uncertain
from lmgtorch.basis.base import LinearMap
from lmgtorch.basis.multilinear import Multilinear, interpolate
from lmgtorch.game import Game
from lmgtorch.solvers.grid.backup import state_costs
from lmgtorch.solvers.grid.equation import Equation

MOST_STORED_ENTRIES = 100_000_000
_BYTES_PER_ENTRY = 12
_STEPS_PER_CELL = 2**15 - 1  # positions are 16-bit integers
# Successors at once. A CPU wants them in its cache, and a GPU enough to be busy.
_CHUNK = {"cpu": 2**18}
_DEVICE_CHUNK = 2**24
# A state is sticky if some action leaves it more than this share of its own value.
_STICKY = 0.5
_STICKY_SHARE, _FEWEST_STICKY = 0.01, 4000

Merge = Callable[[Game, Tensor], Tensor] | None


class Cells(NamedTuple):
    """Where the successors of some states lie."""

    corner: Int[Tensor, "k n"]
    """The first weight of each one's cell."""
    position: Int[Tensor, "state k n"]
    goes_on: Bool[Tensor, "k n"] | None
    """False for a move that reaches the goal."""
    surcharges: Float[Tensor, "k n"] | None

    @classmethod
    def empty(cls, equation: Equation, baseline: Baseline, states: int) -> "Cells":
        shape, device = (baseline.successor_count, states), equation.device
        return cls(
            torch.empty(shape, dtype=torch.int32, device=device),
            torch.empty((len(equation.task.state), *shape), dtype=torch.int16, device=device),
            None if equation.task.goal is None else torch.empty(shape, dtype=torch.bool, device=device),
            torch.empty(shape, dtype=torch.float32, device=device) if baseline.has_surcharges else None,
        )


def working_bytes(basis: Multilinear, baseline: Baseline, device: torch.device) -> int:
    """The table, the costs, and what one chunk takes while it is made or used."""
    successors, dimensions = basis.node_count * baseline.successor_count, len(basis.space)
    chunk = min(successors, _CHUNK.get(device.type, _DEVICE_CHUNK))
    return (
        successors * (6 + 2 * dimensions + 3 * baseline.has_surcharges)
        + 8 * basis.node_count
        + 8 * chunk * (12 * dimensions + 3 * basis.numbers_per_state)
    )


class TabledBackup:
    """Serves any discount, since the model is needed only to make it.

    Args:
        spare_bytes: What an interpolation matrix may take.
    """

    def __init__(self, equation: Equation, basis: Multilinear, baseline: Baseline, spare_bytes: int) -> None:
        self.basis, self._fit, self._lookahead = basis, basis.fitter(equation.device), baseline.lookahead
        self._state_costs, self._baseline = state_costs(equation, basis, baseline), baseline
        # The compiled kernel is made again for each new object that it is given.
        self._merged = baseline.merged if isinstance(baseline, Uncertain) else None
        self.cost = torch.empty(basis.node_count, dtype=torch.float64, device=equation.device)
        self.pinned = torch.empty(basis.node_count, dtype=torch.bool, device=equation.device)
        self._offsets = basis.corner_offsets(self.cost)
        actions, states = baseline.successor_count, torch.arange(basis.node_count, device=equation.device)
        parts = states.split(max(1, _CHUNK.get(equation.device.type, _DEVICE_CHUNK) // actions))
        # All that stays is allocated first. Among the model's temporaries it would fragment the heap by gigabytes.
        self._chunks = [Cells.empty(equation, baseline, len(part)) for part in parts]
        stickiness = torch.empty_like(self.cost)
        for part, cells in zip(parts, self._chunks, strict=True):
            stickiness[part] = self._fill(cells, equation, baseline, part).amax(0)
        most = stickiness.topk(min(max(int(_STICKY_SHARE * len(states)), _FEWEST_STICKY), len(states)))
        self.sticky = most.indices[: max(int((most.values > _STICKY).sum()), 1)].sort().values
        self._sticky_cells = Cells.empty(equation, baseline, len(self.sticky))
        self._own_weights = self._fill(self._sticky_cells, equation, baseline, self.sticky)
        entries = basis.node_count * baseline.successor_count * basis.numbers_per_state
        self._stores = entries <= min(MOST_STORED_ENTRIES, spare_bytes // _BYTES_PER_ENTRY)
        self._weights = self.cost[:0]
        self._matrices: dict[torch.dtype, list[LinearMap]] = {}

    def __call__(self, game: Game, values: Float[Tensor, " nodes"], dtype: torch.dtype) -> Float[Tensor, " nodes"]:
        """T v − v. The kernel works in `dtype`."""
        self._weights = weights = self._fit(values.to(dtype)).mul_(game.discount**self._lookahead)
        shared = game, self._merged, self.log_weights.to(dtype), self._prices.to(dtype)
        if not self._stores:
            parts = (_FUSED(*shared, weights, self._offsets, *cells) for cells in self._chunks)
        else:
            if dtype not in self._matrices:
                self._matrices.clear()
                self._matrices[dtype] = [self._matrix(cells, dtype) for cells in self._chunks]
            parts = (
                _soften(*shared, matrix(weights).view(cells.corner.shape), cells.goes_on, cells.surcharges)
                for matrix, cells in zip(self._matrices[dtype], self._chunks, strict=True)
            )
        change, first = self.cost - values, 0
        for part in parts:
            change[first : first + len(part)] += part
            first += len(part)
        return change if self._chunks[0].goes_on is None else torch.where(self.pinned, -values, change)

    def sticky_outcomes(self, game: Game) -> tuple[Float[Tensor, "sticky k"], Float[Tensor, "sticky k"]]:
        """For each action of the sticky states as of the last call: r + γ·v′, and the state's own weight in v′."""
        corner, position, goes_on, surcharges = self._sticky_cells
        outcomes = _outcomes(
            self._prices, _ahead(self._weights, self._offsets, corner, position), goes_on, surcharges
        ).T
        shares = self._baseline.shares(game, outcomes)
        return self._baseline.merged(game, outcomes), (shares * self._own_weights.T.reshape(shares.shape)).sum(-1)

    def tensors(self) -> Iterator[Tensor]:
        """All that it depends on."""
        yield from (self.cost, self.pinned, self.log_weights, self._prices)
        yield from (part for cells in self._chunks for part in cells if part is not None)

    def _fill(self, cells: Cells, equation: Equation, baseline: Baseline, states: Tensor) -> Float[Tensor, "k n"]:
        """Returns the weight of each state in the values of its own successors."""
        task, basis = equation.task, self.basis
        x = task.state.grid_rows(basis.node_counts, states)
        self.pinned[states] = pinned = task.in_goal(x)
        self.cost[states] = self._state_costs(x).masked_fill(pinned, 0)
        moves = equation.successors(baseline, x)
        self.log_weights = moves.log_weights
        self._prices = moves.action_costs[:, None]
        ahead = task.state.confine(moves.states.transpose(0, 1))
        corner, position = basis.cell_of(ahead)
        cells.corner.copy_(corner)
        cells.position.copy_((position * _STEPS_PER_CELL).round().permute(2, 0, 1))
        if (goes_on := cells.goes_on) is not None and moves.goes_on is not None:
            goes_on.copy_(moves.goes_on.T & ~pinned)
        if cells.surcharges is not None and moves.surcharges is not None:
            cells.surcharges.copy_(moves.surcharges.T)
        apart = task.state.wrap(ahead - x).abs() / x.new_tensor(task.state.spacing(basis.node_counts))
        return (1 - apart).clamp(min=0).prod(-1) * (1 if goes_on is None else goes_on)

    def _matrix(self, cells: Cells, dtype: torch.dtype) -> LinearMap:
        position = cells.position.flatten(1).T.to(dtype) / _STEPS_PER_CELL
        return self.basis.sampler_at(cells.corner.view(-1, 1) + self._offsets.int(), position)


def _ahead(weights: Tensor, offsets: Tensor, corner: Tensor, position: Tensor) -> Float[Tensor, "k n"]:
    fractions = [steps.to(weights) / _STEPS_PER_CELL for steps in position.unbind()]
    return interpolate(weights.take(corner + offsets[:, None, None]).unbind(), fractions)


def _outcomes(
    prices: Float[Tensor, "k 1"], ahead: Tensor, goes_on: Tensor | None, surcharges: Tensor | None
) -> Float[Tensor, "k n"]:
    costs = prices if surcharges is None else prices + surcharges
    return costs + (ahead if goes_on is None else ahead * goes_on)


def _soften(
    game: Game,
    merged: Merge,
    log_weights: Tensor,
    prices: Tensor,
    ahead: Tensor,
    goes_on: Tensor | None,
    surcharges: Tensor | None,
) -> Tensor:
    outcomes = _outcomes(prices, ahead, goes_on, surcharges)
    return game.quick_soft_expectation(outcomes if merged is None else merged(game, outcomes.T).T, log_weights[:, None])


def _backup(
    game: Game,
    merged: Merge,
    log_weights: Tensor,
    prices: Tensor,
    weights: Tensor,
    offsets: Tensor,
    corner: Tensor,
    position: Tensor,
    goes_on: Tensor | None,
    surcharges: Tensor | None,
) -> Tensor:
    return _soften(game, merged, log_weights, prices, _ahead(weights, offsets, corner, position), goes_on, surcharges)


class _Fused:
    """Compiled on first use. Where there is no compiler it runs as it is, several times slower."""

    def __init__(self) -> None:
        self._kernel: Callable[..., Tensor] | None = None

    def __call__(self, game: Game, merged: Merge, *tensors: Any) -> Tensor:
        from torch._dynamo import mark_dynamic  # noqa: PLC0415  (this import takes seconds)
        from torch._dynamo.exc import TorchDynamoException  # noqa: PLC0415

        self._kernel = self._kernel or torch.compile(_backup, options={"assert_indirect_indexing": False})
        for tensor in (tensors[2], *tensors[4:]):  # so that one kernel serves every chunk and every grid
            if tensor is not None and tensor.shape[-1] > 1:
                mark_dynamic(tensor, tensor.ndim - 1)
        try:
            return self._kernel(game, merged, *tensors)
        except TorchDynamoException as error:
            warnings.warn(f"The solver's kernel cannot be compiled, so it runs slower: {error}"[:300], stacklevel=1)
            self._kernel = _backup
            return self._kernel(game, merged, *tensors)


_FUSED = _Fused()
