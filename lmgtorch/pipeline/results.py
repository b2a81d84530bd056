"""What training and evaluation both end with: the trial, the report, and a summary for the terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from lmgtorch.config.build import Setup
from lmgtorch.config.settings import Settings
from lmgtorch.control.controller import Controller
from lmgtorch.data.transitions import Transitions
from lmgtorch.evaluation.coverage import coverage, visited_states
from lmgtorch.evaluation.evaluate import Outcome, evaluate
from lmgtorch.evaluation.idle import Idle, beats
from lmgtorch.evaluation.responses import compare_with_pid
from lmgtorch.evaluation.robustness import Tolerance
from lmgtorch.plants.base import Simulator, checked_reset
from lmgtorch.plants.imperfect import ADVERSARY
from lmgtorch.plants.variations import Changes, combinations
from lmgtorch.report import curves, maps
from lmgtorch.report.animation import animation
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings, Results
from lmgtorch.report.page import write_page
from lmgtorch.report.progress import Progress
from lmgtorch.report.responses import response_pictures, response_results
from lmgtorch.report.scores import against_parameter, tolerances
from lmgtorch.report.tables import (
    comparison,
    coverage_warnings,
    outcome_results,
    score_results,
    summary,
    tolerance_results,
)
from lmgtorch.runs.files import METRICS, REPORT
from lmgtorch.storage import write_json
from lmgtorch.task import Task

_MOST_DISAGREEMENT = 0.2
_BASELINE_EPISODES, _LONGEST_BASELINE = 20, 2000
_TIMES_AS_LONG = 3
_MOST_STARTS = 100
_PREDICTION = (
    "These results are a prediction, not a test. The task has no plant, so the controller ran on another model, "
    "which sees a longer past. What the log does not show, both models may miss, and both smooth over stiction and "
    "backlash."
)


class Ending(NamedTuple):
    summary: str
    failures: list[str]
    task: Settings | None = None
    """Its settings, if any were inferred."""


def starts_of(setup: Setup, seed: int) -> Tensor | None:
    """Where the trial's episodes begin. Resetting a plant takes no step of it."""
    task, plant, trial = setup.task, setup.plant, setup.trial.with_at_most(_MOST_STARTS)
    starts = trial.starts(task.state, seed := trial.evaluation_seed(seed))
    if starts is None and plant is not None:
        starts = checked_reset(plant.varied({}), task, trial.episodes, seed)
    return None if starts is None else task.state.confine(starts)


def try_on_plant(
    controller: Controller, setup: Setup, vary: Settings | None, seed: int, progress: Progress
) -> list[Outcome]:
    if setup.cannot_predict:
        return []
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
    seed: int,
) -> Ending:
    """`present` for a continuous task."""
    remarks = [f"{controller.diagnostics.remark}."] if controller.diagnostics.remark else []
    if ends := "; ".join(controller.diagnostics.unreachable):
        remarks.append(f"On the model, an action reaches its limit before it holds the target at {ends}.")
    if failing := [str(number) for number, share in enumerate(controller.diagnostics.member_shares, 1) if share < 0.5]:
        remarks.append(f"The controller fails from most starts on these members of its model: {', '.join(failing)}.")
    if setup.cannot_predict:
        findings.metrics |= {"evaluation": [], "is_prediction": True, "cannot_predict": setup.cannot_predict}
        findings.warnings = [
            f"{setup.cannot_predict}. Try the controller on the rig with care.",
            *remarks,
            *findings.warnings,
        ]
        table = [["The run cannot predict how the controller will do."]]
        return present(
            folder, board, title, findings, Results("No prediction", table, "The first note says why.", [{}]), settings
        )
    visited = visited_states([trajectory for outcome in outcomes for trajectory in outcome.trajectories])
    covered, is_prediction = coverage(setup.task.state, visited, data), setup.required_plant().is_model
    findings.metrics |= {
        "evaluation": [outcome.describe() for outcome in outcomes],
        "is_prediction": is_prediction,
        "coverage": covered._asdict(),
    }
    if findings.draws:
        scores = [outcome.scores for outcome in outcomes]
        # An environment repeats an episode from its actions, which only an unchanged one takes in the same way.
        first, plant = outcomes[0], setup.required_plant()
        can_repeat = isinstance(plant, Simulator) or not first.parameters
        film = (
            animation(setup.task, plant, first.trajectories[0], setup.trial.evaluation_seed(seed))
            if can_repeat
            else None
        )
        sections = {
            "As the plant changes": [against_parameter(scores)] if len(outcomes) > 1 else [],
            **{heading: [] for heading in ("Responses", "Robustness", "The choice of alpha", "Validation")},
            "Controller": maps.value_and_policy(setup.task, controller, outcomes[0].trajectories[0]),
            "Trajectory": [curves.trajectories(setup.task, outcomes), *filter(None, [film])],
            "Data": [] if data is None else [maps.data_and_visits(setup.task.state, data, visited)],
            **findings.sections,
        }
        findings.sections = {heading: pictures for heading, pictures in sections.items() if pictures}
    from_log, has_grid = settings.get("data", {}).get("path") is not None, bool(controller.value_function.resolution)
    leaving = coverage_warnings(covered, from_log=from_log, has_grid=has_grid)
    findings.warnings = [*[_PREDICTION] * is_prediction, *remarks, *findings.warnings, *leaving]
    findings.warnings += [] if data is None else disagreement_warnings(controller, outcomes)
    heading = "Predicted results, on a model" if is_prediction else "Results on the plant"
    return present(folder, board, title, findings, outcome_results(heading, outcomes), settings)


