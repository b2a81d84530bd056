"""What a solver is given, what it tells on the way, and what it hands back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lmgtorch import checks, hardware
from lmgtorch.basis.base import Basis
from lmgtorch.control.baseline import Baseline
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.game import Game
from lmgtorch.solver.checkpoint import Checkpoints
from lmgtorch.task import Task

ValueFunction = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Resources:
    device: torch.device
    budget: float | None = None
    """In bytes."""
    checkpoints: Checkpoints | None = None

    def free_bytes(self) -> int:
        return int(min(hardware.free_bytes(self.device), self.budget or math.inf))


@dataclass(frozen=True)
class Problem:
    task: Task
    model: FrozenModel
    game: Game
    resources: Resources
    cost_scale: float
    """The largest cost of one lookahead, above the smallest unless there is a goal. Residuals are fractions of it."""

    @property
    def device(self) -> torch.device:
        return self.resources.device

    def checked_model(self, x: Tensor, u: Tensor) -> Tensor:
        return checks.call_checked("the model", self.model, tuple(x.shape), x, u)

    def relative_rms(self, residual: Tensor) -> float:
        return float(residual.square().mean().sqrt()) / self.cost_scale


class SolverStep(NamedTuple):
    """What `callback` is given after each step of a solve."""

    step: int
    residual: float
    """At the collocation states: its RMS, or on a large grid its span, as a fraction of the largest one-step cost."""
    basis: str


class Solution(NamedTuple):
    basis: Basis
    baseline: Baseline
    weights: Tensor
    average_cost: float
    """ρ for one lookahead; 0 unless the horizon is average cost."""

    def value(self, x: Tensor) -> Tensor:
        return torch.cat([self.basis.value(self.weights, part) for part in x.split(self.basis.chunk_size)])
