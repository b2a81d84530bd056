"""A run's model: fitted to steps from the plant or to a log, taken from an earlier run, or given by equations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from lmgtorch import checks
from lmgtorch.config import build
from lmgtorch.config.settings import TARGET, Settings, call
from lmgtorch.control.controller import Controller
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics import NRBF
from lmgtorch.dynamics.calibration import Calibration
from lmgtorch.dynamics.fitting import Fitted, needs_data
from lmgtorch.dynamics.frozen import Models
from lmgtorch.dynamics.kinds import name_of
from lmgtorch.environments.study import Inferred, Study, is_open
from lmgtorch.errors import InputError
from lmgtorch.identification.choice import Identified, identify, label_of
from lmgtorch.logs.layout import Layout
from lmgtorch.logs.log import HELD_OUT
from lmgtorch.logs.read import Paths
from lmgtorch.pipeline.logged import Logged
from lmgtorch.pipeline.model_findings import (
    FitLog,
    LearningCurve,
    tell_calibration,
    tell_fit,
    tell_identified,
    tell_inferred,
)
from lmgtorch.pipeline.reuse import EarlierRun
from lmgtorch.plants import Simulator
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings
from lmgtorch.report.progress import Progress
from lmgtorch.solvers import Solver
from lmgtorch.task import Task
from lmgtorch.tuning.rounds import KnownTask, Learned, Recorded, Subject, run_rounds


@dataclass
class _DataSettings:
    steps: int
    rounds: int = 1
    episode_steps: int | None = None
    action_share: float = 1.0
    path: Paths | None = None
    held_out: float = HELD_OUT
    from_run: str | None = None

    def __post_init__(self) -> None:
        self.steps = checks.whole("data.steps", self.steps, least=1)
        self.rounds = checks.whole("data.rounds", self.rounds, least=1)


class Exploring(NamedTuple):
    """How the rounds of learning solve."""

    solver: Solver
    alpha: float
    temperature: float | None


class Modelled(NamedTuple):
    model: Models
    data: Transitions | None
    logged: Logged | None = None
    explorer: Controller | None = None
    starts: Tensor | None = None
    """An environment's, drawn apart from those of the trial."""
    noise: Mapping[str, float] | None = None


