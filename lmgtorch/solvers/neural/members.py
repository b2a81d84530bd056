"""The next state of a rollout on an uncertain model."""

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.game import Game
from lmgtorch.task import Function


def adverse_step(
    model: FrozenModel, x: Tensor, u: Tensor, game: Game, value: Function, generator: torch.Generator
) -> Float[Tensor, "n state"]:
    """A member is drawn from those that are worst by `value`, and its noise is added. On average, that is the game."""
    if not model.is_uncertain:
        return model.forward(x, u)
    means, deviations = model.predict(x, u)
    with torch.no_grad():
        values = value(means.flatten(0, 1)).view(means.shape[:2]) if game.alpha else means[..., 0]
        draws = torch.rand(len(x), 1, generator=generator).to(values)
        drawn = (game.weights_of_worst(values.T).cumsum(-1)[:, :-1] <= draws).sum(-1)[None, :, None]
    ahead = means.take_along_dim(drawn, 0)[0]
    if deviations is None or not model.noisy_axes:
        return ahead
    return ahead + deviations.take_along_dim(drawn, 0)[0] * torch.randn(x.shape, generator=generator).to(x)
