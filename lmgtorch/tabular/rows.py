"""The game's maths on the rows of a sparse matrix. Rows of one length form a dense block."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from lmgtorch.tabular.problem import Array, Indices, Matrix

_ENTRIES_PER_BLOCK = 2**17

RowFunction = Callable[[Tensor, Tensor], Tensor]
"""From outcomes and log-weights, each (rows, k), as the methods of `Game` take them."""


def blocks(matrix: Matrix, entries_per_block: int = _ENTRIES_PER_BLOCK) -> Iterator[tuple[Indices, Indices]]:
    """Rows, and where their entries are stored, as (rows, k)."""
    lengths = np.diff(matrix.indptr)
    order = np.argsort(lengths, kind="stable")
    for alike in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1) if len(order) else ():
        length = int(lengths[alike[0]])
        for rows in np.array_split(alike, min(len(alike), len(alike) * length // entries_per_block + 1)):
            yield rows, matrix.indptr[rows, None] + np.arange(length)


class Rows:
    """Outcomes are given for each stored entry."""

    def __init__(self, chain: Matrix) -> None:
        self._count, log_weights = chain.shape[0], np.log(chain.data)
        self._blocks = [(rows, places, torch.from_numpy(log_weights[places])) for rows, places in blocks(chain)]

    def reduce(self, function: RowFunction, outcomes: Array) -> Array:
        result = np.empty(self._count)
        for rows, places, log_weights in self._blocks:
            result[rows] = function(torch.from_numpy(outcomes[places]), log_weights).numpy()
        return result

    def tilt(self, function: RowFunction, outcomes: Array) -> Array:
        result = np.empty(len(outcomes))
        for _, places, log_weights in self._blocks:
            result[places] = function(torch.from_numpy(outcomes[places]), log_weights).numpy()
        return result
