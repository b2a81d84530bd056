"""The equation that a method on a grid solves, and its solution."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lmgtorch import hardware
from lmgtorch.baselines.base import Baseline, Successors
from lmgtorch.basis.base import Basis
from lmgtorch.game import Game
from lmgtorch.solvers.checkpoint import Checkpoints
from lmgtorch.solvers.modelled_task import ModelledTask
from lmgtorch.task import Function, Task


@dataclass(frozen=True)
class Equation:
    modelled: ModelledTask
    game: Game
    cost_scale: float
    """The largest cost of one lookahead. Residuals are fractions of it."""
    tolerance: float
    memory_gb: float | None = None
    checkpoints: Checkpoints | None = None

    @property
    def task(self) -> Task:
        return self.modelled.task

    @property
    def device(self) -> torch.device:
        return self.modelled.device

    @property
    def condition(self) -> str:
        """What must hold for it to have a solution."""
        return {
            "average cost": "the actions can move every state that the cost depends on (or set a discount)",
            "first exit": "the goal can be reached from everywhere in the ranges (or set a discount)",
            "discounted": "the model is smooth",
        }[self.task.horizon]

    def successors(self, baseline: Baseline, x: Tensor) -> Successors:
        arrives = None if self.task.goal is None else self.task.arrives
        return baseline.successors(self.modelled.checked_outcomes, x, arrives)

    def relative_rms(self, residual: Tensor) -> float:
        return float(residual.square().mean().sqrt()) / self.cost_scale


def usable_bytes(device: torch.device, memory_gb: float | None) -> int:
    return int(min(hardware.free_bytes(device), 1e9 * (memory_gb or math.inf)))


@dataclass(frozen=True, eq=False)
class Solution:
    basis: Basis
    baseline: Baseline
    weights: Tensor
    average_cost: float
    """ρ for one lookahead; 0 unless the horizon is average cost."""
    at_nodes: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return torch.cat([self.basis.value(self.weights, part) for part in x.split(self.basis.chunk_size)])


def values_at_nodes(value: Function, basis: Basis, device: torch.device) -> Tensor:
    if isinstance(value, Solution) and value.basis is basis and value.at_nodes is not None:
        return value.at_nodes
    parts = torch.arange(basis.node_count, device=device).split(basis.chunk_size)
    values = torch.empty(basis.node_count, dtype=torch.float64, device=device)
    for rows in parts:
        values[rows] = value(basis.space.grid_rows(basis.node_counts, rows))
    return values
