"""Restarted GMRES, for a linear system that is known only by its products with vectors."""

import torch
from torch import Tensor

from lmgtorch.basis.base import LinearMap

KRYLOV_VECTORS = 200
_CHECK_EVERY = 20


def gmres(operator: LinearMap, right_side: Tensor, *, reduction: float, cycles: int) -> tuple[Tensor, float]:
    """Solve `operator(x) = right_side`. Returns x and the factor by which the residual fell, aiming at `reduction`."""
    solution, residual = torch.zeros_like(right_side), right_side
    initial = float(right_side.norm())
    for _ in range(cycles):
        solution = solution + _cycle(operator, residual, reduction * initial)
        residual = right_side - operator(solution)
        if not residual.norm() > reduction * initial:
            break
    return solution, float(residual.norm()) / initial


def _cycle(operator: LinearMap, residual: Tensor, target: float) -> Tensor:
    most = min(KRYLOV_VECTORS, len(residual))
    vectors = residual.new_empty(most + 1, len(residual))
    hessenberg = residual.new_zeros(most, most + 1)
    length = residual.norm()
    vectors[0] = residual / length
    for count in range(1, most + 1):
        known, fresh = vectors[:count], operator(vectors[count - 1])
        overlap = known @ fresh
        fresh = torch.addmv(fresh, known.T, overlap, alpha=-1)
        remainder = fresh.norm()
        hessenberg[count - 1, :count], hessenberg[count - 1, count] = overlap, remainder
        exhausted = count == most or not remainder > 1e-10 * overlap.norm()
        if exhausted or count % _CHECK_EVERY == 0:
            orthogonal, triangle = torch.linalg.qr(hessenberg[:count, : count + 1].T, mode="complete")
            rotated = length * orthogonal[0]
            if exhausted or rotated[-1].abs() <= target:
                break
        vectors[count] = fresh / remainder
    coefficients: Tensor = torch.linalg.solve_triangular(triangle[:-1], rotated[:-1, None], upper=True)
    return coefficients[:, 0] @ vectors[:count]
