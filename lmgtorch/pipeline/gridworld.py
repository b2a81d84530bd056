"""Training and evaluation for a tabular task."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import torch

from lmgtorch import alpha_search, checks, tabular
from lmgtorch.config import build
from lmgtorch.config.settings import Settings, call
from lmgtorch.errors import FileError, InputError, SolveError
from lmgtorch.evaluation.gridworld import CERTAINTY, GridTask, GridTests, checked_changes
from lmgtorch.evaluation.robustness import ADDED_VALUES, survey
from lmgtorch.evaluation.scores import Scores
from lmgtorch.pipeline.alpha import AlphaSettings, reporting_each_alpha, tell_choice
from lmgtorch.pipeline.exports import Exports
from lmgtorch.pipeline.request import Request
from lmgtorch.pipeline.results import Ending, present, tell_robustness
from lmgtorch.plants.imperfect import ADVERSARY
from lmgtorch.plants.variations import Changes, Vary, alone_or_crossed, label_of, one_at_a_time, values_of
from lmgtorch.report import grids
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings
from lmgtorch.report.gallery import Tile
from lmgtorch.report.progress import Progress
from lmgtorch.report.scores import against_parameter
from lmgtorch.report.tables import score_results
from lmgtorch.runs.files import CONTROLLER, LAYOUT
from lmgtorch.runs.stored import load
from lmgtorch.storage import write_atomically
from lmgtorch.tabular import GridWorld, Solution, TabularController
from lmgtorch.tabular.choice import ALPHAS

_NOTE = "Exact expectations from the start, by linear solves. The cost is the sum of the cells' costs."
_SURVEYED = {CERTAINTY: [0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1], ADVERSARY: ADDED_VALUES[ADVERSARY]}
_DEFAULT_WIND = 0.8  # times the certainty


@dataclass
class _Training:
    task: Settings
    alpha: float | str
    auto: Settings
    temperature: float | None
    vary: Vary | None
    pictures: bool
    export: object
    c_prefix: str
    seed: int
    """Nothing here is random, but a sweep may set it."""


def train(settings: Settings, folder: Path, progress: Progress) -> Ending:
    run, findings = call("config", _Training, settings), Findings()
    checks.whole("seed", run.seed, least=0)
    findings.draws = checks.flag("pictures", run.pictures)
    task, alpha, auto = (
        build.grid_task(run.task),
        alpha_search.checked_alpha(run.alpha),
        call("auto", AlphaSettings, run.auto),
    )
    world, tested, exports = task.world(), task.tested(run.vary), Exports(run.export, None, run.c_prefix, None)
    temperature = task.temperature if run.temperature is None else run.temperature
    if alpha is None:
        solution = _choose(task, world, auto, temperature, findings, progress)
    else:
        with progress.stage("solve", f"Solving {len(world.cost):,} states at alpha = {run.alpha}"):
            solution = task.solve(world, alpha, temperature)
    controller = solution.controller()
    if controller.values[world.start].isinf():
        raise SolveError(
            f"at certainty {task.certainty:g} the wind keeps the start from the goal; raise task.certainty"
        )
    controller.cells = torch.from_numpy(world.cells.copy()).int()
    controller.save(folder / CONTROLLER)
    write_atomically(folder / LAYOUT, str(world).encode())
    tests = GridTests(task, world, controller)
    return _report(tests, tested, exports, findings, f"Controller for {task.name}", settings, folder, progress)


def _choose(
    task: GridTask, world: GridWorld, auto: AlphaSettings, temperature: float, findings: Findings, progress: Progress
) -> Solution:
    uncertainty = auto.uncertainty(task.plausible)
    changes = alone_or_crossed({CERTAINTY: _DEFAULT_WIND * task.certainty} if uncertainty is None else uncertainty)
    winds = [each for each in checked_changes(changes, [CERTAINTY]) if each not in ({}, {CERTAINTY: task.certainty})]
    with reporting_each_alpha(progress) as callback:
        choice = tabular.choose_alpha(
            world.transitions(task.certainty),
            world.cost,
            world.terminal,
            {label_of(each): world.transitions(each[CERTAINTY]) for each in winds},
            start=world.start,
            alphas=auto.alphas or ALPHAS,
            temperature=temperature,
            discount=task.discount,
            callback=callback,
        )
    tell_choice(choice, findings)
    return choice.controller


class GridRun:
    def __init__(self, run: Path, trained: Settings, asked: Request) -> None:
        asked.refuse(("episodes", "table_resolution"), "a tabular task")
        self._exports = Exports(asked.export, None, asked.c_prefix, None)
        try:
            task = build.grid_task(trained["task"])
            world = task.world(run / LAYOUT)
        except InputError as error:
            raise FileError(f"cannot rebuild the task in {run}: {error}") from error
        controller = load(run)
        if not (isinstance(controller, TabularController) and controller.cells.tolist() == world.cells.tolist()):
            raise FileError(f"{run / LAYOUT} is not the grid that the controller was solved on; restore it")
        self._tests, self._trained, self._asked = GridTests(task, world, controller), trained, asked
        self._tested = task.tested(trained.get("vary") if asked.vary is None or asked.robustness else asked.vary)

    def evaluate(self, settings: Settings, folder: Path, progress: Progress) -> Ending:
        tests, findings = self._tests, Findings()
        if self._asked.robustness:
            values = _SURVEYED | values_of(self._asked.vary)
            checked_changes(one_at_a_time(values), list(_SURVEYED))
            with progress.stage("robustness", "Varying each parameter"):
                tolerances = survey({CERTAINTY: tests.task.certainty, ADVERSARY: 0.0}, values, tests.scores)
            tell_robustness(tolerances, findings)
        title, shown = f"Evaluation on {tests.task.name}", {**self._trained, "evaluation": settings}
        return _report(tests, self._tested, self._exports, findings, title, shown, folder, progress)

    def scores(self) -> list[Scores]:
        return self._tests.scores(self._tested)

    def tiles(self) -> dict[str, Tile]:
        world = self._tests.world
        tiles = {"value": grids.value(world, self._tests.controller.values.numpy())}
        for changes in (self._tested[0], self._tested[-1]):
            if (test := self._tests.evaluation(changes)) is not None:
                tiles[f"visits at {label_of(changes)}"] = grids.visits(world, test, label_of(changes))
        return tiles


def _report(
    tests: GridTests,
    tested: Sequence[Changes],
    exports: Exports,
    findings: Findings,
    title: str,
    settings: Settings,
    folder: Path,
    progress: Progress,
) -> Ending:
    task, world, controller = tests.task, tests.world, tests.controller
    value, game = controller.values.numpy(), controller.game
    with progress.stage("evaluate", "Evaluating the policy"):
        scores = tests.scores(tested)
    findings.warnings += tests.warnings
    height, width = world.grid.shape
    horizon = "first exit" if task.discount is None else f"discounted by {task.discount:g}"
    findings.facts = {
        "world": f"{width} x {height} cells, {len(value):,} states, solved at certainty {task.certainty:g}",
        **findings.facts,
        "game": f"alpha = {game.alpha:.12g}, temperature = {game.temperature:.3g}, {horizon}",
        "solver": f"exact, residual {controller.residual:.1e}; the start's value is {value[world.start]:.9g}",
    }
    findings.metrics |= {
        "solver": {
            "states": len(value),
            "alpha": game.alpha,
            "temperature": game.temperature,
            "residual": controller.residual,
            "start_value": float(value[world.start]),
        },
        "evaluation": [each.describe() for each in scores],
    }
    exports.write_finite(controller, folder, findings, progress)
    with closing(Board(folder)) as board, progress.stage("report", "Writing the report"):
        if findings.draws:
            done = {label_of(each): test for each in tested if (test := tests.evaluation(each)) is not None}
            findings.show("As the wind changes", *[against_parameter(scores)] if len(done) > 1 else [])
            findings.show("As the wind changes", *[grids.visits_side_by_side(world, done)] if done else [])
            policy = grids.policy(world, controller.policy.numpy())
            findings.show("Controller", grids.value(world, value).alone("controller/value"), policy)
        return present(folder, board, title, findings, score_results("Results", scores, _NOTE), settings)
