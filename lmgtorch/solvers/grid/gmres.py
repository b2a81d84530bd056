"""GMRES, for a linear system that is known only by its products with vectors."""

from typing import NamedTuple

import torch
from torch import Tensor

from lmgtorch.basis.base import LinearMap

_ROUNDING = 1000  # in units of the last place


class Solved(NamedTuple):
    solution: Tensor
    residual: Tensor
    reduction: float
    """The norm of the residual over that of the right side."""


def gmres(
    operator: LinearMap, right_side: Tensor, *, reduction: float, vectors: int, check_every: int, cycles: int = 1
) -> Solved:
    """Solve `operator(x) = right_side`, in cycles of at most `vectors` products.

    The device is waited for only once in `check_every` products, to see whether `reduction` has been reached.
    """
    solved = Solved(torch.zeros_like(right_side), right_side, 1.0)
    for _ in range(cycles):
        step, residual, fall = _cycle(operator, solved.residual, reduction / solved.reduction, vectors, check_every)
        solved = Solved(solved.solution + step, residual, solved.reduction * fall)
        if not solved.reduction > reduction:
            break
    return solved


def _cycle(operator: LinearMap, residual: Tensor, reduction: float, most: int, check_every: int) -> Solved:
    most, precision = min(most, len(residual)), torch.finfo(residual.dtype)
    vectors, hessenberg = residual.new_empty(most + 1, len(residual)), residual.new_zeros(most, most + 1)
    length = residual.norm().clamp(min=precision.tiny)
    torch.div(residual, length, out=vectors[0])
    for count in range(1, most + 1):
        known, fresh = vectors[:count], operator(vectors[count - 1])
        overlap = known @ fresh
        fresh = torch.addmv(fresh, known.T, overlap, alpha=-1)
        hessenberg[count - 1, :count], hessenberg[count - 1, count] = overlap, (remainder := fresh.norm())
        torch.div(fresh, remainder.clamp(min=precision.tiny), out=vectors[count])
        if count == most or count % check_every == 0:
            shares, left = _least_squares(hessenberg[:count, : count + 1].T.cpu().double(), precision.eps)
            if len(shares) < count or not left.norm() > reduction:
                break
    step, rest = (length * each.to(residual) @ vectors[: len(each)] for each in (shares, left))
    return Solved(step, rest, float(left.norm()))


def _least_squares(hessenberg: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """The solution and the residual in terms of the vectors, of which those past an exact solution are noise."""
    is_new = hessenberg.diagonal(-1) > _ROUNDING * eps * hessenberg.norm(dim=0)
    count = min(int(is_new.cumprod(0).sum()) + 1, len(is_new))
    hessenberg = hessenberg[: count + 1, :count]
    orthogonal, triangle = torch.linalg.qr(hessenberg)
    shares = torch.linalg.solve_triangular(triangle, orthogonal[:1].T, upper=True)[:, 0].nan_to_num(0, 0, 0)
    left = -hessenberg @ shares
    left[0] += 1
    return shares, left
