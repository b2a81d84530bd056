"""A rising curve between each input and its effect, as a valve or a drive with a dead zone has."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.parts import Part


class Valve(Part):
    """Straight lines between knots, which go on past the ends. A curve maps its input's range onto itself."""

    name = "valve"

    def __init__(self, commands: Float[Tensor, "input knot"], openings: Float[Tensor, "input knot"]) -> None:
        self.commands, self.openings = commands, openings

    def opening(self, command: Float[Tensor, "n input"]) -> Float[Tensor, "n input"]:
        """It takes the first few inputs alone too, as `command` does."""
        return _interpolated(command, self.commands, self.openings)

    def command(self, opening: Float[Tensor, "n input"]) -> Float[Tensor, "n input"]:
        return _interpolated(opening, self.openings, self.commands)

    @property
    def slopes(self) -> Float[Tensor, "input segment"]:
        return self.openings.diff() / self.commands.diff()

    def arguments(self) -> dict[str, Any]:
        return {"commands": self.commands, "openings": self.openings}


def _interpolated(values: Tensor, knots: Tensor, results: Tensor) -> Tensor:
    knots, results = (each[: values.shape[1]].to(values) for each in (knots, results))
    slopes = results.diff() / knots.diff()
    bends = (values[..., None] - knots[:, 1:-1]).clamp(min=0) * slopes.diff()
    return torch.addcmul(results[:, 0] + bends.sum(-1), values - knots[:, 0], slopes[:, 0])
