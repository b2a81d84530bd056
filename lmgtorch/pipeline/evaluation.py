"""Rerun a stored controller on its plant, with parameters varied."""

import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from lmgtorch.config import build
from lmgtorch.config.settings import Settings, code_named_in
from lmgtorch.control.controller import Controller
from lmgtorch.data.transitions import Transitions
from lmgtorch.environments.objective import Objective
from lmgtorch.environments.study import is_open
from lmgtorch.errors import FileError, InputError
from lmgtorch.evaluation.evaluate import Outcome, evaluate
from lmgtorch.evaluation.members import evaluate_on_members
from lmgtorch.evaluation.robustness import robustness
from lmgtorch.evaluation.scores import Scores
from lmgtorch.evaluation.trial import Trial
from lmgtorch.pipeline.exports import Exports
from lmgtorch.pipeline.request import Request
from lmgtorch.pipeline.results import (
    Ending,
    publish,
    starts_of,
    tell_baseline,
    tell_members,
    tell_robustness,
    try_on_plant,
)
from lmgtorch.plants.variations import label_of
from lmgtorch.report import maps
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings
from lmgtorch.report.gallery import Tile
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import controller_facts
from lmgtorch.runs.files import DATA, OBJECTIVE, SURROGATE
from lmgtorch.runs.stored import load, task_of
from lmgtorch.runs.surrogate_file import read_surrogate

_SURVEY_EPISODES = 100
_LONGEST_DRAWN_EPISODE = 2000


class ContinuousRun:
    def __init__(self, run: Path, record: dict[str, Any], asked: Request, own_folders: Sequence[str]) -> None:
        trained, uses_own_code = record["config"], _allow_own_code(run, record, asked.trust, own_folders)
        seed = trained.get("seed", 0)
        try:
            task, objective = task_of(record), None
            if is_open(task):
                objective = Objective.load(run / OBJECTIVE)
            setup = build.setup(task, objective)
            model = (
                build.model(trained.get("model"), setup, seed, untrained=True)
                if uses_own_code and build.may_be_own(trained["model"])
                else None
            )
        except InputError as error:
            raise FileError(f"cannot rebuild the task in {run / 'run.json'}: {error}") from error
        self._exports = Exports(asked.export, asked.table_resolution, asked.c_prefix, setup.task)
        if setup.plant is None:
            surrogate = read_surrogate(run / SURROGATE, setup.task)
            setup = setup._replace(plant=surrogate.plant(setup.task), cannot_predict=surrogate.cannot_predict)
        controller = load(run, model=model)
        if not isinstance(controller, Controller):
            raise FileError(f"the controller in {run} is not the one that its run.json describes")
        if asked.episodes is not None:
            setup.trial.episodes = asked.episodes
        if asked.seed is not None:
            seed, setup.trial.seed = asked.seed, None if setup.trial.seed is None else asked.seed
        self._run, self._trained, self._asked = run, trained, asked
        self._setup, self._controller, self._seed = setup, controller, seed
        self._vary = None if asked.robustness else trained.get("vary") if asked.vary is None else asked.vary

    def evaluate(self, settings: Settings, folder: Path, progress: Progress) -> Ending:
        setup, controller = self._setup, self._controller
        findings = Findings({"run": str(self._run), **controller_facts(controller)})
        data = Transitions.load(self._run / DATA) if (self._run / DATA).exists() else None
        if self._asked.robustness and setup.cannot_predict:
            findings.warnings.append("Without a prediction there is no robustness report.")
        elif self._asked.robustness:
            self._survey(findings, progress)
        outcomes = try_on_plant(controller, setup, self._vary, self._seed, progress)
        tell_baseline(setup, self._seed, outcomes, findings)
        self._exports.write(controller, setup, self._seed, folder, findings, progress)
        with closing(Board(folder)) as board, progress.stage("report", "Writing the report"):
            title, shown = f"Evaluation on {setup.name}", {**self._trained, "evaluation": settings}
            return publish(folder, board, setup, controller, data, outcomes, findings, title, shown, self._seed)

    def scores(self) -> list[Scores]:
        return [outcome.scores for outcome in self._try(self._setup.trial, self._vary)]

    def tiles(self) -> dict[str, Tile]:
        trial = self._setup.trial.with_at_most(1)
        trial.steps = max(min(trial.steps, _LONGEST_DRAWN_EPISODE), trial.hold)
        return maps.tiles(self._setup.task, self._controller, self._try(trial, None)[0].trajectories[0])

    def _try(self, trial: Trial, vary: Settings | None) -> list[Outcome]:
        setup = self._setup
        return evaluate(self._controller, setup.task, setup.required_plant(), trial, vary=vary, seed=self._seed)

    def _survey(self, findings: Findings, progress: Progress) -> None:
        setup = self._setup
        with progress.stage("robustness", "Varying each parameter") as show:
            tolerances = robustness(
                self._controller,
                setup.task,
                setup.required_plant(),
                setup.trial.with_at_most(self._asked.episodes or _SURVEY_EPISODES),
                vary=self._asked.vary,
                seed=self._seed,
                callback=lambda outcome: show(label_of(outcome.parameters)),
            )
        tell_robustness(tolerances, findings)
        if (starts := starts_of(setup, self._seed)) is not None:
            trial = setup.trial.with_at_most(self._asked.episodes or _SURVEY_EPISODES)
            tell_members(evaluate_on_members(self._controller, setup.task, trial, starts, seed=self._seed), findings)


def _allow_own_code(run: Path, record: dict[str, Any], trust: bool, own_folders: Sequence[str]) -> bool:
    """Whether the run names any code of its user's. If so, it must be trusted, and its folders become importable."""
    named = sorted(set(code_named_in([record["config"], task_of(record)])))
    if named and not trust:
        raise InputError(f"the run in {run} imports {', '.join(named)}; if you trust that code, pass trust=true")
    if named:
        sys.path[:0] = [*own_folders, *map(str, record.get("code_folders", []))]
    return bool(named)
