"""A run's model: fitted to steps from the plant or to a log, or given by equations."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from lmgtorch import checks
from lmgtorch.config import build
from lmgtorch.config.settings import TARGET, Settings, call
from lmgtorch.control.controller import Controller
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics import NRBF, FitStep
from lmgtorch.dynamics.fitting import Fitted, can_learn
from lmgtorch.dynamics.frozen import Model
from lmgtorch.dynamics.kinds import name_of
from lmgtorch.dynamics.processes import LinearProcess
from lmgtorch.errors import InputError
from lmgtorch.identification.choice import Identified, identify, label_of
from lmgtorch.identification.description import figures
from lmgtorch.logs.layout import Layout
from lmgtorch.logs.log import HELD_OUT
from lmgtorch.logs.read import Paths
from lmgtorch.pipeline.logged import Logged
from lmgtorch.report import curves
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import by_name
from lmgtorch.solvers import Solver
from lmgtorch.tuning.rounds import learn


@dataclass
class _DataSettings:
    steps: int
    rounds: int = 1
    episode_steps: int | None = None
    action_share: float = 1.0
    path: Paths | None = None
    held_out: float = HELD_OUT

    def __post_init__(self) -> None:
        self.steps = checks.whole("data.steps", self.steps, least=1)
        self.rounds = checks.whole("data.rounds", self.rounds, least=1)


class Modelled(NamedTuple):
    model: Model
    data: Transitions | None
    logged: Logged | None
    explorer: Controller | None = None

    @property
    def noise(self) -> dict[str, float] | None:
        return None if self.logged is None else self.logged.noise


class Modelling:
    def __init__(self, model: Settings, data: Settings, setup: build.Setup, seed: int, *, memory: bool) -> None:
        self._memory = memory
        self.unfitted, self.descent = build.model(model, setup, seed)
        self.name = str(model.get("name") or model[TARGET])
        self._data, self._setup, self._seed = call("data", _DataSettings, data), setup, seed
        if self._data.path is None:
            setup.required_plant()
        elif not can_learn(self.unfitted):
            raise InputError(f"data.path does not apply to the model {self.name}, which has nothing to learn")

    def run(
        self,
        alpha: float,
        temperature: float | None,
        solver: Solver,
        findings: Findings,
        board: Board,
        progress: Progress,
    ) -> Modelled:
        task, settings, model = self._setup.task, self._data, self.unfitted
        if not can_learn(model):
            findings.facts["model"] = f"{self.name}, given by equations"
            findings.metrics["model"] = {"name": self.name, "steps": 0, "held_out_rmse": None}
            return Modelled(model, None, None)
        identified: Identified | None
        logged, explorer, source = None, None, f"Collecting {settings.steps:,} steps and fitting"
        if settings.path is not None:
            with progress.stage("read", "Reading the log"):
                layout = call("task.log", Layout, self._setup.log, task=task)
                logged, source = Logged(settings.path, layout, settings.held_out, findings), "Fitting"

        fits: dict[int, list[FitStep]] = {}
        with progress.stage("learn", f"{source} {'a model' if self.name == 'auto' else self.name}") as show:

            def record(round_number: int, step: FitStep) -> None:
                fits.setdefault(round_number, []).append(step)
                earlier = sum(steps[-1].step + 1 for number, steps in fits.items() if number < round_number)
                board.fit_step(step._replace(step=earlier + step.step))
                show(f"round {round_number}, step {step.step}, held-out loss {step.held_out_loss:.4g}")

            if logged is not None:
                chooses = self.name == "auto"
                identified = identify(
                    task,
                    logged.log,
                    None if chooses else model,
                    memory=self._memory,
                    held_out=settings.held_out,
                    descent=self.descent,
                    seed=self._seed,
                    callback=lambda step: record(len(fits) + (not fits or step.step < fits[len(fits)][-1].step), step),
                    nrbf=model if chooses and isinstance(model, NRBF) else None,
                )
                logged.take(identified, task)
                data, rounds = logged.data, ""
                fitted = identified.chosen.fitted or Fitted(identified.model, identified.one_step_error, len(data))
            else:
                learned = learn(
                    task,
                    self._setup.required_plant(),
                    model,
                    settings.steps,
                    rounds=settings.rounds,
                    alpha=alpha,
                    temperature=temperature,
                    solver=solver,
                    episode_steps=settings.episode_steps,
                    action_share=settings.action_share,
                    memory=self._memory,
                    descent=self.descent,
                    seed=self._seed,
                    callback=record,
                )
                data, fitted = learned.data, Fitted(learned.model, learned.held_out_error, learned.rows_used)
                explorer, identified = learned.explorer, learned.identified
                rounds = f" in {learned.rounds} rounds ({learned.random_rounds} random)" * (settings.rounds > 1)
                rounds += ", after which the plant agreed with it" * (learned.rounds < settings.rounds)

        board.by_axis("model/held_out_rmse", fitted.held_out_error)
        dropped = len(data) - fitted.rows_used
        left_out = f", {dropped:,} left out as outliers or out of range" if dropped else ""
        errors = by_name(fitted.held_out_error)
        name = self.name if name_of(model) is None else label_of(fitted.model)
        findings.facts["model"] = f"{name} from {len(data):,} steps{rounds}{left_out}; held-out one-step RMSE: {errors}"
        findings.metrics["model"] = {
            "name": name.split()[0],
            "steps": len(data),
            "held_out_rmse": fitted.held_out_error,
        }
        if identified is not None:
            _tell(identified, findings)
        if fits and findings.draws and (logged is None or len(identified.tried if identified else ()) == 1):
            findings.show("Training", curves.model_loss(fits[max(fits)]))
        return Modelled(fitted.model, data, logged, explorer)


def _tell(identified: Identified, findings: Findings) -> None:
    system, model = identified.candidates.system, identified.model
    if len(identified.errors) > 1:
        errors = ", ".join(f"{name} {error:.1%}" for name, error in identified.errors.items())
        findings.facts["models tried"] = (
            f"held-out error over {identified.candidates.horizon} steps, against assuming no change: {errors}"
        )
    findings.facts["dynamics"] = identified.description
    effects = [each.described(system) for each in identified.effects]
    findings.facts["effect"] = "; ".join(
        f"a unit step of {each['action']} moves {each['reading']} by {each['response']:.3g} "
        f"after {each['seconds']:g} s, with a 95% interval of [{each['low']:.3g}, {each['high']:.3g}]"
        if "response" in each
        else f"that of {each['action']} on {each['reading']} is shown, but has no single size: "
        "it depends on the state, or the action was too smooth"
        for each in effects
    )
    errors_by_model = {name: error if math.isfinite(error) else None for name, error in identified.errors.items()}
    found = figures(model) if isinstance(model, LinearProcess) else {}
    findings.metrics["identification"] = {"errors": errors_by_model, "effects": effects, **found}
