"""The one place where a task's kind, continuous or tabular, decides what runs and which keys apply."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lmgtorch.alpha_search import AUTO
from lmgtorch.config.build import has_own_code
from lmgtorch.config.settings import Settings, call
from lmgtorch.errors import InputError
from lmgtorch.pipeline import gridworld, training
from lmgtorch.pipeline.comparison import compare
from lmgtorch.pipeline.evaluation import ContinuousRun
from lmgtorch.pipeline.request import Request, StoredRun
from lmgtorch.pipeline.results import Ending
from lmgtorch.report.progress import Progress
from lmgtorch.runs.files import current
from lmgtorch.runs.stored import finished_record
from lmgtorch.runs.sweep import is_sweep
from lmgtorch.storage import flattened

_CONTINUOUS_ONLY = (
    "model",
    "solver",
    "min_share",
    "memory",
    "offset_free",
    "data",
    "device",
    "table_resolution",
    "auto.refits",
    "auto.episodes",
)
_COLLECTING = ("data.steps", "data.rounds", "data.episode_steps", "data.action_share")


def applicable(settings: Settings, overridden: Sequence[str], *, in_sweep: bool) -> Settings:
    """The settings that apply. The others have defaults too, so only the overridden keys tell what was asked for."""
    unused: tuple[str, ...]
    given = dict(flattened(settings))
    if _is_tabular(settings):
        unused, reason = _CONTINUOUS_ONLY, "to a tabular task"
    elif "model.from_run" in given:
        is_own = has_own_code(settings["model"])
        if "model" in overridden and not _is_as_before("model.name", given) and not is_own:
            raise InputError(
                "model does not apply with model.from_run; to fit it to that run's data, use data.from_run"
            )
        of_model = [] if is_own else [key for key in given if key.startswith("model.") and key != "model.from_run"]
        unused, reason = (*_COLLECTING, "data.held_out", *of_model), "with model.from_run"
    elif source := next((key for key in ("data.path", "data.from_run") if key in given), None):
        unused, reason = _COLLECTING, f"with {source}"
    else:
        unused, reason = ("data.held_out",), "without data.path"
    for key in (key for key in overridden if not _is_as_before(key, given)):
        if key in unused or key.partition(".")[0] in unused:
            raise InputError(f"{key} does not apply {reason}")
        if key.partition(".")[0] == AUTO and settings.get("alpha") != AUTO and not in_sweep:  # which may have both
            raise InputError(f"{key} does not apply without alpha={AUTO}")
    return {key: value for key, value in settings.items() if key not in unused}


def _is_as_before(key: str, given: Settings) -> bool:
    """A command that reuses a run may repeat how that run collected and fitted."""
    folder = given.get("model.from_run") or given.get("data.from_run")
    if folder is None or not key.startswith(("model.", "data.")):
        return False
    before = finished_record(current(Path(str(folder)).expanduser()))["config"]
    return dict(flattened(before)).get(key) == given.get(key)


def train(settings: Settings, folder: Path, progress: Progress) -> Ending:
    """Write a run's files into `folder`."""
    return (gridworld.train if _is_tabular(settings) else training.train)(settings, folder, progress)


def evaluate(settings: Settings, folder: Path, progress: Progress, own_folders: Sequence[str] = ()) -> Ending:
    """Write an evaluation's files into `folder`."""
    asked = call("config", Request, settings)

    def reopen(run: Path, record: dict[str, Any]) -> StoredRun:
        if _is_tabular(record["config"]):
            return gridworld.GridRun(run, record["config"], asked)
        return ContinuousRun(run, record, asked, own_folders)

    if is_sweep(asked.folder):
        return compare(asked, reopen, settings, folder, progress)
    return reopen(asked.folder, finished_record(asked.folder)).evaluate(settings, folder, progress)


def _is_tabular(settings: Settings) -> bool:
    task = settings.get("task")
    kind = task.get("kind", "continuous") if isinstance(task, Mapping) else "continuous"
    if kind not in ("continuous", "tabular"):
        raise InputError(f"task.kind must be continuous or tabular, not {kind!r}")
    return bool(kind == "tabular")
