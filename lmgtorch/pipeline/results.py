"""What training and evaluation both end with: the trial, the report, and a summary for the terminal."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lmgtorch.control.controller import Controller
from lmgtorch.data.transitions import Transitions
from lmgtorch.evaluation.coverage import coverage, visited_states
from lmgtorch.evaluation.evaluate import Outcome, combinations, evaluate
from lmgtorch.pipeline.build import Setup
from lmgtorch.pipeline.settings import Settings
from lmgtorch.plants.stand_in import StandIn
from lmgtorch.report import curves, maps
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings
from lmgtorch.report.page import write_page
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import coverage_warnings, summary
from lmgtorch.runs.folder import METRICS, REPORT
from lmgtorch.storage import write_json

_PREDICTION = (
    "These results are a prediction, not a test. The task has no plant, so the controller ran on another model, "
    "fitted only to the held-out end of the log. What the log does not show, both models may miss, and both "
    "smooth over stiction and backlash."
)


class Ending(NamedTuple):
    summary: str
    failures: list[str]


def try_on_plant(
    controller: Controller, setup: Setup, vary: Settings | None, seed: int, progress: Progress
) -> list[Outcome]:
    plants, done = len(combinations(vary)), []
    with progress.stage("evaluate", f"Running {plants * setup.trial.episodes:,} episodes") as show:

        def count(outcome: Outcome) -> None:
            done.append(outcome)
            show(f"{len(done)} of {plants} plants")

        return evaluate(
            controller, setup.task, setup.required_plant(), setup.trial, vary=vary, seed=seed, callback=count
        )


def publish(
    folder: Path,
    board: Board,
    setup: Setup,
    controller: Controller,
    data: Transitions | None,
    outcomes: Sequence[Outcome],
    findings: Findings,
    title: str,
    settings: Settings,
) -> Ending:
    """Write the metrics, the page and the same pictures to TensorBoard."""
    visited = visited_states([trajectory for outcome in outcomes for trajectory in outcome.trajectories])
    covered, is_prediction = coverage(setup.task.state, visited, data), isinstance(setup.plant, StandIn)
    metrics = {"evaluation": [outcome.describe() for outcome in outcomes], "is_prediction": is_prediction}
    write_json(folder / METRICS, {**findings.metrics, **metrics, "coverage": covered._asdict()})

    sections = {
        "As the plant changes": [curves.metrics(outcomes)] if len(outcomes) > 1 else [],
        "Validation": [],
        "Controller": maps.value_and_policy(setup.task, controller, outcomes[0].trajectories[0]),
        "Trajectory": [curves.trajectories(setup.task, outcomes)],
        "Data": [] if data is None else [maps.data_and_visits(setup.task.state, data, visited)],
        **findings.sections,
    }
    sections = {heading: pictures for heading, pictures in sections.items() if pictures}
    board.results(settings, outcomes, [picture for pictures in sections.values() for picture in pictures])
    from_log = settings.get("data", {}).get("path") is not None
    warnings = [*[_PREDICTION] * is_prediction, *findings.warnings, *coverage_warnings(covered, from_log=from_log)]
    heading = "Predicted results, on a model" if is_prediction else "Results on the plant"
    write_page(
        folder / REPORT,
        title=title,
        facts=findings.facts,
        warnings=[*(f"Error: {failure}." for failure in findings.failures), *warnings],
        outcomes=outcomes,
        heading=heading,
        sections=sections,
        settings=settings,
    )
    return Ending(summary(title, findings.facts, heading, outcomes, warnings), findings.failures)
