"""A training run: collect, fit, solve, evaluate, report."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from lmgtorch import checks, hardware
from lmgtorch.control.controller import Controller
from lmgtorch.data.collect import collect
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics import FitStep, LearnedModel
from lmgtorch.game import Game
from lmgtorch.pipeline import build
from lmgtorch.pipeline.build import Settings
from lmgtorch.pipeline.results import publish, try_on_plant
from lmgtorch.report import figures
from lmgtorch.report.board import Board
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import controller_facts
from lmgtorch.runs.folder import CONTROLLER, DATA, METRICS
from lmgtorch.solver.solution import SolverStep
from lmgtorch.solver.solve import MAX_STEPS, plan, solve
from lmgtorch.storage import write_json


@dataclass
class _DataSettings:
    steps: int
    episode_steps: int


@dataclass
class _SolverSettings:
    name: str
    resolution: int | Sequence[int] | None = None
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
    ) -> None:
        self.setup = build.setup(task)
        self.game = Game(alpha, self.setup.task.temperature if temperature is None else temperature)
        self.seed, self.device = checks.whole("seed", seed, least=0), hardware.usable_device(device)
        self.model: nn.Module = build.model(model, self.setup)
        self.data = build.call("data", _DataSettings, data)
        self.solver = build.call("solver", _SolverSettings, solver)
        plan(self.setup.task, self.solver.name, self.solver.resolution, self.device)

    def learn(self, model: LearnedModel, board: Board, progress: Progress) -> tuple[Transitions, list[FitStep]]:
        with progress.stage("collect", "Collecting data"):
            _, task, plant, _ = self.setup
            data = collect(task, plant, self.data.steps, episode_steps=self.data.episode_steps, seed=self.seed)
        history: list[FitStep] = []
        with progress.stage("fit", f"Fitting {type(model).__name__} to {len(data):,} steps") as show:

            def record(step: FitStep) -> None:
                history.append(step)
                board.fit_step(step)
                show(f"step {step.step}, held-out loss {step.held_out_loss:.4g}")

            model.fit(data, seed=self.seed, callback=record)
        board.held_out_error(model.held_out_error)
        return data, history

    def solve(self, board: Board, progress: Progress) -> tuple[Controller, list[SolverStep]]:
        history: list[SolverStep] = []
        with progress.stage("solve", f"Solving at alpha = {self.game.alpha:g}") as show:

            def record(step: SolverStep) -> None:
                history.append(step)
                board.solver_step(step)
                show(f"{step.basis}, step {step.step}, residual {step.residual:.1e}")

            controller = solve(
                self.setup.task,
                self.model,
                self.game.alpha,
                temperature=self.game.temperature,
                solver=self.solver.name,
                resolution=self.solver.resolution,
                max_steps=self.solver.max_steps,
                device=self.device,
                callback=record,
            )
        # Plants step on the CPU, and a stored controller loads there.
        return controller.cpu(), history


def train(settings: Settings, folder: Path, progress: Progress) -> str:
    """Write a run's files into `folder`, and return its summary."""
    run = build.call("config", _Training, settings)
    model_name = settings["model"]["name"]
    data, errors, pictures, model_fact = None, None, [], "the plant's own equations"
    with closing(Board(folder)) as board:
        if isinstance(run.model, LearnedModel):
            data, fit_steps = run.learn(run.model, board, progress)
            errors, pictures = run.model.held_out_error, [figures.model_loss(fit_steps)]
            listed = ", ".join(f"{name} {error:.3g}" for name, error in errors.items())
            model_fact = f"{model_name} from {len(data):,} steps; held-out one-step RMSE: {listed}"

        controller, solver_steps = run.solve(board, progress)
        controller.save(folder / CONTROLLER)
        if data is not None:
            data.save(folder / DATA)

        outcomes = try_on_plant(controller, run.setup, None, run.seed, progress)
        metrics = {
            "model": {"name": model_name, "steps": 0 if data is None else len(data), "held_out_rmse": errors},
            "solver": {
                "name": controller.basis.name,
                "resolution": controller.basis.resolution,
                "average_cost": controller.average_cost,
                **controller.diagnostics._asdict(),
            },
            "evaluation": [outcome.describe() for outcome in outcomes],
        }
        write_json(folder / METRICS, metrics)
        with progress.stage("report", "Writing the report"):
            return publish(
                folder,
                board,
                controller,
                outcomes,
                title=f"Controller for {run.setup.name}",
                facts={"model": model_fact, **controller_facts(controller)},
                settings=settings,
                training=[*pictures, figures.solver_residual(solver_steps)],
            )
