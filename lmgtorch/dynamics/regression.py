"""Ridge regression with cross-validation. One pass over the data serves every fold and every penalty."""

import math
from collections.abc import Callable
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

Features = Callable[[Tensor, Tensor], Tensor]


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
        self._outputs = target.shape[1]
        self._counts = folds.bincount(minlength=FOLDS).double()
        moments = []
        for fold in range(FOLDS):
            chunks = (folds == fold).nonzero()[:, 0].split(ROWS_AT_ONCE)
            tables = (
                torch.cat([features(data.state[rows], data.action[rows]), target[rows] / self.scale], dim=1)
                for rows in chunks
            )
            moments.append(sum((table.T @ table for table in tables), torch.zeros(())))
        self._moments = torch.stack(moments)

    def fit(self, penalty: Float[Tensor, " feature"]) -> Fit:
        """Fit the first `len(penalty)` features. The weights use all the data; each fold's error, all but that fold."""
        used, outputs = slice(len(penalty)), slice(-self._outputs, None)
        total, count = self._moments.sum(0, keepdim=True), self._counts.sum(0, keepdim=True)
        trained, scored = torch.cat([total - self._moments, total]), torch.cat([self._moments, total])
        factor, failed = torch.linalg.cholesky_ex(trained[:, used, used] + (count * penalty).diag())
        weights = torch.cholesky_solve(trained[:, used, outputs], factor)
        explained = (weights * (2 * scored[:, used, outputs] - scored[:, used, used] @ weights)).sum(1)
        errors = (scored[:, outputs, outputs].diagonal(dim1=1, dim2=2) - explained) / torch.cat([self._counts, count])[
            :, None
        ]
        errors = errors.clamp(min=_ERROR_FLOOR).masked_fill(failed.any(), math.inf)
        return Fit(weights[-1] * self.scale, errors[-1], errors[:-1])

    def rmse(self, fit: Fit) -> Float[Tensor, " output"]:
        return (self._counts @ fit.fold_errors / self._counts.sum()).sqrt() * self.scale


def with_constant(inputs: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch dim+1"]:
    return torch.nn.functional.pad(inputs, (0, 1), value=1.0)
