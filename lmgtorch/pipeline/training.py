"""A training run: get a model, solve, evaluate, export, report."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lmgtorch import checks, hardware, ladder
from lmgtorch.control.controller import Controller
from lmgtorch.errors import InputError
from lmgtorch.pipeline import build, plausible
from lmgtorch.pipeline.auto import Auto, reporting_rungs, tell_choice
from lmgtorch.pipeline.choice import choose_alpha
from lmgtorch.pipeline.exports import Exports
from lmgtorch.pipeline.modelling import Modelled, Modelling
from lmgtorch.pipeline.results import Ending, publish, try_on_plant
from lmgtorch.pipeline.settings import Settings, call
from lmgtorch.plants.imperfect import Imperfect
from lmgtorch.plants.variations import Vary, combinations, variations_of
from lmgtorch.report import curves
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import controller_facts
from lmgtorch.runs.folder import CONTROLLER, DATA, STAND_IN
from lmgtorch.runs.stand_in_file import write_stand_in
from lmgtorch.runs.stored import load
from lmgtorch.solver.checkpoint import SECONDS, Checkpoints
from lmgtorch.solver.planning import Plan
from lmgtorch.solver.solution import SolverStep
from lmgtorch.solver.solve import MAX_STEPS, checked_resources, solve

_EXPLORING_ALPHA = 0.75  # for the rounds of learning that come before alpha=auto can choose


@dataclass
class _SolverSettings:
    name: str
    resolution: int | Sequence[int] | None = None
    action_nodes: int | None = None
    lookahead: int | None = None
    max_steps: int = MAX_STEPS
    memory_gb: float | None = None
    checkpoint_seconds: float = SECONDS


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
        seed: int,
        device: str,
        export: object,
        table_resolution: int | Sequence[int] | None,
    ) -> None:
        self.setup = build.setup(task)
        self.alpha, self.auto = ladder.checked_alpha(alpha), call("auto", Auto, auto)
        self.vary, self.pictures = vary, checks.flag("pictures", pictures)
        self.temperature = None if temperature is None else checks.positive("temperature", temperature)
        self.seed, self.device = checks.whole("seed", seed, least=0), hardware.usable_device(device)
        self.modelling = Modelling(model, data, self.setup, self.seed)
        self.solver = call("solver", _SolverSettings, solver)
        given = self.solver
        resources = checked_resources(self.device, given.memory_gb, None, given.checkpoint_seconds)
        Plan(self.setup.task, given.name, given.resolution, given.action_nodes, given.lookahead, resources)
        self.exports = Exports(export, table_resolution, self.setup.task.state)
        self._check_variations()

    def _check_variations(self) -> None:
        task, plant = self.setup.task, self.setup.plant
        believed = plausible.before_fitting(task, self.modelling.unfitted)
        variations_of(Imperfect(plant or believed, task, lambda x: x), combinations(self.vary))
        if self.alpha is None:
            plausible.declared(task, believed, self.auto.doubts(self.setup.plausible) or {})

    def solve(
        self, modelled: Modelled, folder: Path, findings: Findings, board: Board, progress: Progress
    ) -> Controller:
        history: list[SolverStep] = []
        options: dict[str, Any] = asdict(self.solver)
        options |= {"temperature": self.temperature, "device": self.device, "checkpoint": folder}
        options["solver"] = options.pop("name")
        if self.alpha is None:
            controller = self._choose(modelled, options, findings, progress)
        else:
            with progress.stage("solve", f"Solving at alpha = {self.alpha:g}") as show:

                def record(step: SolverStep) -> None:
                    history.append(step)
                    board.solver_step(step)
                    show(f"{step.basis}, step {step.step}, residual {step.residual:.1e}")

                controller = solve(self.setup.task, modelled.model, self.alpha, callback=record, **options)
        controller.translation = None if self.setup.plant is None else self.setup.plant.translation
        findings.facts |= controller_facts(controller)
        if history and findings.draws:
            findings.show("Training", curves.solver_residual(history))
        findings.metrics["solver"] = {
            "name": controller.basis.name,
            "resolution": controller.basis.resolution,
            "alpha": controller.game.alpha,
            "lookahead": controller.baseline.lookahead,
            "temperature": controller.game.temperature,
            "average_cost": controller.average_cost,
            **controller.diagnostics._asdict(),
        }
        # Plants step on the CPU, and a stored controller loads there.
        return controller.cpu()

    def _choose(self, modelled: Modelled, options: Settings, findings: Findings, progress: Progress) -> Controller:
        with reporting_rungs(progress) as callback:
            choice = choose_alpha(
                self.setup.task,
                modelled.model,
                modelled.data,
                self.setup.trial.with_at_most(self.auto.episodes),
                vary=self.auto.doubts(self.setup.plausible),
                refits=self.auto.refits,
                alphas=self.auto.alphas or ladder.ALPHAS,
                noise=None if modelled.logged is None else modelled.logged.noise,
                untrained=self.modelling.unfitted,
                descent=self.modelling.descent,
                seed=self.seed,
                callback=callback,
                **options,
            )
        tell_choice(choice, findings)
        return choice.controller

    def save(self, controller: Controller, path: Path) -> None:
        """A user's model may keep what it learned where no file can hold it. Find that out now, not on the rig."""
        controller.save(path)
        try:
            load(path, model=self.modelling.unfitted)
        except InputError as error:
            path.unlink()
            raise InputError(f"a controller on {self.modelling.name} could not be loaded again: {error}") from error


def train(settings: Settings, folder: Path, progress: Progress) -> Ending:
    run = call("config", _Training, settings)
    findings, exploring = Findings(draws=run.pictures), _EXPLORING_ALPHA if run.alpha is None else run.alpha
    with closing(Board(folder)) as board:
        model, data, logged = modelled = run.modelling.run(exploring, run.temperature, findings, board, progress)
        setup = run.setup
        if logged is not None and setup.plant is None:
            with progress.stage("stand-in", "Fitting a second model, to stand in for the plant"):
                stand_in = logged.stand_in(model, run.seed)
            write_stand_in(stand_in, folder / STAND_IN)
            setup = setup._replace(plant=stand_in)
        controller = run.solve(modelled, folder, findings, board, progress)
        if logged is not None:
            controller.expect_noise(logged.noise)
            with progress.stage("validate", "Validating on the held-out log"):
                logged.validate(controller, board)
        run.save(controller, folder / CONTROLLER)
        Checkpoints(folder).clear()
        if data is not None:
            data.save(folder / DATA)

        outcomes = try_on_plant(controller, setup, run.vary, run.seed, progress)
        run.exports.write(controller, setup, run.seed, folder, findings, progress)
        with progress.stage("report", "Writing the report"):
            title = f"Controller for {setup.name}"
            return publish(folder, board, setup, controller, data, outcomes, findings, title, settings)
