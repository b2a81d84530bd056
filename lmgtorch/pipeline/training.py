"""A training run: collect, fit, solve, evaluate, report."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from lmgtorch import checks, hardware
from lmgtorch.control.controller import Controller
from lmgtorch.control.file import read_controller
from lmgtorch.dynamics import FitStep
from lmgtorch.dynamics.fitting import can_learn
from lmgtorch.dynamics.frozen import Model
from lmgtorch.errors import InputError
from lmgtorch.game import Game
from lmgtorch.pipeline import build
from lmgtorch.pipeline.learning import Learned, learn
from lmgtorch.pipeline.results import publish, try_on_plant
from lmgtorch.pipeline.settings import TARGET, Settings, call
from lmgtorch.report import curves
from lmgtorch.report.board import Board
from lmgtorch.report.progress import Progress
from lmgtorch.runs.folder import CONTROLLER, DATA
from lmgtorch.solver.solution import SolverStep
from lmgtorch.solver.solve import MAX_STEPS, plan, solve


@dataclass
class _DataSettings:
    steps: int
    rounds: int = 1
    episode_steps: int | None = None

    def __post_init__(self) -> None:
        self.steps = checks.whole("data.steps", self.steps, least=1)
        self.rounds = checks.whole("data.rounds", self.rounds, least=1)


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
    ) -> None:
        self.setup = build.setup(task)
        self.alpha = Game(alpha).alpha
        self.temperature = None if temperature is None else checks.positive("temperature", temperature)
        self.seed, self.device = checks.whole("seed", seed, least=0), hardware.usable_device(device)
        self.model, self.descent = build.model(model, self.setup, self.seed)
        self.model_name = str(model.get("name") or model[TARGET])
        self.data = call("data", _DataSettings, data)
        self.solver = call("solver", _SolverSettings, solver)
        plan(self.setup.task, self.solver.name, self.solver.resolution, self.solver.action_nodes, self.device)

    def learn(self, board: Board, progress: Progress) -> tuple[Learned | None, list[FitStep]]:
        """The fitted model and the steps of its last fit, unless the model has nothing to learn."""
        if not can_learn(self.model):
            return None, []
        fits: dict[int, list[FitStep]] = {}
        with progress.stage("learn", f"Collecting {self.data.steps:,} steps and fitting {self.model_name}") as show:

            def record(round_number: int, step: FitStep) -> None:
                fits.setdefault(round_number, []).append(step)
                earlier = sum(steps[-1].step + 1 for number, steps in fits.items() if number < round_number)
                board.fit_step(step._replace(step=earlier + step.step))
                show(f"round {round_number}, step {step.step}, held-out loss {step.held_out_loss:.4g}")

            learned = learn(
                self.setup.task,
                self.setup.plant,
                self.model,
                self.data.steps,
                rounds=self.data.rounds,
                alpha=self.alpha,
                temperature=self.temperature,
                episode_steps=self.data.episode_steps,
                descent=self.descent,
                seed=self.seed,
                callback=record,
            )
        board.held_out_error(learned.held_out_error)
        return learned, fits.get(self.data.rounds, [])

    def solve(self, model: Model, board: Board, progress: Progress) -> tuple[Controller, list[SolverStep]]:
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
        controller.translation = self.setup.plant.translation
        # Plants step on the CPU, and a stored controller loads there.
        return controller.cpu(), history

    def save(self, controller: Controller, path: Path) -> None:
        """A user's model may keep what it learned where no file can hold it. Find that out now, not on the rig."""
        controller.save(path)
        try:
            read_controller(path, self.model)
        except InputError as error:
            path.unlink()
            raise InputError(f"a controller on {self.model_name} could not be loaded again: {error}") from error

    def describe_model(self, learned: Learned | None) -> str:
        if learned is None:
            return f"{self.model_name}, given by equations"
        rounds = f" in {self.data.rounds} rounds ({learned.random_rounds} random)" if self.data.rounds > 1 else ""
        dropped = len(learned.data) - learned.rows_used
        left_out = f", {dropped:,} left out as outliers or out of range" if dropped else ""
        errors = ", ".join(f"{name} {error:.3g}" for name, error in learned.held_out_error.items())
        return f"{self.model_name} from {len(learned.data):,} steps{rounds}{left_out}; held-out one-step RMSE: {errors}"


def train(settings: Settings, folder: Path, progress: Progress) -> str:
    """Write a run's files into `folder`, and return its summary."""
    run = call("config", _Training, settings)
    with closing(Board(folder)) as board:
        learned, fit_steps = run.learn(board, progress)
        data = None if learned is None else learned.data
        controller, solver_steps = run.solve(run.model if learned is None else learned.model, board, progress)
        run.save(controller, folder / CONTROLLER)
        if data is not None:
            data.save(folder / DATA)

        outcomes = try_on_plant(controller, run.setup, None, run.seed, progress)
        metrics = {
            "model": {
                "name": run.model_name,
                "steps": len(data or ()),
                "held_out_rmse": learned and learned.held_out_error,
            },
            "solver": {
                "name": controller.basis.name,
                "resolution": controller.basis.resolution,
                "temperature": controller.game.temperature,
                "average_cost": controller.average_cost,
                **controller.diagnostics._asdict(),
            },
        }
        with progress.stage("report", "Writing the report"):
            return publish(
                folder,
                board,
                run.setup,
                controller,
                data,
                outcomes,
                title=f"Controller for {run.setup.name}",
                facts={"model": run.describe_model(learned)},
                settings=settings,
                metrics=metrics,
                training=[*([curves.model_loss(fit_steps)] if fit_steps else []), curves.solver_residual(solver_steps)],
            )
