"""The interface of a solver."""

from abc import ABC, abstractmethod

import torch

from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.problem import Problem
from lmgtorch.task import Task


class Solver(ABC):
    """A method together with its options. It keeps nothing between solves, so one object serves any number of them."""

    memory_gb: float | None = None
    """What the solve, and each stage that leads to it, may take."""

    @property
    def tunes_loops(self) -> bool:
        """Whether a rig with memory, set-points or slew limits may get a tuned linear loop in place of its answer."""
        return False

    def validate(self, task: Task, device: torch.device) -> None:  # noqa: B027  (most solvers have nothing to refuse)
        """Raise `InputError` if the options do not suit the task. This runs before any data are collected."""

    def for_uncertainty(self, task: Task) -> "Solver | None":
        """The form of this solver that is sure to train against `problem.uncertainty`, if it has one."""
        return None

    def for_exploring(self, task: Task) -> "Solver | None":
        """A brief form of this solver for the rounds of learning, if it has one."""
        return None

    @abstractmethod
    def solve(self, problem: Problem) -> Answer:
        """Raises `SolveError` if it finds no answer. `lmg.solve` checks the one that it returns."""
