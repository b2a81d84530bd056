"""A finite problem as the user gives it, checked."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.task import Horizon

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Matrix = Any
"""A `scipy.sparse.csr_array` with sorted indices and no stored zeros."""

# Enough for probabilities that were stored in float32 or typed to six digits.
_SUM_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class Problem:
    transitions: list[Matrix]
    """Only the rows that count: none for a terminal state, or for an action of no weight."""
    cost: Array
    terminal: Mask
    weights: Array
    """(states, actions): the baseline, or the policy to evaluate."""
    discount: float

    @property
    def horizon(self) -> Horizon:
        if self.discount < 1:
            return "discounted"
        return "first exit" if self.terminal.any() else "average cost"

    @cached_property
    def chain(self) -> Matrix:
        """p⁰, the mean of the actions' matrices. A terminal state stays where it is."""
        parts = list(map(scale_rows, self.transitions, self.weights.T))
        return held_at(sum(parts[1:], parts[0]), self.terminal)


def pose(
    transitions: Iterable[Any],
    cost: ArrayLike,
    terminal: ArrayLike | None,
    weights: ArrayLike | None,
    discount: float | None,
    weights_name: str,
) -> Problem:
    matrices = _matrices(transitions)
    states = matrices[0].shape[0]
    ends = _terminal(terminal, states)
    if discount is not None and not 0 < checks.finite("discount", discount) < 1:
        raise InputError(f"discount must lie in (0, 1), not {discount:g}; leave it out for no discount")
    costs = vector("cost", cost, states)
    if (state := first(~np.isfinite(costs) & ~((costs == np.inf) & ends & (discount is None)))) is not None:
        raise InputError(
            f"the cost of state {state} is {costs[state]}; only a terminal state's may be inf, without a discount"
        )
    shares = _weights(weights_name, weights, ends, len(matrices))
    used = [_normalised(matrix, index, ~ends & (shares[:, index] > 0)) for index, matrix in enumerate(matrices)]
    return Problem(used, costs, ends, shares, 1.0 if discount is None else float(discount))


def vector(name: str, values: ArrayLike, length: int) -> Array:
    array = numbers(name, values)
    if array.shape != (length,):
        raise InputError(f"{name} must have shape ({length},), not {array.shape}")
    return array


def numbers(name: str, values: object) -> Array:
    return np.array(checks.as_tensor(name, values).detach().cpu().double().numpy())


def first(mask: Mask) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def rows_of(matrix: Matrix) -> Indices:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def with_entries(matrix: Matrix, entries: Array) -> Matrix:
    """The same pattern with other numbers."""
    return sparse.csr_array((entries, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)


def scale_rows(matrix: Matrix, factors: Array) -> Matrix:
    return with_entries(matrix, matrix.data * np.repeat(factors, np.diff(matrix.indptr)))


def held_at(chain: Matrix, stops: Mask) -> Matrix:
    """The chain that stays for ever at these states."""
    return tidy(
        scale_rows(chain, (~stops).astype(np.float64)) + sparse.diags_array(stops.astype(np.float64), format="csr")
    )


def tidy(matrix: Matrix) -> Matrix:
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _matrices(transitions: Iterable[Any]) -> list[Matrix]:
    needed = "transitions must be one (states, states) matrix for each action"
    if not isinstance(transitions, Iterable) or getattr(transitions, "ndim", 3) != 3:
        raise InputError(f"{needed}, such as a list of them")
    matrices: list[Matrix] = []
    for action, given in enumerate(transitions):
        matrix = given
        if isinstance(given, torch.Tensor) and given.layout != torch.strided:
            entries = given.detach().cpu().to_sparse_coo().coalesce()
            matrix = sparse.coo_array((entries.values().numpy(), tuple(entries.indices().numpy())), tuple(given.shape))
        elif not sparse.issparse(given):
            matrix = numbers(f"the transitions of action {action}", given)
        size = matrices[0].shape[0] if matrices else matrix.shape[0] if matrix.ndim else 0
        if matrix.shape != (size, size) or not size:
            raise InputError(f"{needed}, all of one size; action {action} has shape {matrix.shape}")
        matrices.append(tidy(sparse.csr_array(matrix, dtype=np.float64, copy=True)))
    if not matrices:
        raise InputError(f"{needed}; there are none")
    return matrices


def _terminal(terminal: ArrayLike | None, states: int) -> Mask:
    if terminal is None:
        return np.zeros(states, dtype=np.bool_)
    values = numbers("terminal", terminal)
    if values.shape != (states,) or not np.isin(values, (0, 1)).all():
        raise InputError(f"terminal must be a boolean mask of shape ({states},), not a list of states")
    return np.asarray(values == 1)


def _weights(name: str, given: ArrayLike | None, terminal: Mask, actions: int) -> Array:
    shape = (len(terminal), actions)
    weights = np.full(actions, 1 / actions) if given is None else numbers(name, given)
    if weights.shape not in (shape, (actions,)):
        raise InputError(f"{name} must have shape {shape} or ({actions},), not {weights.shape}")
    weights = np.array(np.broadcast_to(weights, shape))
    if (state := first(np.asarray(~((weights >= 0) & np.isfinite(weights)).all(1)))) is not None:
        raise InputError(f"{name} has a negative or non-finite probability in state {state}: {weights[state].tolist()}")
    weights[terminal & (weights.sum(1) == 0)] = 1 / actions
    totals = weights.sum(1)
    if (state := first(~terminal & ~(np.abs(totals - 1) <= _SUM_TOLERANCE))) is not None:
        raise InputError(f"{name} sums to {totals[state]:.6g} in state {state}, not to 1")
    return np.asarray(weights / totals[:, None])


def _normalised(matrix: Matrix, action: int, used: Mask) -> Matrix:
    if (entry := first(~((matrix.data >= 0) & np.isfinite(matrix.data)))) is not None:
        raise InputError(
            f"action {action} leads from state {rows_of(matrix)[entry]} to state {matrix.indices[entry]} with "
            f"probability {matrix.data[entry]:g}; a probability must be finite, and not negative"
        )
    totals = matrix.sum(1)
    if (state := first(used & (np.abs(totals - 1) > _SUM_TOLERANCE))) is not None:
        raise InputError(
            f"the probabilities of action {action} in state {state} sum to {totals[state]:.6g}, not to 1. Each row "
            "is one state's successors; to rule an action out, give it a baseline of 0 there"
        )
    return tidy(scale_rows(matrix, used / np.where(used, totals, 1)))
