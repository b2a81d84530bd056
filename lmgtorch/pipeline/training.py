"""A training run: get a model, solve, evaluate, export, report."""

import dataclasses
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from lmgtorch import alpha_search, checks, hardware
from lmgtorch.config import build
from lmgtorch.config.settings import Settings, call
from lmgtorch.control.controller import Controller
from lmgtorch.environments.study import Inferred
from lmgtorch.errors import InputError, SolveError
from lmgtorch.pipeline.alpha import AlphaSettings, reporting_each_alpha, tell_choice
from lmgtorch.pipeline.exports import Exports
from lmgtorch.pipeline.logged import RUNS_AWAY, judge
from lmgtorch.pipeline.modelling import Exploring, Modelled, Modelling
from lmgtorch.pipeline.results import Ending, publish, starts_of, tell_baseline, tell_responses, try_on_plant
from lmgtorch.plants.imperfect import Imperfect
from lmgtorch.plants.variations import Vary, alone_or_crossed, combinations, variations_of
from lmgtorch.report import curves
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import controller_facts
from lmgtorch.runs.files import CONTROLLER, DATA, INFERRED_TASK, OBJECTIVE, SURROGATE
from lmgtorch.runs.stored import load
from lmgtorch.runs.surrogate_file import read_surrogate, write_surrogate
from lmgtorch.solvers.check.verdict import checked_share
from lmgtorch.solvers.checkpoint import clear_checkpoints
from lmgtorch.solvers.finish import controller_for
from lmgtorch.solvers.problem import SolverStep
from lmgtorch.solvers.solve import prepare
from lmgtorch.storage import write_atomically
from lmgtorch.tuning import uncertainty
from lmgtorch.tuning.choose_alpha import choose_alpha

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
        c_prefix: str,
    ) -> None:
        self.alpha, self.auto = alpha_search.checked_alpha(alpha), call("auto", AlphaSettings, auto)
        self.vary, self.pictures = vary, checks.flag("pictures", pictures)
        self.temperature = None if temperature is None else checks.positive("temperature", temperature)
        self.seed, self.device = checks.whole("seed", seed, least=0), hardware.usable_device(device)
        self.solver, self.min_share = build.solver(solver), checked_share(min_share)
        self.offset_free = checks.flag("offset_free", offset_free)
        self._exports_for = partial(Exports, export, table_resolution, c_prefix)
        # These settings speak of the declared axes alone.
        is_declared = "onnx" in str(export) or table_resolution is not None or solver.get("resolution") is not None
        may_remember = checks.flag("memory", memory) and not is_declared
        self.modelling = Modelling(task, model, data, self.seed, self._check, memory=may_remember)

    @property
    def setup(self) -> build.Setup:
        return self.modelling.setup

    def _check(self, modelling: Modelling) -> None:
        task, plant = modelling.setup.task, modelling.setup.plant
        self.solver.validate(task, self.device)
        self.exports = self._exports_for(task)
        self.uncertainty, self.left_out = self.auto.uncertainty(modelling.setup.plausible), list[str]()
        believed = uncertainty.before_fitting(task, modelling.unfitted)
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
            "starts": starts_of(self.setup, self.seed) if modelled.starts is None else modelled.starts,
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
            load(path, model=self.modelling.own_model)
        except InputError as error:
            path.unlink()
            raise InputError(f"a controller on {self.modelling.name} could not be loaded again: {error}") from error


def train(settings: Settings, folder: Path, progress: Progress) -> Ending:
    run = call("config", _Training, settings)
    findings, exploring = Findings(draws=run.pictures), _EXPLORING_ALPHA if run.alpha is None else run.alpha
    with closing(Board(folder)) as board, hardware.using(run.device, run.solver.memory_gb):
        modelled = run.modelling.run(Exploring(run.solver, exploring, run.temperature), findings, board, progress)
        data, logged, setup, surrogate = modelled.data, modelled.logged, run.setup, None
        _keep_inferred(run.modelling.inferred, findings, folder)
        if logged is not None and setup.plant is None:
            with progress.stage("surrogate", "Fitting a second model, as a surrogate for the plant"):
                surrogate = logged.surrogate(setup.task, run.seed)
        elif setup.plant is None and run.modelling.earlier is not None:
            surrogate = read_surrogate(run.modelling.earlier.folder / SURROGATE, setup.task)
            if surrogate.cannot_predict == RUNS_AWAY:  # which was the earlier controller's doing
                surrogate = surrogate._replace(cannot_predict=None)
        if surrogate is not None:
            setup = setup._replace(plant=surrogate.plant(setup.task), cannot_predict=surrogate.cannot_predict)
        try:
            controller, outcomes = run.solve(modelled, folder, findings, board, progress), None
        except SolveError:  # the model is the likeliest cause, and there will be no report
            print(*(f"{name}: {fact}" for name, fact in findings.facts.items()), sep="\n", flush=True)
            raise
        if modelled.noise:
            controller.expect_noise(modelled.noise)
        if logged is not None:
            with progress.stage("validate", "Validating on the held-out log"):
                logged.validate(controller, board)
        if surrogate is not None:  # a controller that fails there must not be saved
            outcomes, given = (
                try_on_plant(controller, setup, run.vary, run.seed, progress),
                starts_of(run.setup, run.seed),
            )
            starts = surrogate.starts if given is None else given
            if reason := surrogate.cannot_predict or judge(
                controller, setup.task, surrogate, starts, run.min_share, outcomes
            ):
                setup, outcomes = setup._replace(cannot_predict=reason), []
            write_surrogate(surrogate._replace(cannot_predict=reason), setup.task, folder / SURROGATE)
        run.save(controller, folder / CONTROLLER)
        clear_checkpoints(folder)
        if data is not None:
            data.save(folder / DATA)

        outcomes = try_on_plant(controller, setup, run.vary, run.seed, progress) if outcomes is None else outcomes
        tell_baseline(setup, run.seed, outcomes, findings)
        if data is not None and logged is None:
            run.modelling.curve.finish(len(data), outcomes, findings, board)
        tell_responses(controller, setup.task, alone_or_crossed(run.uncertainty), modelled.noise, findings)
        run.exports.write(controller, setup, run.seed, folder, findings, progress)
        with progress.stage("report", "Writing the report"):
            title = f"Controller for {setup.name}"
            ending = publish(folder, board, setup, controller, data, outcomes, findings, title, settings, run.seed)
        return ending._replace(task=run.modelling.inferred and run.modelling.inferred.settings)


def _keep_inferred(inferred: Inferred | None, findings: Findings, folder: Path) -> None:
    """Before the solve, so that the task can be edited even if that fails."""
    if findings.task_file:
        write_atomically(folder / INFERRED_TASK, findings.task_file.encode())
        print(f"\nThe task, as it is kept in {INFERRED_TASK}:\n\n{findings.task_file}", flush=True)
    if inferred is not None and inferred.objective is not None:
        inferred.objective.save(folder / OBJECTIVE)