def disagreement_warnings(controller: Controller, outcomes: Sequence[Outcome]) -> list[str]:
    """For a learned model, if no tried plant comes near what the check found on it."""
    on_model, on_plant = (
        controller.diagnostics.working_share,
        max(each.scores.mean("success_rate", 1) for each in outcomes),
    )
    if on_model is None or on_plant >= on_model - _MOST_DISAGREEMENT:
        return []
    return [
        f"The controller works from {on_model:.0%} of the starts on its model, but succeeds in only {on_plant:.0%} of "
        "the episodes. The model may not be accurate enough, or the trial may ask for more than the cost does."
    ]


def tell_baseline(setup: Setup, seed: int, outcomes: Sequence[Outcome], findings: Findings) -> None:
    """On the first of the plants. An idle episode may never arrive, so it is not given all of a very long time."""
    if not outcomes:
        return
    first, trial = outcomes[0], setup.trial.with_at_most(_BASELINE_EPISODES)
    if is_cut := bool(
        not trial.hold and first.arrival_time and first.episode_return is None and trial.steps > _LONGEST_BASELINE
    ):
        trial.steps = min(
            trial.steps, max(round(_TIMES_AS_LONG * first.scores.mean("arrival_time") / setup.task.dt), 1)
        )
    changes = {name: value for name, value in first.parameters.items() if name != ADVERSARY}
    (idle,) = evaluate(Idle(setup.task), setup.task, setup.required_plant(), trial, vary=changes, seed=seed)
    findings.facts["baseline"] = (
        f"the controller against doing nothing{f' for {trial.steps:,} steps' * is_cut}: {comparison(first, idle)}"
    )
    findings.metrics["baseline"] = idle.describe()
    if not beats(first, idle):
        findings.warnings.append("The controller does hardly better than doing nothing, or does worse.")


def tell_responses(
    controller: Controller,
    task: Task,
    uncertainty: Sequence[Changes],
    noise: Mapping[str, float] | None,
    findings: Findings,
) -> None:
    if (compared := compare_with_pid(controller, task, uncertainty, noise)) is None:
        return
    findings.facts["PID"] = compared.pid
    findings.tables.append(response_results(compared))
    findings.metrics["responses"] = {name: each.figures._asdict() for name, each in compared.responses.items()}
    if findings.draws:
        findings.show("Responses", *response_pictures(task, compared))


def tell_members(outcomes: Sequence[Outcome], findings: Findings) -> None:
    if outcomes:
        names = [{"member": str(number + 1)} for number in range(len(outcomes))]
        note = "Predictions, on each member of the model in the place of the plant."
        findings.tables.append(score_results("On each member", [each.scores for each in outcomes], note, names))
        findings.metrics["members"] = [each.describe() for each in outcomes]


def tell_robustness(by_parameter: Mapping[str, Tolerance], findings: Findings) -> None:
    findings.tables.append(tolerance_results(by_parameter))
    findings.show("Robustness", *tolerances(by_parameter))
    findings.metrics["robustness"] = {
        name: {
            "nominal": each.nominal,
            "works": each.works,
            "evaluation": [scores.describe() for scores in each.scores],
        }
        for name, each in by_parameter.items()
    }


def present(folder: Path, board: Board, title: str, findings: Findings, results: Results, settings: Settings) -> Ending:
    """Write the metrics, the page and the same pictures to TensorBoard."""
    write_json(folder / METRICS, findings.metrics)
    board.results(settings, results.figures, findings.pictures)
    write_page(folder / REPORT, title, findings, results, settings)
    return Ending(summary(title, findings, results), findings.failures)
