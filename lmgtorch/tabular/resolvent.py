"""Linear solves with A = leak·I + (I − P) on a set of states: sums along a chain's paths until they leave the set.

A is an M-matrix, and its condition is the expected number of steps before leaving. Where a wind makes that
astronomical, elimination returns nonsense without a sign, so those steps are solved for and checked first.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import gmres, splu

from lmgtorch.errors import SolveError, TooLargeError
from lmgtorch.tabular.graph import hubs
from lmgtorch.tabular.problem import Array, Indices, Matrix, first, rows_of, with_entries

Solver = Callable[[Array], Array]


class BeyondPrecisionError(SolveError):
    """float64 cannot resolve the answer at `state`."""

    def __init__(self, state: int) -> None:
        super().__init__(f"the answer at state {state} is beyond floating point")
        self.state = state


class Resolvent:
    """Args:
    chain: The rows of P for `states`, with a column for every state.
    iterate: Try GMRES before elimination.
    solver: An inverse of A that is already at hand.
    """

    def __init__(
        self, chain: Matrix, states: Indices, leak: float, *, iterate: bool, solver: Solver | None = None
    ) -> None:
        self._chain, self._states, self._leak, self._iterate, self._solver = chain, states, leak, iterate, solver
        self.steps = self(np.ones(len(states)))
        """The expected number of steps before leaving."""
        whole = np.zeros(chain.shape[1])
        whole[states] = self.steps
        with np.errstate(all="ignore"):
            drops = with_entries(chain, chain.data * (self.steps[rows_of(chain)] - whole[chain.indices])).sum(1)
            sound = (self.steps > 0) & (np.abs(leak * self.steps + drops - 1) < 0.5)
        if (row := first(~sound)) is not None:
            raise BeyondPrecisionError(int(states[row]))

    def __call__(self, right_side: Array, *, transposed: bool = False) -> Array:
        if not right_side.any():
            return np.zeros(len(right_side))
        if self._solver is not None and not transposed:
            return self._solver(right_side)
        if self._iterate:
            matrix = self._matrix.T if transposed else self._matrix
            with np.errstate(all="ignore"):
                scaling = sparse.diags_array(1 / matrix.diagonal())
                solution, failed = gmres(matrix, right_side, rtol=1e-9, restart=60, maxiter=10, M=scaling)
            if not failed:
                return np.asarray(solution)
            self._iterate = False
        if self._factors is None:
            raise BeyondPrecisionError(int(self._states[self._matrix.diagonal().argmin()]))
        return np.asarray(self._factors.solve(right_side, "N" if transposed else "T"))

    @cached_property
    def _matrix(self) -> Matrix:
        # 1 − P(x|x) is summed from the other entries, since the subtraction would lose a small chance of leaving.
        moves = without_stays(self._chain, self._states)
        return sparse.diags_array(self._leak + moves.sum(1), format="csr") - moves[:, self._states]

    @cached_property
    def _factors(self) -> Any:
        return factorise_transpose(self._matrix)


def without_stays(chain: Matrix, states: Indices) -> Matrix:
    return with_entries(chain, np.where(chain.indices == states[rows_of(chain)], 0, chain.data))


def factorise_transpose(matrix: Matrix) -> Any:
    """None if it is singular. An M-matrix needs no pivoting, so the ordering can keep the fill low."""
    # Minimum degree gives less fill, but takes quadratic time on a hub.
    ordering: Literal["COLAMD", "MMD_AT_PLUS_A"] = "COLAMD" if hubs(matrix).any() else "MMD_AT_PLUS_A"
    try:
        return splu(matrix.T, ordering, diag_pivot_thresh=0, relax=1, panel_size=4, options={"SymmetricMode": True})
    except MemoryError as error:
        raise TooLargeError(f"eliminating {matrix.shape[0]:,} states needs more memory than is free") from error
    except RuntimeError:
        return None