class Modelling:
    """Args:
    check: Called with each setup as soon as it is known, so that a mistake in the settings costs little time.
    """

    setup: build.Setup
    unfitted: Models

    def __init__(
        self,
        task: Settings,
        model: Settings,
        data: Settings,
        seed: int,
        check: Callable[["Modelling"], None],
        *,
        memory: bool,
    ) -> None:
        self._task, self._model, self._seed, self._memory, self._check = task, model, seed, memory, check
        self._data, self.curve = call("data", _DataSettings, data), LearningCurve(seed)
        self.descent = build.descent(model)
        self.inferred: Inferred | None = None
        self._study: Study | None = None
        self._reuses_model = isinstance(model, Mapping) and model.get("from_run") is not None
        self.earlier = self._earlier_run()
        if not is_open(task):
            self._set_up(None)
        elif self.earlier is not None:
            self._set_up(self.earlier.inferred(task))
        elif self._data.path is not None:
            raise InputError("a task is inferred from its environment, and not from data.path; write the task out")
        else:
            self._study = Study(task, self._set_up, self._data.episode_steps, self._data.action_share, seed)
        if self.earlier is not None:
            self.earlier.require_task(self.setup.task, task if self.inferred is None else self.inferred.settings)
            self._data.path = None if self._reuses_model else self.earlier.log

    @property
    def name(self) -> str:
        return str(self._model.get("name") or self._model[TARGET])

    @property
    def own_model(self) -> Models | None:
        """The model before it is fitted, if it holds code of the user's."""
        return self.unfitted if build.may_be_own(self._model) else None

    def _earlier_run(self) -> EarlierRun | None:
        given = {
            "model.from_run": self._reuses_model,
            "data.from_run": self._data.from_run,
            "data.path": self._data.path,
        }
        if len(named := [key for key, value in given.items() if value]) > 1:
            raise InputError(f"{named[0]} and {named[1]} each say where the data come from; give only one")
        if self._reuses_model:
            return EarlierRun("model.from_run", self._model["from_run"])
        return None if self._data.from_run is None else EarlierRun("data.from_run", self._data.from_run)

    def _set_up(self, inferred: Inferred | None) -> tuple[Task, nn.Module]:
        self.inferred = inferred
        self.setup = build.setup(self._task) if inferred is None else build.setup(inferred.settings, inferred.objective)
        self.unfitted = build.model(self._model, self.setup, self._seed)
        source = "data.path" if self._data.path else "data.from_run" if self._data.from_run else None
        if not needs_data(self.unfitted) and (source or self._study):
            subject = source or "a task that is inferred"
            raise InputError(f"{subject} does not apply to the model {self.name}, which has nothing to learn")
        if source is None and not self._reuses_model:
            self.setup.required_plant()
        self._check(self)
        return self.setup.task, self.unfitted  # type: ignore[return-value]

    def run(self, exploring: Exploring, findings: Findings, board: Board, progress: Progress) -> Modelled:
        if self._reuses_model:
            modelled = self._reused(findings, board)
        elif self._study is None and not needs_data(self.unfitted):
            findings.facts["model"] = f"{self.name}, given by equations"
            findings.metrics["model"] = {"name": self.name, "steps": 0, "held_out_rmse": None}
            modelled = Modelled(self.unfitted, None)
        elif self._data.path is not None:
            modelled = self._from_log(self._data.path, findings, board, progress)
        else:
            modelled = self._from_plant(exploring, findings, board, progress)
        if self.inferred is not None:
            steps = len(modelled.data) if modelled.data else self._data.steps
            model = self.earlier.config["model"] if self.earlier and self._reuses_model else self._model
            rounds = self.earlier.config["data"]["rounds"] if self.earlier else self._data.rounds
            tell_inferred(self.inferred, self.setup, modelled.data, model, steps, rounds, findings)
        return modelled

    def _reused(self, findings: Findings, board: Board) -> Modelled:
        assert self.earlier is not None
        earlier, model = self.earlier, self.earlier.model(self.own_model, self.setup.task)
        findings.metrics["model"] = known = {**earlier.metrics["model"], "from_run": str(earlier.folder)}
        findings.facts["model"] = f"{known['name']} from {known['steps']:,} steps, taken from {earlier.folder}"
        findings.metrics |= {key: earlier.metrics[key] for key in ("log",) if key in earlier.metrics}
        if shown := known.get("calibration"):
            tell_calibration(Calibration(*(shown[key] for key in Calibration._fields)), findings, board)
        return Modelled(model, earlier.data(), noise=earlier.metrics.get("log", {}).get("sensor_noise"))

    def _from_log(self, path: Paths, findings: Findings, board: Board, progress: Progress) -> Modelled:
        task, model, chooses = self.setup.task, self.unfitted, self.name == "auto"
        with progress.stage("read", "Reading the log"):
            logged = Logged(path, call("task.log", Layout, self.setup.log, task=task), self._data.held_out, findings)
        with progress.stage("learn", f"Fitting {'a model' if chooses else self.name}") as show:
            fits = FitLog(board, show, by_round=False)
            identified = identify(
                task,
                logged.log,
                None if chooses else model,  # type: ignore[arg-type]
                memory=self._memory,
                held_out=self._data.held_out,
                descent=self.descent,
                seed=self._seed,
                callback=fits.of_candidate,
                nrbf=model if chooses and isinstance(model, NRBF) else None,
            )
        logged.take(identified, task)
        fitted = identified.chosen.fitted or Fitted(identified.model, identified.one_step_error, len(logged.data))
        self._tell(fitted, logged.data, "", identified, findings, board)
        if len(identified.tried) == 1:
            fits.show(findings)
        return Modelled(fitted.model, logged.data, logged, noise=logged.noise)

    def _from_plant(self, exploring: Exploring, findings: Findings, board: Board, progress: Progress) -> Modelled:
        subject, steps, rounds = self._subject()
        source = "Fitting" if self.earlier else f"Collecting {steps:,} steps and fitting"
        with progress.stage("learn", f"{source} {'a model' if self.name == 'auto' else self.name}") as show:
            fits = FitLog(board, show, by_round=rounds > 1)
            learned = run_rounds(
                subject,
                steps,
                rounds,
                *exploring,
                memory=self._memory and not is_open(self._task) and not isinstance(self.setup.plant, Simulator),
                descent=self.descent,
                seed=self._seed,
                callback=fits.of_round,
                on_controller=lambda steps, controller: self.curve.measure(steps, controller, self.setup, board),
            )
        self._tell(learned.fitted, learned.data, self._origin(learned, rounds), learned.identified, findings, board)
        fits.show(findings)
        starts = None if self._study is None else self._study.starts
        return Modelled(learned.model, learned.data, explorer=learned.explorer, starts=starts)

    def _subject(self) -> tuple[Subject, int, int]:
        settings = self._data
        if self._study is not None:
            return self._study, settings.steps, settings.rounds
        given: tuple[Task, Any] = self.setup.task, self.unfitted
        if self.earlier is None:
            subject = KnownTask(*given, self.setup.required_plant(), settings.episode_steps, settings.action_share)
            return subject, settings.steps, settings.rounds
        if (data := self.earlier.data()) is None:
            raise InputError(f"the run in {self.earlier.folder} has no data, since its model was given by equations")
        return Recorded(*given, data), len(data), 1

    def _origin(self, learned: Learned, rounds: int) -> str:
        if self.earlier is not None:
            return f" of {self.earlier.folder}"
        early = ", after which the plant agreed with it" * (learned.rounds < rounds)
        return f" in {learned.rounds} rounds ({learned.random_rounds} random){early}" * (rounds > 1)

    def _tell(
        self, fitted: Fitted, data: Transitions, origin: str, found: Identified | None, findings: Findings, board: Board
    ) -> None:
        name = self.name if name_of(self.unfitted) is None else label_of(fitted.model)
        tell_fit(name, self.unfitted, self.descent, fitted, len(data), origin, findings, board)
        if found is not None:
            tell_identified(found, findings)
