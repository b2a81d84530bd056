"""What training and evaluation both end with: the trial, the report, and a summary for the terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from lmgtorch.control.controller import Controller
from lmgtorch.evaluation.evaluate import Outcome, combinations, evaluate
from lmgtorch.pipeline.build import Settings, Setup
from lmgtorch.report import figures
from lmgtorch.report.board import Board
from lmgtorch.report.figures import Picture
from lmgtorch.report.page import write_page
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import as_text, outcome_table
from lmgtorch.runs.folder import REPORT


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
    controller: Controller,
    outcomes: Sequence[Outcome],
    *,
    title: str,
    facts: Mapping[str, str],
    settings: Settings,
    training: Sequence[Picture] = (),
) -> str:
    """Write the page and the same pictures to TensorBoard, and return the summary."""
    sections = {
        "As the plant changes": [figures.metrics(outcomes)] if len(outcomes) > 1 else [],
        "Controller": figures.maps(controller, outcomes[0].trajectory),
        "Trajectory": [figures.trajectories(controller.system, outcomes)],
        "Training": list(training),
    }
    sections = {heading: pictures for heading, pictures in sections.items() if pictures}
    board.results(settings, outcomes, [picture for pictures in sections.values() for picture in pictures])
    write_page(folder / REPORT, title=title, facts=facts, outcomes=outcomes, sections=sections, settings=settings)
    footnote = f"(means over {outcomes[0].episodes} episodes, with 95% intervals)"
    return (
        f"{title}\n{as_text([list(fact) for fact in facts.items()])}\n\n{as_text(outcome_table(outcomes))}\n{footnote}"
    )
