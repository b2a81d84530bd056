"""A training run: get a model, solve, evaluate, export, report."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from lmgtorch import checks, hardware
from lmgtorch.control.controller import Controller
from lmgtorch.dynamics.frozen import Model
from lmgtorch.errors import InputError
from lmgtorch.game import Game
from lmgtorch.pipeline import build
from lmgtorch.pipeline.exports import Exports
from lmgtorch.pipeline.modelling import Modelling
from lmgtorch.pipeline.results import Ending, publish, try_on_plant
from lmgtorch.pipeline.settings import Settings, call
from lmgtorch.report import curves
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import controller_facts
from lmgtorch.runs.folder import CONTROLLER, DATA, STAND_IN
from lmgtorch.runs.stand_in_file import write_stand_in
from lmgtorch.runs.stored import load
from lmgtorch.solver.solution import SolverStep
from lmgtorch.solver.solve import MAX_STEPS, plan, solve


@dataclass
class _SolverSettings:
    name: str
    resolution: int | Sequence[int] | None = None
    action_nodes: int | None = None
    max_steps: int = MAX_STEPS


class _Training:
    """Its arguments are the top-level settings. It checks them first, so that a mistake costs no time."""

    def __init__(
        self,
        task: Settings,
        model: Settings,
        solver: Settings,
        data: Settings,
        alpha: float,
        temperature: float | None,
        seed: int,
        device: str,
        export: object,
        table_resolution: int | Sequence[int] | None,
    ) -> None:
        self.setup = build.setup(task)
        self.alpha = Game(alpha).alpha
        self.temperature = None if temperature is None else checks.positive("temperature", temperature)
        self.seed, self.device = checks.whole("seed", seed, least=0), hardware.usable_device(device)
        self.modelling = Modelling(model, data, self.setup, self.seed)
        self.solver = call("solver", _SolverSettings, solver)
        plan(self.setup.task, self.solver.name, self.solver.resolution, self.solver.action_nodes, self.device)
        self.exports = Exports(export, table_resolution, self.setup.task.state)

    def solve(self, model: Model, findings: Findings, board: Board, progress: Progress) -> Controller:
        history: list[SolverStep] = []
        with progress.stage("solve", f"Solving at alpha = {self.alpha:g}") as show:

            def record(step: SolverStep) -> None:
                history.append(step)
                board.solver_step(step)
                show(f"{step.basis}, step {step.step}, residual {step.residual:.1e}")

            controller = solve(
                self.setup.task,
                model,
                self.alpha,
                temperature=self.temperature,
                solver=self.solver.name,
                resolution=self.solver.resolution,
                action_nodes=self.solver.action_nodes,
                max_steps=self.solver.max_steps,
                device=self.device,
                callback=record,
            )
        controller.translation = None if self.setup.plant is None else self.setup.plant.translation
        findings.facts |= controller_facts(controller)
        findings.show("Training", curves.solver_residual(history))
        findings.metrics["solver"] = {
            "name": controller.basis.name,
            "resolution": controller.basis.resolution,
            "temperature": controller.game.temperature,
            "average_cost": controller.average_cost,
            **controller.diagnostics._asdict(),
        }
        # Plants step on the CPU, and a stored controller loads there.
        return controller.cpu()

    def save(self, controller: Controller, path: Path) -> None:
        """A user's model may keep what it learned where no file can hold it. Find that out now, not on the rig."""
        controller.save(path)
        try:
            load(path, model=self.modelling.unfitted)
        except InputError as error:
            path.unlink()
            raise InputError(f"a controller on {self.modelling.name} could not be loaded again: {error}") from error


def train(settings: Settings, folder: Path, progress: Progress) -> Ending:
    run, findings = call("config", _Training, settings), Findings()
    with closing(Board(folder)) as board:
        model, data, logged = run.modelling.run(run.alpha, run.temperature, findings, board, progress)
        setup = run.setup
        if logged is not None and setup.plant is None:
            with progress.stage("stand-in", "Fitting a second model, to stand in for the plant"):
                stand_in = logged.stand_in(model, run.seed)
            write_stand_in(stand_in, folder / STAND_IN)
            setup = setup._replace(plant=stand_in)
        controller = run.solve(model, findings, board, progress)
        if logged is not None:
            controller.expect_noise(logged.noise)
            with progress.stage("validate", "Validating on the held-out log"):
                logged.validate(controller, board)
        run.save(controller, folder / CONTROLLER)
        if data is not None:
            data.save(folder / DATA)

        outcomes = try_on_plant(controller, setup, None, run.seed, progress)
        run.exports.write(controller, setup, run.seed, folder, findings, progress)
        with progress.stage("report", "Writing the report"):
            title = f"Controller for {setup.name}"
            return publish(folder, board, setup, controller, data, outcomes, findings, title, settings)
