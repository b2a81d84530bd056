"""Forbidden states, in a form that a gradient can feel."""

from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from scipy import ndimage
from torch import Tensor

from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.errors import SolveError
from lmgtorch.regions import distances_around
from lmgtorch.solvers.problem import Problem
from lmgtorch.space import Angle, Range, Space

_MOST_AXES = 6
_MOVES, _PIXELS, _SHARE = 2, 2, 0.02
_NARROWEST = 0.25  # of the margin
_WEIGHT = 0.01  # of the penalty. More would drown v, and a rollout that is blocked gains nothing by touching


class Barrier:
    """A cost that rises smoothly over a margin outside the region, and a stop for the moves that touch it.

    The margin is wider than a typical step, so that a rollout feels it before it is stopped.
    """

    def __init__(self, problem: Problem) -> None:
        task, modelled = problem.task, problem.modelled
        region = task.forbidden_region(modelled.sample_states).map
        if len(region.axes) > _MOST_AXES:
            raise SolveError(
                f"the forbidden states depend on {len(region.axes)} axes, and the neural solver can map at most "
                f"{_MOST_AXES}; keep the others in bounds by a smooth cost"
            )
        self._task = task
        self._is_own_axis = torch.tensor(
            [axis in region.axes for axis in range(len(task.state))], device=modelled.device
        )
        low, high, _ = region.extent.bounds(modelled.sample_states)
        self._axes, self._pixel = region.axes, (high - low) / low.new_tensor(region.clearance.shape)
        margin = (_MOVES * modelled.typical_move[region.axes]).clamp(min=_SHARE) * (high - low)
        sampling = (self._pixel / margin.maximum(_PIXELS * self._pixel)).tolist()
        distances = _signed_distances(region.extent, region.clearance.numpy() == 0, sampling)
        # A node for each pixel's lower corner.
        corners = [
            axis if isinstance(axis, Angle) else Range(axis.low, axis.high - pixel)
            for axis, pixel in zip(region.extent.axes, self._pixel.tolist(), strict=True)
        ]
        self._basis = Multilinear(Space(**dict(zip(region.extent.names, corners, strict=True))), distances.shape)
        self._distances = self._basis.fitter(modelled.device)(torch.from_numpy(distances).flatten().to(low))
        if task.goal is None:  # the margin must not push the state off a target that lies within it
            self._distances /= self._distance(problem.target.state[None]).clamp(_NARROWEST, 1)
        self._penalty = _WEIGHT * problem.penalty * modelled.costs.typical

    def __call__(self, x: Float[Tensor, "n state"]) -> Float[Tensor, " n"]:
        depth = (1 - self._distance(x)).clamp(min=0)
        return 2 * self._penalty * depth**3 / (1 + depth**2)

    def blocked(self, x: Tensor, ahead: Float[Tensor, "n state"]) -> Float[Tensor, "n state"]:
        """A move that touches the region makes no headway along the region's axes, but keeps its gradient."""
        is_touched = self._task.trespasses(x.detach(), ahead.detach())
        return ahead + (is_touched[:, None] & self._is_own_axis) * (x - ahead).detach()

    def _distance(self, x: Tensor) -> Tensor:
        return self._basis.value(self._distances, x[:, self._axes] - self._pixel / 2)


def _signed_distances(extent: Space, is_inside: np.ndarray, sampling: list[float]) -> np.ndarray:
    """From each pixel to the region's edge, in margins. They are negative inside."""
    if not is_inside.any():
        return np.ones(is_inside.shape)
    depth = partial(ndimage.distance_transform_edt, sampling=sampling)
    outside, inside = (distances_around(extent, each, depth) for each in (~is_inside, is_inside))
    return np.asarray(outside - inside)
