"""Rerun a stored controller on its plant, with parameters varied."""

import dataclasses
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from lmgtorch import checks
from lmgtorch.control.controller import Controller
from lmgtorch.data.transitions import Transitions
from lmgtorch.errors import FileError, InputError
from lmgtorch.pipeline import build
from lmgtorch.pipeline.exports import Exports
from lmgtorch.pipeline.results import Ending, publish, try_on_plant
from lmgtorch.pipeline.settings import Settings, call, code_named_in
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import controller_facts
from lmgtorch.runs.folder import DATA, STAND_IN
from lmgtorch.runs.stand_in_file import read_stand_in
from lmgtorch.runs.stored import load


@dataclasses.dataclass
class Request:
    run: str | None
    vary: Settings | None
    episodes: int | None
    seed: int | None
    trust: bool
    export: object
    table_resolution: int | Sequence[int] | None


def request(settings: Settings) -> Request:
    asked = call("config", Request, settings)
    if asked.run is None:
        raise InputError("name the run to evaluate: run=DIR")
    return asked


def evaluate(
    run: Path, record: dict[str, Any], settings: Settings, folder: Path, progress: Progress, own_folders: Sequence[str]
) -> Ending:
    asked = request(settings)
    trained, uses_own_code = (
        record["config"],
        _allow_own_code(run, record, checks.flag("trust", asked.trust), own_folders),
    )
    seed = trained.get("seed", 0)
    try:
        setup = build.setup(trained.get("task"))
        model = build.model(trained.get("model"), setup, seed)[0] if uses_own_code else None
    except InputError as error:
        raise FileError(f"cannot rebuild the task in {run / 'run.json'}: {error}") from error
    exports = Exports(asked.export, asked.table_resolution, setup.task.state)
    if setup.plant is None:
        setup = setup._replace(plant=read_stand_in(run / STAND_IN, setup.task))
    controller = load(run, model=model)
    if not isinstance(controller, Controller):
        raise FileError(f"the controller in {run} is not the one that its run.json describes")
    findings = Findings({"run": str(run), **controller_facts(controller)})
    data = Transitions.load(run / DATA) if (run / DATA).exists() else None

    if asked.episodes is not None:
        setup.trial.episodes = checks.whole("episodes", asked.episodes, least=1)
    if asked.seed is not None:
        seed = checks.whole("seed", asked.seed, least=0)
        setup.trial.seed = None if setup.trial.seed is None else seed
    outcomes = try_on_plant(controller, setup, asked.vary, seed, progress)
    exports.write(controller, setup, seed, folder, findings, progress)
    with closing(Board(folder)) as board, progress.stage("report", "Writing the report"):
        title, shown = f"Evaluation on {setup.name}", {**trained, "evaluation": settings}
        return publish(folder, board, setup, controller, data, outcomes, findings, title, shown)


def _allow_own_code(run: Path, record: dict[str, Any], trust: bool, own_folders: Sequence[str]) -> bool:
    """Whether the run names any code of its user's. If so, it must be trusted, and its folders become importable."""
    named = sorted(set(code_named_in(record["config"])))
    if named and not trust:
        raise InputError(f"the run in {run} imports {', '.join(named)}; if you trust that code, pass trust=true")
    if named:
        sys.path[:0] = [*own_folders, *map(str, record.get("code_folders", []))]
    return bool(named)
