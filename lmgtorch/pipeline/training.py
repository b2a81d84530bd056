"""A training run: get a model, solve, evaluate, export, report."""

import dataclasses
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from torch import Tensor

from lmgtorch import alpha_search, checks, hardware
from lmgtorch.config import build
from lmgtorch.config.settings import Settings, call
from lmgtorch.control.controller import Controller
from lmgtorch.dynamics.kinds import name_of
from lmgtorch.errors import InputError
from lmgtorch.pipeline.alpha import AlphaSettings, reporting_each_alpha, tell_choice
from lmgtorch.pipeline.exports import Exports
from lmgtorch.pipeline.modelling import Modelled, Modelling
from lmgtorch.pipeline.results import Ending, publish, tell_baseline, tell_responses, try_on_plant
from lmgtorch.plants.base import checked_reset
from lmgtorch.plants.imperfect import Imperfect
from lmgtorch.plants.variations import Vary, alone_or_crossed, combinations, variations_of
from lmgtorch.report import curves
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import controller_facts
from lmgtorch.runs.folder import CONTROLLER, DATA, SURROGATE
from lmgtorch.runs.stored import load
from lmgtorch.runs.surrogate_file import write_surrogate
from lmgtorch.solvers.check.verdict import checked_share
from lmgtorch.solvers.checkpoint import clear_checkpoints
from lmgtorch.solvers.finish import controller_for
from lmgtorch.solvers.problem import SolverStep
from lmgtorch.solvers.solve import prepare
from lmgtorch.tuning import uncertainty
from lmgtorch.tuning.choose_alpha import choose_alpha

_MOST_STARTS = 100
_EXPLORING_ALPHA = 0.75  # for the rounds of learning that come before alpha=auto can choose


class _Training:
    """Its arguments are the top-level settings. It checks them first, so that a mistake costs no time."""

    def __init__(
        self,
        task: Settings,
        model: Settings,
        solver: Settings,
        data: Settings,
        alpha: float | str,
        auto: Settings,
        vary: Vary | None,
        pictures: bool,
        temperature: float | None,
        min_share: float,
        memory: bool,
        offset_free: bool,
        seed: int,
        device: str,
        export: object,
        table_resolution: int | Sequence[int] | None,
    ) -> None:
        self.setup = build.setup(task)
        self.alpha, self.auto = alpha_search.checked_alpha(alpha), call("auto", AlphaSettings, auto)
        self.vary, self.pictures = vary, checks.flag("pictures", pictures)
        self.temperature = None if temperature is None else checks.positive("temperature", temperature)
        self.seed, self.device = checks.whole("seed", seed, least=0), hardware.usable_device(device)
        self.solver, self.min_share = build.solver(solver), checked_share(min_share)
        self.offset_free = checks.flag("offset_free", offset_free)
        self.solver.validate(self.setup.task, self.device)
        self.exports = Exports(export, table_resolution, self.setup.task)
        # These settings speak of the declared axes alone.
        is_declared = self.exports.has_onnx or table_resolution is not None or solver.get("resolution") is not None
        self.modelling = Modelling(
            model, data, self.setup, self.seed, memory=checks.flag("memory", memory) and not is_declared
        )
        self.uncertainty, self.left_out = self.auto.uncertainty(self.setup.plausible), list[str]()
        self._check_variations()

    def _check_variations(self) -> None:
        task, plant = self.setup.task, self.setup.plant
        believed = uncertainty.before_fitting(task, self.modelling.unfitted)
        variations_of(Imperfect(plant or believed, task, lambda x: x), combinations(self.vary))
        trainer = self.solver.for_uncertainty(task)
        if trainer is not None and self.auto.vary is None and plant is not None:
            self.uncertainty, self.left_out = uncertainty.that_apply(task, self.uncertainty, believed, plant)
        if self.alpha is None or trainer is self.solver:
            uncertainty.declared(task, believed, self.uncertainty or {})

    def solve(
        self, modelled: Modelled, folder: Path, findings: Findings, board: Board, progress: Progress
    ) -> Controller:
        history: list[SolverStep] = []
        options: dict[str, Any] = {
            "solver": self.solver,
            "starts": self.starts(),
            "offset_free": self.offset_free,
            "min_share": self.min_share,
            "temperature": self.temperature,
            "seed": self.seed,
            "device": self.device,
            "checkpoint": folder,
            "init": modelled.explorer,
        }
        if self.alpha is None:
            controller = self._choose(modelled, options, findings, progress)
        else:
            with progress.stage("solve", f"Solving at alpha = {self.alpha:g}") as show:

                def record(step: SolverStep) -> None:
                    history.append(step)
                    board.solver_step(step)
                    checked = next((each for each in reversed(history) if each.working_share is not None), None)
                    works = "" if checked is None else f", works from {checked.working_share:.0%} of the starts"
                    show(f"{step.basis}, step {step.step}, residual {step.residual:.1e}{works}")

                problem, solver = prepare(self.setup.task, modelled.model, self.alpha, callback=record, **options)
                problem = dataclasses.replace(problem, noise=modelled.noise)
                controller = controller_for(problem.against(self.uncertainty), solver)
        if self.left_out and (self.alpha is None or controller.diagnostics.solver == "neural"):
            findings.warnings.append(f"The model has no {', '.join(self.left_out)}, so the solver did not vary them.")
        controller.translation = None if self.setup.plant is None else self.setup.plant.translation
        findings.facts |= controller_facts(controller)
        if history and findings.draws:
            findings.show("Training", *curves.solver_progress(history))
        findings.metrics["solver"] = {
            "name": controller.value_function.kind,
            "resolution": controller.value_function.resolution,
            "alpha": controller.game.alpha,
            "lookahead": controller.policy.lookahead,
            "temperature": controller.game.temperature,
            "average_cost": controller.average_cost,
            **controller.diagnostics._asdict(),
        }
        # Plants step on the CPU, and a stored controller loads there.
        return controller.cpu()

    def starts(self) -> Tensor | None:
        """Where the trial's episodes begin. Resetting a plant takes no step of it."""
        task, plant, trial = self.setup.task, self.setup.plant, self.setup.trial.with_at_most(_MOST_STARTS)
        seed = trial.evaluation_seed(self.seed)
        starts = trial.starts(task.state, seed)
        if starts is None and plant is not None:
            starts = checked_reset(plant.varied({}), task, trial.episodes, seed)
        return None if starts is None else task.state.confine(starts)

    def _choose(self, modelled: Modelled, options: Settings, findings: Findings, progress: Progress) -> Controller:
        with reporting_each_alpha(progress) as callback:
            choice = choose_alpha(
                self.setup.task,
                modelled.model,
                modelled.data,
                self.setup.trial.with_at_most(self.auto.episodes),
                vary=self.uncertainty,
                refits=self.auto.refits,
                alphas=self.auto.alphas or alpha_search.ALPHAS,
                noise=modelled.noise,
                untrained=self.modelling.unfitted,
                descent=self.modelling.descent,
                callback=callback,
                **options,
            )
        tell_choice(choice, findings)
        return choice.controller

    def save(self, controller: Controller, path: Path) -> None:
        """A user's model may keep what it learned where no file can hold it. Find that out now, not on the rig."""
        controller.save(path)
        try:
            load(path, model=None if name_of(self.modelling.unfitted) else self.modelling.unfitted)
        except InputError as error:
            path.unlink()
            raise InputError(f"a controller on {self.modelling.name} could not be loaded again: {error}") from error


