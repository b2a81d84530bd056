"""The one place where a task's kind, continuous or tabular, decides what runs and which keys apply."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from lmgtorch.errors import InputError
from lmgtorch.pipeline import evaluation, gridworld, training
from lmgtorch.pipeline.results import Ending
from lmgtorch.pipeline.settings import Settings
from lmgtorch.report.progress import Progress
from lmgtorch.runs.stored import finished_record

_CONTINUOUS_ONLY = ("model", "solver", "data", "device", "export", "table_resolution")


def applicable(settings: Settings, overridden: Sequence[str]) -> Settings:
    """The settings that apply. The others have defaults too, so only the overridden keys tell what was asked for."""
    unused: tuple[str, ...]
    if _is_tabular(settings):
        unused, reason = _CONTINUOUS_ONLY, "to a tabular task"
    elif isinstance(data := settings.get("data"), Mapping) and data.get("path") is not None:
        unused, reason = ("data.steps", "data.rounds", "data.episode_steps"), "with data.path"
    else:
        unused, reason = ("data.held_out",), "without data.path"
    for key in overridden:
        if key in unused or key.partition(".")[0] in unused:
            raise InputError(f"{key} does not apply {reason}")
    return {key: value for key, value in settings.items() if key not in unused}


def train(settings: Settings, folder: Path, progress: Progress) -> Ending:
    """Write a run's files into `folder`."""
    return (gridworld.train if _is_tabular(settings) else training.train)(settings, folder, progress)


def evaluate(settings: Settings, folder: Path, progress: Progress, own_folders: Sequence[str] = ()) -> Ending:
    """Write an evaluation's files into `folder`."""
    request = evaluation.request(settings)
    run = Path(str(request.run)).expanduser()
    record = finished_record(run)
    if _is_tabular(record["config"]):
        return gridworld.evaluate(run, record["config"], settings, folder, progress)
    return evaluation.evaluate(run, record, settings, folder, progress, own_folders)


def _is_tabular(settings: Settings) -> bool:
    task = settings.get("task")
    kind = task.get("kind", "continuous") if isinstance(task, Mapping) else "continuous"
    if kind not in ("continuous", "tabular"):
        raise InputError(f"task.kind must be continuous or tabular, not {kind!r}")
    return bool(kind == "tabular")
