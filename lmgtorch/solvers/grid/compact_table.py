"""Value iteration on a grid that is too large for its interpolation weights to be stored.

The table takes 4 + 2·d bytes a successor, against 12·2^d for a matrix. One compiled kernel interpolates and takes the
soft expectation, chunk by chunk. Plain iterations would be slow for two reasons, and each has its cure:
- A state that mostly maps to itself converges slowly. Every third iteration solves for its self-transition exactly.
- v as a whole converges along a few slow modes, which Anderson's method extrapolates after each round of iterations.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from lmgtorch.baselines.base import Baseline
from lmgtorch.baselines.uncertain import Uncertain
from lmgtorch.basis.multilinear import Multilinear, interpolate
from lmgtorch.game import Game
from lmgtorch.solvers.grid.anderson import Anderson
from lmgtorch.solvers.grid.equation import Equation
from lmgtorch.solvers.grid.successor_table import Iterate, SuccessorTable, chunk_size

_STEPS_PER_CELL = 2**15 - 1  # positions are 16-bit integers
_ITERATIONS_A_ROUND, _ROUNDS_A_STEP = 9, 12
_VECTORS = 13 + _ROUNDS_A_STEP
_RELAX_EVERY, _LOCAL_STEPS, _LONGEST_STAY = 3, 3, 100
# A state is sticky if some action leaves it more than this share of its own value.
_STICKY = 0.5
_STICKY_SHARE, _FEWEST_STICKY = 0.01, 4000
# The kernel works in float32, at nearly twice the speed, while a rounding is under this share of the tolerance.
_MOST_ROUNDING = 0.03

Merge = Callable[[Game, Tensor], Tensor] | None


class Cells(NamedTuple):
    """The first four fields of `Located`, in fewer bytes."""

    corner: Int[Tensor, "k n"]
    position: Int[Tensor, "state k n"]
    goes_on: Bool[Tensor, "k n"] | None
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
    """The table, the vectors, and what one chunk takes while it is made or used."""
    successors, dimensions = basis.node_count * baseline.successor_count, len(basis.space)
    return (
        successors * (6 + 2 * dimensions + 3 * baseline.has_surcharges)
        + 8 * _VECTORS * basis.weight_count
        + 8 * min(successors, chunk_size(device)) * (12 * dimensions + 3 * basis.numbers_per_state)
    )


class CompactTable(SuccessorTable):
    def __init__(self, equation: Equation, basis: Multilinear, baseline: Baseline) -> None:
        super().__init__(equation, basis, baseline)
        self._fit, self._offsets, parts = basis.fitter(equation.device), basis.corner_offsets(self.cost), self._parts()
        # The compiled kernel is made again for each new object that it is given.
        self._merged = baseline.merged if isinstance(baseline, Uncertain) else None
        # All that stays is allocated first. Among the model's temporaries it would fragment the heap by gigabytes.
        self._chunks = [Cells.empty(equation, baseline, len(part)) for part in parts]
        stickiness, count = torch.empty_like(self.cost), basis.node_count
        for part, cells in zip(parts, self._chunks, strict=True):
            stickiness[part] = self._fill(cells, equation, part).amax(0)
        most = stickiness.topk(min(max(int(_STICKY_SHARE * count), _FEWEST_STICKY), count))
        self._sticky = most.indices[: max(int((most.values > _STICKY).sum()), 1)].sort().values
        self._sticky_cells = Cells.empty(equation, baseline, len(self._sticky))
        self._own_weights = self._fill(self._sticky_cells, equation, self._sticky)

    def tensors(self) -> Iterator[Tensor]:
        yield from super().tensors()
        yield from (part for cells in self._chunks for part in cells if part is not None)

    def measure(self, equation: Equation, values: Tensor) -> Iterate:
        """Also chooses the precision for the step that starts here."""
        game = equation.game
        largest = float(values.abs().max()) + (game.temperature / (1 - game.alpha) if game.alpha < 1 else 0)
        rounding = torch.finfo(torch.float32).eps * largest / equation.cost_scale
        self._dtype = torch.float32 if rounding < _MOST_ROUNDING * equation.tolerance else torch.float64
        return self._backup(equation, values)

    def step(self, equation: Equation, reached: Iterate, effort: int, *, accelerate: bool) -> Iterate:
        anderson, values = Anderson(), reached.values
        for rounds in range(1, _ROUNDS_A_STEP + 1):
            result = values
            for iteration in range(_ITERATIONS_A_ROUND):
                reached = self._backup(equation, result)
                if reached.size < equation.tolerance:
                    return self.measure(equation, result)
                if accelerate and iteration % _RELAX_EVERY == 0:
                    reached.change[self._sticky] = self._own_change(equation.game, reached.change[self._sticky])
                result = reached.change.add_(result)
            if not self._has_goal:
                result -= (result - values).mean()
            # Half a step keeps plain iterations from cycling.
            values = (
                anderson(values, result, extrapolate=rounds < _ROUNDS_A_STEP)
                if accelerate
                else result.lerp(reached.values, 0.5)
            )
        return self.measure(equation, values)

    def _backup(self, equation: Equation, values: Tensor) -> Iterate:
        game, dtype = equation.game, self._dtype
        self._weights = self._fit(values.to(dtype)).mul_(game.discount**self.baseline.lookahead)
        shared = game, self._merged, self._log_weights.to(dtype), self._prices.to(dtype), self._weights, self._offsets
        change, first = self.cost - values, 0
        for cells in self._chunks:
            soft = _FUSED(*shared, *cells)
            change[first : (first := first + len(soft))] += soft
        return self._iterate(equation, values, change)

    def _own_change(self, game: Game, residual: Tensor) -> Tensor:
        """The change that meets each sticky state's equation if all others stay: δ = residual + S[y + own·δ] − S[y].

        A small leak keeps it finite where every action stays. S is concave, so Newton's steps converge from above.
        """
        corner, position, goes_on, surcharges = self._sticky_cells
        each = _outcomes(self._prices, _ahead(self._weights, self._offsets, corner, position), goes_on, surcharges).T
        shares, outcomes = self.baseline.shares(game, each), self.baseline.merged(game, each).T
        own = game.discount**self.baseline.lookahead * (shares * self._own_weights.T.reshape(shares.shape)).sum(-1).T
        leak, change = 1 / _LONGEST_STAY, torch.zeros_like(residual)
        target = (1 + leak) * residual - game.quick_soft_expectation(outcomes, self._log_weights)[0]
        for _ in range(_LOCAL_STEPS):
            soft, tilt = game.quick_soft_expectation(torch.addcmul(outcomes, own, change), self._log_weights)
            change = change + (target + soft - (1 + leak) * change) / (1 + leak - (tilt * own).sum(0) / tilt.sum(0))
        return change

    def _fill(self, cells: Cells, equation: Equation, nodes: Tensor) -> Float[Tensor, "k n"]:
        """Returns the weight of each node in the values of its own successors."""
        corner, position, goes_on, surcharges, own_weight = self._locate(equation, nodes)
        for kept, found in zip(
            cells, (corner, (position * _STEPS_PER_CELL).round_(), goes_on, surcharges), strict=True
        ):
            if kept is not None and found is not None:
                kept.copy_(found)
        return own_weight


def _ahead(weights: Tensor, offsets: Tensor, corner: Tensor, position: Tensor) -> Float[Tensor, "k n"]:
    fractions = [steps.to(weights) / _STEPS_PER_CELL for steps in position.unbind()]
    return interpolate(weights.take(corner + offsets[:, None, None]).unbind(), fractions)


def _outcomes(
    prices: Float[Tensor, "k 1"], ahead: Tensor, goes_on: Tensor | None, surcharges: Tensor | None
) -> Float[Tensor, "k n"]:
    """r + γ·v′ for each successor, given γ·v′."""
    costs = prices if surcharges is None else prices + surcharges
    return costs + (ahead if goes_on is None else ahead * goes_on)


def _kernel(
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
    outcomes = _outcomes(prices, _ahead(weights, offsets, corner, position), goes_on, surcharges)
    return game.quick_soft_expectation(outcomes if merged is None else merged(game, outcomes.T).T, log_weights)[0]


class _Fused:
    """Compiled on first use. Where there is no compiler it runs as it is, several times slower."""

    def __init__(self) -> None:
        self._kernel: Callable[..., Tensor] | None = None

    def __call__(self, game: Game, merged: Merge, *tensors: Any) -> Tensor:
        from torch._dynamo import mark_dynamic  # noqa: PLC0415  (this import takes seconds)
        from torch._dynamo.exc import TorchDynamoException  # noqa: PLC0415

        self._kernel = self._kernel or torch.compile(_kernel, options={"assert_indirect_indexing": False})
        for tensor in (tensors[2], *tensors[4:]):  # so that one kernel serves every chunk and every grid
            if tensor is not None and tensor.shape[-1] > 1:
                mark_dynamic(tensor, tensor.ndim - 1)
        try:
            return self._kernel(game, merged, *tensors)
        except TorchDynamoException as error:
            warnings.warn(f"The solver's kernel cannot be compiled, so it runs slower: {error}"[:300], stacklevel=1)
            self._kernel = _kernel
            return self._kernel(game, merged, *tensors)


_FUSED = _Fused()
