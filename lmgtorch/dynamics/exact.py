"""A plant's own noise-free equations as a model, for comparison with the learned ones."""

from torch import Tensor, nn

from lmgtorch.errors import InputError
from lmgtorch.plants.base import Plant, Simulator


class Exact(nn.Module):
    def __init__(self, plant: Plant) -> None:
        super().__init__()
        if not isinstance(plant, Simulator):
            raise InputError(
                f"a {type(plant).__name__} has no equations of the task's state to use as the exact model; "
                "learn a model instead"
            )
        self.plant = plant.varied({})

    def forward(self, x: Tensor, u: Tensor, **signals: Tensor) -> Tensor:
        return self.plant.dynamics(x, u, **signals)
