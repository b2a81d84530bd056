"""How well a model predicts rows that it was not fitted to, and how well it knows its own error there."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.errors import InputError

LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
_MOST_ROWS = 20_000


class Calibration(NamedTuple):
    """The intervals are those of a normal distribution with the variance of the members and their noise together."""

    rows: int
    coverage: dict[str, list[float]]
    """For each state component, the share of the rows inside the central interval of each of `LEVELS`."""
    predicted_rmse: dict[str, float]

    def within(self, level: float) -> dict[str, float]:
        return {name: shares[LEVELS.index(level)] for name, shares in self.coverage.items()}


@torch.no_grad()
def mean_square_error(model: FrozenModel, data: Transitions) -> Float[Tensor, " state"]:
    errors = model.state.wrap(model(data.state, data.action) - data.next_state)
    if not errors.isfinite().all():
        raise InputError("the fitted model returned a non-finite number on its own data")
    return errors.square().mean(0)


@torch.no_grad()
def calibration(model: FrozenModel, data: Transitions) -> Calibration | None:
    """None for a model that gives one next state."""
    if not model.is_probabilistic:
        return None
    data, space = data[:: len(data) // _MOST_ROWS + 1], model.state
    prediction = model.predict(data.state, data.action)
    errors, deviations = space.wrap(prediction.mean(space) - data.next_state), prediction.total_deviation(space)
    reach = torch.special.ndtri((1 + errors.new_tensor(LEVELS)) / 2)
    shares = (errors.abs()[..., None] <= reach * deviations[..., None]).double().mean(0)
    by_name = (
        dict(zip(space.names, each.tolist(), strict=True)) for each in (shares, deviations.square().mean(0).sqrt())
    )
    return Calibration(len(data), *by_name)
