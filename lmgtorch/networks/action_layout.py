"""How a policy network's numbers stand for a task's actions."""

import itertools
import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch.space import Choice, Gaussian
from lmgtorch.task import System


class ActionLayout(nn.Module):
    """Continuous actions are scaled: a range to [−1, 1], and a Gaussian by its baseline's deviation.

    All choices together make one choice among their combinations. Without any, there is one combination, and it is
    empty. A *command* is the continuous actions, followed by a weight for each combination if there are choices.
    """

    centre: Tensor
    unit: Tensor
    combinations: Tensor
    order: Tensor

    def __init__(self, system: System, like: Tensor) -> None:
        super().__init__()
        axes = system.action.axes
        self.choices = [index for index, axis in enumerate(axes) if isinstance(axis, Choice)]
        self.continuous = [index for index in range(len(axes)) if index not in self.choices]
        scales = [
            (0.0, axis.sigma / math.sqrt(system.dt))
            if isinstance(axis, Gaussian)
            else ((axis.low + axis.high) / 2, (axis.high - axis.low) / 2)
            for axis in axes
        ]
        self._all_scales = scales
        centre, unit = like.new_tensor(scales)[self.continuous].T
        combinations = like.new_tensor(
            [*itertools.product(*(axis.values for axis in axes if isinstance(axis, Choice)))]
        )
        order = torch.tensor(self.continuous + self.choices, device=like.device).argsort()
        for name, tensor in {"centre": centre, "unit": unit, "combinations": combinations, "order": order}.items():
            self.register_buffer(name, tensor.clone(), persistent=False)

    @property
    def output_sizes(self) -> list[int]:
        """Of a network: two numbers for each continuous action, and one for each combination."""
        return [2 * len(self.continuous), len(self.combinations) * bool(self.choices)]

    def scaled(self, u: Float[Tensor, "*batch action"]) -> Float[Tensor, "*batch action"]:
        scales = u.new_tensor(self._all_scales)
        return (u - scales[:, 0]) / scales[:, 1]

    def unscaled(self, continuous: Float[Tensor, "*batch continuous"]) -> Float[Tensor, "*batch continuous"]:
        return torch.addcmul(self.centre, self.unit, continuous)

    def joined(self, continuous: Tensor, chosen: Float[Tensor, "*batch choice"]) -> Float[Tensor, "*batch action"]:
        return torch.cat([continuous, chosen], dim=-1).index_select(-1, self.order)

    def command_for(self, u: Float[Tensor, "*batch action"]) -> Float[Tensor, "*batch command"]:
        weights = (u[..., None, self.choices] == self.combinations).all(-1).to(u)
        return torch.cat([u[..., self.continuous], weights], dim=-1) if self.choices else u

    def alternatives(self, command: Tensor) -> tuple[Float[Tensor, "n k action"], Float[Tensor, "n k"]]:
        """The command's continuous actions with each combination, and the weights of these."""
        if not self.choices:
            return command[:, None], torch.ones_like(command[:, :1])
        continuous, weights = command.tensor_split([len(self.continuous)], dim=1)
        rows, count = weights.shape
        return self.joined(continuous[:, None].expand(-1, count, -1), self.combinations.expand(rows, -1, -1)), weights
