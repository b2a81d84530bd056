"""What training and evaluation both end with: the trial, the report, and a summary for the terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from lmgtorch.control.controller import Controller
from lmgtorch.data.transitions import Transitions
from lmgtorch.evaluation.coverage import coverage, visited_states
from lmgtorch.evaluation.evaluate import Outcome, combinations, evaluate
from lmgtorch.pipeline.build import Setup
from lmgtorch.pipeline.settings import Settings
from lmgtorch.report import curves, maps
from lmgtorch.report.board import Board
from lmgtorch.report.canvas import Picture
from lmgtorch.report.page import write_page
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import controller_facts, coverage_warnings, summary
from lmgtorch.runs.folder import METRICS, REPORT
from lmgtorch.storage import write_json


def try_on_plant(
    controller: Controller, setup: Setup, vary: Settings | None, seed: int, progress: Progress
) -> list[Outcome]:
    plants, done = len(combinations(vary)), []
    with progress.stage("evaluate", f"Running {plants * setup.trial.episodes:,} episodes") as show:

        def count(outcome: Outcome) -> None:
            done.append(outcome)
            show(f"{len(done)} of {plants} plants")

        return evaluate(controller, setup.task, setup.plant, setup.trial, vary=vary, seed=seed, callback=count)


def publish(
    folder: Path,
    board: Board,
    setup: Setup,
    controller: Controller,
    data: Transitions | None,
    outcomes: Sequence[Outcome],
    *,
    title: str,
    facts: Mapping[str, str],
    settings: Settings,
    metrics: Mapping[str, object],
    training: Sequence[Picture] = (),
) -> str:
    """Write the metrics, the page and the same pictures to TensorBoard, and return the summary."""
    visited = visited_states([trajectory for outcome in outcomes for trajectory in outcome.trajectories])
    covered = coverage(setup.task.state, visited, data)
    evaluation = [outcome.describe() for outcome in outcomes]
    write_json(folder / METRICS, {**metrics, "evaluation": evaluation, "coverage": covered._asdict()})

    sections = {
        "As the plant changes": [curves.metrics(outcomes)] if len(outcomes) > 1 else [],
        "Controller": maps.value_and_policy(setup.task, controller, outcomes[0].trajectories[0]),
        "Trajectory": [curves.trajectories(setup.task, outcomes)],
        "Data": [] if data is None else [maps.data_and_visits(setup.task.state, data, visited)],
        "Training": list(training),
    }
    sections = {heading: pictures for heading, pictures in sections.items() if pictures}
    board.results(settings, outcomes, [picture for pictures in sections.values() for picture in pictures])
    facts, warnings = {**facts, **controller_facts(controller)}, coverage_warnings(covered)
    write_page(
        folder / REPORT,
        title=title,
        facts=facts,
        warnings=warnings,
        outcomes=outcomes,
        sections=sections,
        settings=settings,
    )
    return summary(title, facts, outcomes, warnings)
