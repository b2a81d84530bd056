"""What a solver is given."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from lmgtorch.control.controller import Controller
from lmgtorch.dynamics.processes import Process
from lmgtorch.game import Game
from lmgtorch.plants.variations import Changes, UncertaintySet, alone_or_crossed
from lmgtorch.solvers.check.verdict import Check
from lmgtorch.solvers.local.target import Target
from lmgtorch.solvers.modelled_task import ModelledTask
from lmgtorch.task import Function, Task


def is_a_loop(task: Task, model: object) -> bool:
    """Whether the task is to hold a target with memory, set-points, measured inputs or slew limits."""
    return task.regulates and (task.needs_feedback or isinstance(model, Process))


class SolverStep(NamedTuple):
    """What `callback` is given after each step of a solve."""

    step: int
    residual: float
    """At the collocation states: its RMS, or on a large grid its span, as a fraction of the largest one-step cost."""
    basis: str
    working_share: float | None = None
    cost: float | None = None
    """These two are given at the steps after which the neural solver has checked its policy."""


class StepLog:
    """Counts the steps of one solve over all of its attempts, and passes them on."""

    def __init__(self, callback: Callable[[SolverStep], None] | None = None) -> None:
        self.steps, self._callback = 0, callback

    def __call__(
        self, residual: float, description: str, share: float | None = None, cost: float | None = None
    ) -> None:
        self.steps += 1
        if self._callback is not None:
            self._callback(SolverStep(self.steps, residual, description, share, cost))


@dataclass(frozen=True, kw_only=True)
class Problem:
    """`modelled`, `target` and `check` do not depend on the game, so problems that differ only in it share them."""

    declared: Task
    """The user's task. That of `modelled` also has the model's memory in its state."""
    starts: Tensor | None
    """The user's."""
    offset_free: bool
    noise: Mapping[str, float] | None = None
    """The standard deviation of each reading, if it is known."""
    modelled: ModelledTask
    target: Target
    check: Check
    game: Game
    penalty: float
    """The cost of a step in a forbidden state, in multiples of the largest ordinary one."""
    temperature_is_default: bool
    """Whether the automatic solver may change it."""
    guess: Function | None
    """A value function to start from."""
    init: Controller | None
    """The controller that `guess` came from, for a solver that can start from its policy too."""
    uncertainty: list[Changes]
    """The plants that a network is trained against, beside the model itself."""
    log: StepLog
    checkpoint: Path | None
    seed: int

    @property
    def task(self) -> Task:
        return self.modelled.task

    @property
    def is_a_loop(self) -> bool:
        return is_a_loop(self.declared, self.modelled.model.inner)

    def starting_from(self, init: Controller | None) -> "Problem":
        if (
            init is None or init.has_memory or not init.state.has_axes_of(self.task.state)
        ):  # two memories need not line up
            return self
        return dataclasses.replace(self, guess=init.relative_value, init=init)

    def against(self, uncertainty: UncertaintySet | None) -> "Problem":
        return dataclasses.replace(self, uncertainty=alone_or_crossed(uncertainty))

    def with_game(self, **changes: float) -> "Problem":
        return dataclasses.replace(self, game=dataclasses.replace(self.game, **changes))
