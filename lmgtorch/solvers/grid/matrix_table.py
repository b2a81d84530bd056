"""Modified policy iteration, for a grid whose interpolation weights fit in memory as a sparse matrix.

After each backup, v moves by the δ that solves δ = (T v − v) + P·δ, where P is the Eq. 9 chain. A product with P costs
a fraction of a backup, since it needs no exponential and leaves out the unlikely successors. δ need not be exact, as
the next backup corrects it. It comes from GMRES, in which one product is several Jacobi iterations.
"""

from collections.abc import Callable, Iterator

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.baselines.base import Baseline
from lmgtorch.basis.grid import sparse_rows
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.solvers.grid.equation import Equation
from lmgtorch.solvers.grid.gmres import gmres
from lmgtorch.solvers.grid.successor_table import Iterate, SuccessorTable, chunk_size

_BACKUPS_A_STEP, _SPREADING_STEPS = 3, 1
_JACOBI_ITERATIONS, _LONGEST_STAY = 8, 30
_MOST_VECTORS, _REDUCTION = 64, 0.1
_UNLIKELY = 0.08
_SETTLED = 1e-3
"""Under this residual, the chain no longer changes much."""

Iterations = Callable[[Tensor, Tensor], Tensor]
"""From δ and T v − v to δ some iterations later."""


def matrix_bytes(basis: Multilinear, baseline: Baseline) -> int:
    """The matrix, a chain that leaves nothing out, what a backup takes, and the vectors of GMRES."""
    return basis.node_count * (baseline.successor_count * (20 * basis.numbers_per_state + 60) + 4 * _MOST_VECTORS)


class MatrixTable(SuccessorTable):
    def __init__(self, equation: Equation, basis: Multilinear, baseline: Baseline) -> None:
        super().__init__(equation, basis, baseline)
        shape, corners = (baseline.successor_count, basis.node_count), basis.numbers_per_state
        self._entries = self.cost.new_empty(*shape, corners)
        self._columns = torch.empty_like(self._entries, dtype=torch.int32)
        self._costs, self._own_weights = self.cost.new_empty(shape), self.cost.new_empty(shape, dtype=torch.float32)
        nodes_of_cell, first = basis.nodes_of_cells(equation.device), 0
        for nodes in self._parts():
            corner, position, goes_on, surcharges, own_weight = self._locate(equation, nodes)
            part, weights = slice(first, first := first + len(nodes)), basis.corner_weights(position)
            self._entries[:, part] = (weights if goes_on is None else weights * goes_on).permute(1, 2, 0)
            self._columns[:, part] = torch.nn.functional.embedding(corner, nodes_of_cell)
            self._costs[:, part] = self._prices if surcharges is None else self._prices + surcharges
            self._own_weights[:, part] = own_weight
        # Memory is slow to take on its first use, and is not taken before then.
        self._chain_buffers = [
            torch.empty_like(self._columns, dtype=each).flatten(0, 1) for each in (torch.int32, torch.float32)
        ]
        self._matrix = sparse_rows(self._columns.flatten(0, 1), self._entries.flatten(0, 1), basis.node_count)

    def tensors(self) -> Iterator[Tensor]:
        yield from super().tensors()
        yield from (self._columns, self._entries, self._costs)

    def measure(self, equation: Equation, values: Tensor) -> Iterate:
        game, discount = equation.game, equation.game.discount**self.baseline.lookahead
        self._outcomes = torch.addmv(self._costs.flatten(), self._matrix, values, alpha=discount).view_as(self._costs)
        soft, self._tilt = game.quick_soft_expectation(
            self.baseline.merged(game, self._outcomes.T).T, self._log_weights
        )
        return self._iterate(equation, values, soft.add_(self.cost).sub_(values))

    def step(self, equation: Equation, reached: Iterate, effort: int, *, accelerate: bool) -> Iterate:
        """In the first steps the values spread from the target, which extrapolation would only hinder."""
        iterated = None
        for _ in range(_BACKUPS_A_STEP):
            if iterated is None or reached.size > _SETTLED:
                iterated = self._jacobi(equation, reached, effort, stretches=accelerate or effort <= _SPREADING_STEPS)
            change = reached.change.float()
            move = iterated(torch.zeros_like(change), change)
            if accelerate and effort > _SPREADING_STEPS:
                move = _extrapolated(iterated, move, vectors=min(2**effort, _MOST_VECTORS))
            else:
                move = iterated(move, change)
            reached = self.measure(equation, reached.values + move)
            if not equation.tolerance <= reached.size:
                break
        return reached

    def _jacobi(self, equation: Equation, reached: Iterate, effort: int, *, stretches: bool) -> Iterations:
        chain, stays = self._chain(equation, unlikely=_UNLIKELY / effort**2)
        lowest = reached.values.min(0, keepdim=True).indices
        # A state that mostly maps to itself would converge slowly, so its move is lengthened by the time that it stays.
        # A move that is a little short keeps plain iterations from cycling.
        stretch = (1 + _LONGEST_STAY) / (1 + _LONGEST_STAY * (1 - stays)) if stretches else 0.9

        def iterated(move: Tensor, change: Tensor) -> Tensor:
            moved = torch.addmv(change, chain, move)
            if not self._has_goal:  # the move is 0 at the lowest value, so what is added there is the gain
                gain = moved.index_select(0, lowest)
                moved, change = moved.sub_(gain), change - gain
            move = move.lerp(moved, stretch)
            for _ in range(_JACOBI_ITERATIONS - 1):
                move.lerp_(torch.addmv(change, chain, move, out=moved), stretch)
            return move if self._has_goal else move.sub_(move.index_select(0, lowest))

        return iterated

    def _chain(self, equation: Equation, unlikely: float) -> tuple[Tensor, Float[Tensor, " nodes"]]:
        """γ·P as of the last backup, and its diagonal. It leaves out actions that are `unlikely` against the best."""
        game, count, shares = equation.game, self.basis.node_count, self._tilt.float()
        torch.threshold_(shares.div_(shares.amax(0)), unlikely, 0)
        shares *= game.discount**self.baseline.lookahead / shares.sum(0)
        if len(shares) < len(self._outcomes):
            of_outcomes = self.baseline.shares(game, self._outcomes.T).permute(1, 2, 0)
            shares = (shares[:, None] * of_outcomes).flatten(0, 1).float()
        nodes, successors = shares.T.nonzero().unbind(1)
        rows = torch.add(nodes, successors, alpha=count)
        columns, entries = (each[: len(rows)] for each in self._chain_buffers)
        torch.index_select(self._columns.flatten(0, 1), 0, rows, out=columns)
        for part, into in zip(*(each.split(_rows_at_once(entries)) for each in (rows, entries)), strict=True):
            into.copy_(self._entries.flatten(0, 1).index_select(0, part))
            into.mul_(shares.flatten().index_select(0, part)[:, None])
        matrix = sparse_rows(columns, entries, count, shares.sign().sum(0).long())
        return matrix, shares.mul_(self._own_weights).sum(0)


def _rows_at_once(entries: Tensor) -> int:
    return 4 * chunk_size(entries.device) // entries.shape[1]


def _extrapolated(iterated: Iterations, first: Tensor, vectors: int) -> Tensor:
    """The δ that `iterated` leaves alone, given what it makes of 0."""
    zero = torch.zeros_like(first)
    solved = gmres(
        lambda move: move - iterated(move, zero), first, reduction=_REDUCTION, vectors=vectors, check_every=1
    )
    return solved.solution + solved.residual  # which is the next iterate, at no cost
