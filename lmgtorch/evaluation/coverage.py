"""Whether a controller stays where its model and its value function can be trusted."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from scipy.spatial import KDTree
from torch import Tensor

from lmgtorch.data.transitions import Transitions
from lmgtorch.evaluation.episodes import Trajectory
from lmgtorch.space import Space

# In widths of the ranges. A state further than this from every row of the data has left the data.
REACH = 0.1
# An environment that clips its state in float32 can land just past a range's end.
_ROUNDING = 1e-6


class Coverage(NamedTuple):
    """Shares of the visited states."""

    outside_ranges: dict[str, float]
    """For each axis that was left."""
    outside_data: float | None


def visited_states(trajectories: Sequence[Trajectory]) -> Float[Tensor, "n state"]:
    return torch.cat([trajectory.states for trajectory in trajectories])


def coverage(space: Space, visited: Float[Tensor, "n state"], data: Transitions | None) -> Coverage:
    low, high, _ = space.bounds(visited)
    shares = ((space.wrap(visited) - space.confine(visited)).abs() > _ROUNDING * (high - low)).double().mean(0)
    return Coverage(
        {name: share for name, share in zip(space.names, shares.tolist(), strict=True) if share},
        None if data is None else float(far_from_data(space, visited, data).double().mean()),
    )


def far_from_data(space: Space, x: Float[Tensor, "n state"], data: Transitions) -> Bool[Tensor, " n"]:
    low, high, _ = space.bounds(x)
    # On the unit circle a full turn is 2π long, which is also an angle's width.
    widths = torch.cat([high - low, (high - low)[space.angles]])
    distance, _ = KDTree((space.embed(data.state) / widths).numpy()).query((space.embed(x) / widths).numpy())
    return torch.as_tensor(distance) > REACH
