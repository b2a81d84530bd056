"""Training and evaluation for a tabular task."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import torch

from lmgtorch import checks, tabular
from lmgtorch.errors import FileError, InputError, SolveError
from lmgtorch.evaluation.evaluate import combinations
from lmgtorch.pipeline.results import Ending, present
from lmgtorch.pipeline.settings import Settings, call
from lmgtorch.report import grids
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings, Results
from lmgtorch.report.progress import Progress
from lmgtorch.runs.folder import CONTROLLER, LAYOUT
from lmgtorch.runs.stored import load
from lmgtorch.storage import write_atomically
from lmgtorch.tabular import Evaluation, GridWorld, TabularController
from lmgtorch.tabular.gridworld import Cell, checked_certainty

_NOTE = "Exact expectations from the start, by linear solves. The cost is the sum of the cells' costs."


@dataclass
class _Task:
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

    def __post_init__(self) -> None:
        self.certainty = checked_certainty(self.certainty)
        self.tested = _certainties(
            {"certainty": self.certainty if self.test_certainty in (None, []) else self.test_certainty}
        )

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


@dataclass
class _Training:
    task: Settings
    alpha: float
    temperature: float | None
    seed: int
    """Nothing here is random, but a sweep may set it."""


def train(settings: Settings, folder: Path, progress: Progress) -> Ending:
    run = call("config", _Training, settings)
    checks.whole("seed", run.seed, least=0)
    task = _task(run.task)
    world = task.world()
    with progress.stage("solve", f"Solving {len(world.cost):,} states at alpha = {run.alpha}"):
        controller = tabular.solve(
            world.transitions(task.certainty),
            world.cost,
            world.terminal,
            run.alpha,
            temperature=task.temperature if run.temperature is None else run.temperature,
            discount=task.discount,
        ).controller()
    if controller.values[world.start].isinf():
        raise SolveError(
            f"at certainty {task.certainty:g} the wind keeps the start from the goal; raise task.certainty"
        )
    controller.cells = torch.from_numpy(world.cells.copy()).int()
    controller.save(folder / CONTROLLER)
    write_atomically(folder / LAYOUT, str(world).encode())
    return _test(controller, task, world, task.tested, folder, f"Controller for {task.name}", settings, progress)


def evaluate(run: Path, trained: Settings, settings: Settings, folder: Path, progress: Progress) -> Ending:
    if unused := [key for key in ("episodes", "export", "table_resolution") if settings[key] not in (None, [])]:
        raise InputError(f"{unused[0]} does not apply to a tabular task")
    try:
        task = _task(trained["task"])
        world = task.world(run / LAYOUT)
    except InputError as error:
        raise FileError(f"cannot rebuild the task in {run}: {error}") from error
    controller = load(run)
    if not (isinstance(controller, TabularController) and controller.cells.tolist() == world.cells.tolist()):
        raise FileError(f"{run / LAYOUT} is not the grid that the controller was solved on; restore it")
    tested = _certainties(settings["vary"]) if settings["vary"] not in (None, {}) else task.tested
    shown = {**trained, "evaluation": settings}
    return _test(controller, task, world, tested, folder, f"Evaluation on {task.name}", shown, progress)


def _task(settings: Settings) -> _Task:
    return call("task", _Task, {key: value for key, value in settings.items() if key != "kind"})


def _certainties(vary: Settings) -> list[float]:
    changes = combinations(vary)
    if unknown := [name for name in vary if name != "certainty"]:
        raise InputError(f"the grid world has no parameter {unknown[0]!r} to vary; it has certainty")
    return list(dict.fromkeys(checked_certainty(change["certainty"]) for change in changes))


def _test(
    controller: TabularController,
    task: _Task,
    world: GridWorld,
    certainties: Sequence[float],
    folder: Path,
    title: str,
    settings: Settings,
    progress: Progress,
) -> Ending:
    policy, value, game, findings = controller.policy.numpy(), controller.values.numpy(), controller.game, Findings()
    tests: dict[float, Evaluation] = {}
    with progress.stage("evaluate", "Evaluating the policy") as show:
        for certainty in certainties:
            show(f"certainty {certainty:g}")
            try:
                tests[certainty] = tabular.evaluate(
                    world.transitions(certainty),
                    world.cost,
                    world.terminal,
                    policy,
                    world.start,
                    discount=task.discount,
                )
            except SolveError as error:
                findings.warnings.append(f"At certainty {certainty:g} there is no result: {error}.")

    height, width = world.grid.shape
    horizon = "first exit" if task.discount is None else f"discounted by {task.discount:g}"
    findings.facts = {
        "world": f"{width} x {height} cells, {len(value):,} states, solved at certainty {task.certainty:g}",
        "game": f"alpha = {game.alpha:.12g}, temperature = {game.temperature:.3g}, {horizon}",
        "solver": f"exact, residual {controller.residual:.1e}; the start's value is {value[world.start]:.9g}",
    }
    figures = [_figures(world, tests.get(certainty)) for certainty in certainties]
    finite = [{name: figure for name, figure in row.items() if math.isfinite(figure)} for row in figures]
    findings.metrics = {
        "solver": {
            "states": len(value),
            "temperature": game.temperature,
            "residual": controller.residual,
            "start_value": float(value[world.start]),
        },
        "evaluation": [
            {"parameters": {"certainty": certainty}, **dict.fromkeys(row), **known}
            for certainty, row, known in zip(certainties, figures, finite, strict=True)
        ],
    }
    rows = [
        [f"{certainty:g}", *("unknown" if math.isnan(figure) else f"{figure:.6g}" for figure in row.values())]
        for certainty, row in zip(certainties, figures, strict=True)
    ]
    header = ["certainty", *(name.replace("_", " ") for name in figures[0])]
    with closing(Board(folder)) as board, progress.stage("report", "Writing the report"):
        if tests:
            findings.show("As the wind changes", grids.cost_against_certainty(tests, task.certainty))
            findings.show("As the wind changes", grids.visits(world, tests))
        findings.show("Controller", *grids.value_and_policy(world, value, policy))
        return present(folder, board, title, findings, Results("Results", [header, *rows], _NOTE, finite), settings)


def _figures(world: GridWorld, test: Evaluation | None) -> dict[str, float]:
    names = ("cost", "steps", "risky_steps")
    if test is None:
        return dict.fromkeys(names, math.nan)
    masks = (~world.terminal, world.risky)
    return dict(zip(names, (test.cost_from_start, *(float(test.visits[mask].sum()) for mask in masks)), strict=True))
