"""v as a weighted sum of basis functions on a grid."""

from typing import Any

import torch
from torch import Tensor

from lmgtorch.basis.base import Basis
from lmgtorch.values.base import ValueFunction


class GridValue(ValueFunction):
    """Args:
    goal_nodes: Which nodes lie in the goal, if the basis itself is not 0 there; otherwise empty.
    """

    name = "grid"
    weights: Tensor
    goal_nodes: Tensor

    def __init__(self, basis: Basis, weights: Tensor, goal_nodes: Tensor | None = None, offset: float = 0.0) -> None:
        super().__init__()
        goal_nodes = weights.new_empty(0, dtype=torch.bool) if goal_nodes is None else goal_nodes
        if weights.shape != (basis.weight_count,) or len(goal_nodes) not in (0, basis.node_count):
            raise ValueError("the weights do not fit the basis")
        self.basis, self.offset = basis, float(offset)
        self.rows_at_once, self.resolution = basis.chunk_size, basis.node_counts
        self.register_buffer("weights", weights)
        self.register_buffer("goal_nodes", goal_nodes)
        self._masks_goal = bool(len(goal_nodes))

    def forward(self, x: Tensor) -> Tensor:
        value = self.basis.value(self.weights, x)
        if not self._masks_goal:
            return value
        return value.masked_fill(self.goal_nodes[self.basis.space.nearest_node(self.basis.node_counts, x)], 0)

    def gradient(self, x: Tensor) -> Tensor:
        return self.basis.gradient(self.weights, x)

    @property
    def kind(self) -> str:
        return self.basis.name

    @property
    def description(self) -> str:
        return str(self.basis)

    def arguments(self) -> dict[str, Any]:
        return {"basis": self.basis, "weights": self.weights, "goal_nodes": self.goal_nodes, "offset": self.offset}
