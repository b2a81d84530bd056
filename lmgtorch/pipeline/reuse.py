"""Take the model or the data of an earlier run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from lmgtorch.config.settings import TARGET, Settings, code_named_in
from lmgtorch.control.controller import Controller
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics.frozen import Models
from lmgtorch.dynamics.learned import LearnedModel, learnable_part
from lmgtorch.dynamics.processes import Process
from lmgtorch.environments.objective import Objective
from lmgtorch.environments.study import LEARNED, Inferred, is_learned, learns_objective
from lmgtorch.errors import FileError, InputError, OwnModelError
from lmgtorch.runs.files import DATA, METRICS, OBJECTIVE, SURROGATE, current
from lmgtorch.runs.stored import finished_record, load, task_of
from lmgtorch.runs.surrogate_file import read_surrogate
from lmgtorch.space import Space
from lmgtorch.storage import flattened, read_json, without_nones
from lmgtorch.task import System


class EarlierRun:
    """Nothing that its files name is imported. Code comes only from the present settings."""

    def __init__(self, key: str, folder: object) -> None:
        self.folder, self._key = current(Path(str(folder)).expanduser()), key
        record = finished_record(self.folder)
        self.config, self.task = record["config"], task_of(record)
        if not isinstance(self.task, Mapping) or "state" not in self.task:
            raise InputError(f"{key} needs a run on a continuous task, and {self.folder} holds another kind")
        if any(code_named_in((self.task.get("plant") or {}).get("observation"))):
            raise FileError(f"{self.folder / 'run.json'} is damaged: its observation names code")
        self.metrics = read_json(self.folder / METRICS)

    @property
    def log(self) -> Any:
        """The paths that it read, if it learned from a log."""
        return self.metrics.get("log", {}).get("paths") or self.config.get("data", {}).get("path")

    def require_task(self, system: System, task: Settings) -> None:
        """The cost, the ranges of the state and the trial may differ. What moves the system may not."""
        state, plants = Space.from_description(self.task["state"]), [_plant(each) for each in (self.task, task)]
        exogenous = Space.from_description(self.task["exogenous"]) if self.task.get("exogenous") else None
        differences = {
            "plant": plants[0] != plants[1] and all(plants),
            "state": not state.has_axes_of(system.state),
            "action": _limits(Space.from_description(self.task["action"])) != _limits(system.action),
            "exogenous": (exogenous and exogenous.names) != (system.exogenous and system.exogenous.names),
            "dt": self.task["dt"] != system.dt,
            "log": bool(self.log) and (self.task.get("log") or {}) != (task.get("log") or {}),
        }
        if key := next((key for key, differs in differences.items() if differs), None):
            raise self._other_task(key, task)

    def inferred(self, task: Settings) -> Inferred:
        """An open task, with what this run inferred in the place of what is missing."""
        given = without_nones(task)
        theirs = self.task.get("plant") or {}
        if theirs.get("id") != task["plant"].get("id"):
            raise self._other_task("plant", task)
        settings = {
            key: self.task[key] for key in ("name", "state", "action", "dt", "episode_steps") if key in self.task
        }
        if is_learned(given.setdefault("cost", {"name": LEARNED})):
            settings |= {key: {"name": LEARNED} for key in ("action_cost", "goal") if is_learned(self.task.get(key))}
            settings |= {key: self.task[key] for key in ("temperature",) if key in self.task}
        trial = without_nones(given.get("trial", {}))
        if TARGET not in trial:
            keys = ("steps", "episodes", *["termination", "success_above"] * (not {"success", "hold"} & {*trial}))
            trial = {key: value for key, value in (self.task.get("trial") or {}).items() if key in keys} | trial
        observation = task["plant"].get("observation") or theirs.get("observation")
        settings |= given | {"plant": {**task["plant"], "observation": observation}, "trial": trial}
        if not learns_objective(settings):
            return Inferred(settings, None, None, {})
        if not learns_objective(self.task):
            raise InputError(
                f"the run in {self.folder} did not learn the reward, so with {self._key} task.cost is needed"
            )
        if is_learned(settings["cost"]) and settings["cost"] not in ({"name": LEARNED}, self.task.get("cost")):
            raise InputError(f"with {self._key}, the learned cost is that of the run, and takes no settings")
        return Inferred(settings, Objective.load(self.folder / OBJECTIVE), None, {})

    def data(self) -> Transitions | None:
        return Transitions.load(self.folder / DATA) if self.metrics.get("model", {}).get("steps") else None

    def model(self, own: Models | None, system: System) -> nn.Module:
        """`own` is the present settings' model, if that is the user's code."""
        if (data := self.data()) is None:
            raise InputError(f"the run in {self.folder} learned no model, since its model was given by equations")
        try:
            controller = load(self.folder, model=own)
        except OwnModelError as error:
            raise InputError(f"the run in {self.folder} has a model of your own; name that as the model too") from error
        assert isinstance(controller, Controller)
        model = controller.model.inner
        assert isinstance(model, nn.Module)
        if isinstance(model, LearnedModel):
            model.remember_states(learnable_part(system, data))
            model.lags = getattr(controller.estimator, "lags", False)
        elif isinstance(model, Process):
            if model.memory.system != system.system:
                raise InputError(
                    f"the model in {self.folder} has memory, so it keeps its ranges, set-points and slew limits; "
                    "to change those, use data.from_run"
                )
            has_surrogate = (self.folder / SURROGATE).exists()
            starts = read_surrogate(self.folder / SURROGATE, system).starts if has_surrogate else data.typical_starts()
            model.data_starts = starts
        return model

    def _other_task(self, key: str, task: Settings) -> InputError:
        theirs, ours = self.task.get(key), task.get(key)
        if key == "plant":  # only where they differ
            one, other = _plant(self.task), _plant(task)
            names = [name for name in {**one, **other} if one.get(name) != other.get(name)]
            theirs, ours = ({name: each[name] for name in names if name in each} for each in (one, other))
        return InputError(
            f"{self._key} names a run that was made for another task: its {key} is {theirs}, and this task's is {ours}"
        )


def _limits(actions: Space) -> list[object]:
    return [actions.names, *((axis.low, axis.high, getattr(axis, "values", None)) for axis in actions.axes)]


def _plant(task: Settings) -> dict[str, object]:
    return dict(flattened(task.get("plant") or {}))
