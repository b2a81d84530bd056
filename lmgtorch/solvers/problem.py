"""What a solver is given."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lmgtorch.game import Game
from lmgtorch.solvers.check.verdict import Check
from lmgtorch.solvers.local.target import Target
from lmgtorch.solvers.modelled_task import ModelledTask
from lmgtorch.task import Function, Task


class SolverStep(NamedTuple):
    """What `callback` is given after each step of a solve."""

    step: int
    residual: float
    """At the collocation states: its RMS, or on a large grid its span, as a fraction of the largest one-step cost."""
    basis: str


class StepLog:
    """Counts the steps of one solve over all of its attempts, and passes them on."""

    def __init__(self, callback: Callable[[SolverStep], None] | None = None) -> None:
        self.steps, self._callback = 0, callback

    def __call__(self, residual: float, description: str) -> None:
        self.steps += 1
        if self._callback is not None:
            self._callback(SolverStep(self.steps, residual, description))


@dataclass(frozen=True, kw_only=True)
class Problem:
    """`modelled`, `target` and `check` do not depend on the game, so problems that differ only in it share them."""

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
    log: StepLog
    checkpoint: Path | None
    seed: int

    @property
    def task(self) -> Task:
        return self.modelled.task

    def with_game(self, **changes: float) -> "Problem":
        return dataclasses.replace(self, game=dataclasses.replace(self.game, **changes))
