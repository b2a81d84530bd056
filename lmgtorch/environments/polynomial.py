"""Quadratic polynomials, which show that one observation is a function of others."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch.dynamics.regression import with_constant

_ROWS_PER_TERM = 3
_MOST_ERROR = 0.01  # of the spread, in the median


def terms(inputs: Float[Tensor, "*batch input"]) -> Float[Tensor, "*batch term"]:
    """The product of each pair among the inputs and 1."""
    padded = with_constant(inputs)
    first, second = torch.triu_indices(padded.shape[-1], padded.shape[-1], device=inputs.device)
    return padded[..., first] * padded[..., second]


def least_squares(
    table: Float[Tensor, "n term"], target: Float[Tensor, "n output"], cutoff: float = 1e-7
) -> Float[Tensor, "term output"]:
    """Directions that the rows hardly span get no weight."""
    sizes = table.square().mean(0).sqrt().clamp(min=1e-300)
    weights: Tensor = torch.linalg.pinv(table / sizes, rtol=cutoff) @ target / sizes[:, None]
    return weights


def explains(inputs: Float[Tensor, "n input"], target: Float[Tensor, " n"], is_start: Bool[Tensor, " n"]) -> bool:
    """Whether a polynomial predicts the target in rows that it was not fitted to.

    Under a single action, one state can follow the others closely for a while. So it must hold at the starts too,
    where an environment draws its states independently.
    """
    table, is_fitted = terms(inputs), torch.arange(len(inputs)) // 10 % 4 > 0
    if is_fitted.sum() < _ROWS_PER_TERM * table.shape[1]:
        return False
    errors = (table @ least_squares(table[is_fitted], target[is_fitted, None]))[:, 0] - target
    groups = (rows for rows in (is_start & ~is_fitted, ~is_start & ~is_fitted) if rows.sum() > 1)
    return all(errors[rows].abs().median() <= _MOST_ERROR * (target[rows].std() or target.std()) for rows in groups)