def train(settings: Settings, folder: Path, progress: Progress) -> Ending:
    run = call("config", _Training, settings)
    findings, exploring = Findings(draws=run.pictures), _EXPLORING_ALPHA if run.alpha is None else run.alpha
    with closing(Board(folder)) as board:
        modelled = run.modelling.run(exploring, run.temperature, run.solver, findings, board, progress)
        (_, data, logged, _), setup, surrogate = modelled, run.setup, None
        if logged is not None and setup.plant is None:
            with progress.stage("surrogate", "Fitting a second model, as a surrogate for the plant"):
                surrogate = logged.surrogate(setup.task, run.seed)
            setup = setup._replace(plant=surrogate.plant(setup.task), cannot_predict=surrogate.cannot_predict)
        controller, outcomes = run.solve(modelled, folder, findings, board, progress), None
        if logged is not None:
            controller.expect_noise(logged.noise)
            with progress.stage("validate", "Validating on the held-out log"):
                logged.validate(controller, board)
        if logged is not None and surrogate is not None:  # a controller that fails there must not be saved
            outcomes, given = try_on_plant(controller, setup, run.vary, run.seed, progress), run.starts()
            starts = surrogate.starts if given is None else given
            if reason := surrogate.cannot_predict or logged.judge(
                controller, setup.task, starts, run.min_share, outcomes
            ):
                setup, outcomes = setup._replace(cannot_predict=reason), []
            write_surrogate(surrogate._replace(cannot_predict=reason), setup.task, folder / SURROGATE)
        run.save(controller, folder / CONTROLLER)
        clear_checkpoints(folder)
        if data is not None:
            data.save(folder / DATA)

        outcomes = try_on_plant(controller, setup, run.vary, run.seed, progress) if outcomes is None else outcomes
        tell_baseline(setup, run.seed, outcomes, findings)
        tell_responses(controller, setup.task, alone_or_crossed(run.uncertainty), modelled.noise, findings)
        run.exports.write(controller, setup, run.seed, folder, findings, progress)
        with progress.stage("report", "Writing the report"):
            title = f"Controller for {setup.name}"
            return publish(folder, board, setup, controller, data, outcomes, findings, title, settings)
