"""The equation that a method on a grid solves, and its solution."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lmgtorch import hardware
from lmgtorch.baselines.base import Baseline, Successors
from lmgtorch.basis.base import Basis
from lmgtorch.game import Game
from lmgtorch.solvers.checkpoint import Checkpoints
from lmgtorch.solvers.modelled_task import ModelledTask
from lmgtorch.task import Task


@dataclass(frozen=True)
class Equation:
    modelled: ModelledTask
    game: Game
    cost_scale: float
    """The largest cost of one lookahead. Residuals are fractions of it."""
    memory_gb: float | None = None
    checkpoints: Checkpoints | None = None

    @property
    def task(self) -> Task:
        return self.modelled.task

    @property
    def device(self) -> torch.device:
        return self.modelled.device

    def successors(self, baseline: Baseline, x: Tensor) -> Successors:
        arrives = None if self.task.goal is None else self.task.arrives
        return baseline.successors(self.modelled.checked_outcomes, x, arrives)

    def relative_rms(self, residual: Tensor) -> float:
        return float(residual.square().mean().sqrt()) / self.cost_scale


def usable_bytes(device: torch.device, memory_gb: float | None) -> int:
    return int(min(hardware.free_bytes(device), 1e9 * (memory_gb or math.inf)))


class Solution(NamedTuple):
    basis: Basis
    baseline: Baseline
    weights: Tensor
    average_cost: float
    """ρ for one lookahead; 0 unless the horizon is average cost."""

    def value(self, x: Tensor) -> Tensor:
        return torch.cat([self.basis.value(self.weights, part) for part in x.split(self.basis.chunk_size)])
