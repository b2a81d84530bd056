"""Rerun a stored controller on its plant, with parameters varied."""

import dataclasses
from contextlib import closing
from pathlib import Path

from lmgtorch.errors import FileError, InputError
from lmgtorch.pipeline import build
from lmgtorch.pipeline.build import Settings
from lmgtorch.pipeline.results import publish, try_on_plant
from lmgtorch.report.board import Board
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import controller_facts
from lmgtorch.runs.folder import METRICS
from lmgtorch.runs.stored import load, run_settings
from lmgtorch.storage import write_json


@dataclasses.dataclass
class _Request:
    run: str | None
    vary: Settings | None
    episodes: int | None
    seed: int | None


def evaluate_run(settings: Settings, folder: Path, progress: Progress) -> str:
    """Write an evaluation's files into `folder`, and return its summary."""
    request = build.call("config", _Request, settings)
    if request.run is None:
        raise InputError("name the run to evaluate: run=DIR")
    run = Path(str(request.run)).expanduser()
    trained = run_settings(run)
    try:
        setup = build.setup(trained.get("task"))
    except InputError as error:
        raise FileError(f"{run / 'run.json'} is damaged, or needs a newer lmgtorch: {error}") from error
    if request.episodes is not None:
        setup = setup._replace(trial=dataclasses.replace(setup.trial, episodes=request.episodes))
    controller = load(run)

    seed = trained.get("seed", 0) if request.seed is None else request.seed
    outcomes = try_on_plant(controller, setup, request.vary, seed, progress)
    write_json(folder / METRICS, {"evaluation": [outcome.describe() for outcome in outcomes]})
    with closing(Board(folder)) as board, progress.stage("report", "Writing the report"):
        return publish(
            folder,
            board,
            controller,
            outcomes,
            title=f"Evaluation on {setup.name}",
            facts={"run": str(run), **controller_facts(controller)},
            settings={**trained, "evaluation": settings},
        )
