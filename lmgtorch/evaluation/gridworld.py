"""A grid world as its settings give it: solved for one wind, and tested on others."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lmgtorch import tabular
from lmgtorch.errors import InputError, SolveError
from lmgtorch.evaluation.intervals import Estimate
from lmgtorch.evaluation.scores import Scores
from lmgtorch.plants.imperfect import ADVERSARY
from lmgtorch.plants.variations import Changes, Vary, combinations, label_of
from lmgtorch.tabular import Evaluation, GridWorld, Solution, TabularController
from lmgtorch.tabular.choice import mixed
from lmgtorch.tabular.gridworld import Cell, checked_certainty
from lmgtorch.tabular.problem import Matrix

CERTAINTY = "certainty"


@dataclass
class GridTask:
    name: str = "the grid world"
    layout: str | Sequence[str] | None = None
    map: str | None = None
    start: Cell | None = None
    goal: Cell | None = None
    step_cost: float = 1.0
    risky_cost: float = 200.0
    discount: float | None = None
    temperature: float = 1.0
    certainty: float = 1.0
    test_certainty: float | Iterable[float] | None = None
    plausible: Vary | None = None

    def __post_init__(self) -> None:
        self.certainty = checked_certainty(self.certainty)
        self.tested(None)

    def world(self, stored: Path | None = None) -> GridWorld:
        """A stored layout has its start and goal marked already."""
        if stored is not None:
            return GridWorld.read(stored, step_cost=self.step_cost, risky_cost=self.risky_cost)
        options = {"start": self.start, "goal": self.goal, "step_cost": self.step_cost, "risky_cost": self.risky_cost}
        if self.map is not None:
            return GridWorld.read(str(self.map), **options)
        if self.layout is None:
            raise InputError("a tabular task needs task.layout or task.map")
        return GridWorld(self.layout, self.start, self.goal, self.step_cost, self.risky_cost)

    def solve(self, world: GridWorld, alpha: float, temperature: float) -> Solution:
        moves = world.transitions(self.certainty)
        return tabular.solve(moves, world.cost, world.terminal, alpha, temperature=temperature, discount=self.discount)

    def tested(self, vary: Vary | None) -> list[Changes]:
        own = self.certainty if self.test_certainty in (None, []) else self.test_certainty
        return checked_changes(combinations(vary or {CERTAINTY: own}), (CERTAINTY, ADVERSARY))


class GridTests:
    """A policy's exact results, each computed once."""

    def __init__(self, task: GridTask, world: GridWorld, controller: TabularController) -> None:
        self.task, self.world, self.controller = task, world, controller
        self.warnings: list[str] = []
        self._done: dict[str, Evaluation | None] = {}

    def evaluation(self, changes: Changes) -> Evaluation | None:
        world, label = self.world, label_of(changes)
        if label not in self._done:
            moves = world.transitions(changes.get(CERTAINTY, self.task.certainty))
            if share := changes.get(ADVERSARY):
                moves = mixed(moves, self._joint_chain, share)
            try:
                self._done[label] = tabular.evaluate(
                    moves, world.cost, world.terminal, self.controller.policy, world.start, discount=self.task.discount
                )
            except SolveError as error:
                self._done[label] = None
                self.warnings.append(f"At {label or 'the nominal certainty'} there is no result: {error}.")
        return self._done[label]

    def scores(self, changes: Sequence[Changes]) -> list[Scores]:
        return [Scores(each, self._figures(self.evaluation(each))) for each in changes]

    def _figures(self, test: Evaluation | None) -> dict[str, Estimate | None]:
        figures = [math.nan] * 3
        if test is not None:
            visits = (float(test.visits[mask].sum()) for mask in (~self.world.terminal, self.world.risky))
            figures = [test.cost_from_start, *visits]
        names = ("cost", "steps", "risky_steps")
        return {name: Estimate(figure, None, None) for name, figure in zip(names, figures, strict=True)}

    @cached_property
    def _joint_chain(self) -> Matrix:
        game = self.controller.game
        return self.task.solve(self.world, game.alpha, game.temperature).joint_chain


def checked_changes(changes: list[Changes], known: Sequence[str]) -> list[Changes]:
    for name, value in (item for each in changes for item in each.items()):
        if name not in known:
            raise InputError(f"the grid world has no parameter {name!r} to vary; it has {', '.join(known)}")
        if name == CERTAINTY:
            checked_certainty(value)
        elif not 0 <= value <= 1:
            raise InputError(f"{name} is a share of the steps, from 0 to 1, not {value:g}")
    return changes
