"""Ridge regression with cross-validation. One pass over the data serves every fold and every penalty."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from lmgtorch.data.transitions import FOLDS, Transitions
from lmgtorch.dynamics.learned import ROWS_AT_ONCE, spread

# Only keeps a constant or repeated column from making the system singular.
NO_PENALTY = 1e-12
# Errors below this share of the variance are rounding, and count as equal.
_ERROR_FLOOR = 1e-11

Features = Callable[[Tensor, Tensor], Sequence[Tensor]]
"""From states and actions to blocks of columns."""


class Fit(NamedTuple):
    """Errors are mean squares, over each output's variance."""

    weights: Float[Tensor, "feature output"]
    training_error: Float[Tensor, " output"]
    fold_errors: Float[Tensor, "fold output"]


class Regression:
    def __init__(
        self, features: Features, data: Transitions, target: Float[Tensor, "n output"], folds: Int[Tensor, " n"]
    ) -> None:
        self.scale = spread(target)
        self._counts = folds.bincount(minlength=FOLDS).double()
        moments = []
        for fold in range(FOLDS):
            chunks = (folds == fold).nonzero()[:, 0].split(ROWS_AT_ONCE)
            tables = (
                torch.cat([*features(data.state[rows], data.action[rows]), target[rows] / self.scale], dim=1)
                for rows in chunks
            )
            moments.append(_gram(tables))
        total = (of_folds := torch.stack(moments)).sum(0, keepdim=True)
        self._trained, self._scored = torch.cat([total - of_folds, total]), torch.cat([of_folds, total])

    def fit(self, penalty: Float[Tensor, " feature"]) -> Fit:
        """The weights use all the data; each fold's error, all but that fold."""
        return self.nested_fits(penalty, [len(penalty)])[0]

    def nested_fits(self, penalty: Float[Tensor, " feature"], sizes: Sequence[int]) -> list[Fit]:
        """A fit to the first features for each of the sizes. One factorisation serves them all."""
        used, scored, count = len(penalty), self._scored, self._counts.sum(0, keepdim=True)
        system = self._trained[:, :used, :used].clone()
        system.diagonal(dim1=1, dim2=2).add_(count * penalty)
        factor, failed_at = torch.linalg.cholesky_ex(system.mT, upper=True)
        halfway = torch.linalg.solve_triangular(factor.mT, self._trained[:, :used, used:], upper=False)
        fits = []
        for size in sizes:
            weights = torch.linalg.solve_triangular(factor[:, :size, :size], halfway[:, :size], upper=True)
            explained = (weights * (2 * scored[:, :size, used:] - scored[:, :size, :size] @ weights)).sum(1)
            unexplained = scored[:, used:, used:].diagonal(dim1=1, dim2=2) - explained
            errors = (unexplained / torch.cat([self._counts, count])[:, None]).clamp(min=_ERROR_FLOOR)
            errors = errors.masked_fill(((failed_at > 0) & (failed_at <= size)).any(), math.inf)
            fits.append(Fit(weights[-1] * self.scale, errors[-1], errors[:-1]))
        return fits

    def rmse(self, fit: Fit) -> Float[Tensor, " output"]:
        return (self._counts @ fit.fold_errors / self._counts.sum()).sqrt() * self.scale


def _gram(tables: Iterable[Tensor]) -> Tensor:
    """The sum of tableᵀ·table. Of its four quarters, one is the transpose of another."""
    upper = lower = torch.zeros(())
    for table in tables:
        left, right = table.tensor_split(2, dim=1)
        upper, lower = upper + left.T @ table, lower + right.T @ right
    return torch.cat([upper, torch.cat([upper[:, len(upper) :].T, lower], dim=1)])


def with_constant(inputs: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch dim+1"]:
    return torch.nn.functional.pad(inputs, (0, 1), value=1.0)
