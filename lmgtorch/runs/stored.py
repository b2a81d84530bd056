"""Open what a finished run stored."""

import os
from pathlib import Path
from typing import Any

from lmgtorch.archive import read_archive
from lmgtorch.control.controller import Controller
from lmgtorch.control.file import read_contents
from lmgtorch.dynamics.frozen import Models
from lmgtorch.errors import FileError, InputError
from lmgtorch.runs.files import CONTROLLER, current, members, read_record
from lmgtorch.tabular.controller import KIND as TABULAR
from lmgtorch.tabular.controller import TabularController


def load(path: str | os.PathLike[str], *, model: Models | None = None) -> Controller | TabularController:
    """A saved controller, on the CPU, from its file or its run's folder. No code from the file is run.

    Args:
        model: Needed if the controller was solved on your own module or function. A copy of a module
            gets the stored weights, and either kind is checked against stored outputs.
    """
    location = Path(path).expanduser()
    if location.is_dir():
        finished_record(location := current(location))
        location /= CONTROLLER
    document, tensors = read_archive(location)
    if document.get("kind") != TABULAR:
        return Controller(read_contents(location, document, tensors, model))
    if model is not None:
        raise InputError(f"{location} holds a tabular controller, which takes no model")
    return TabularController.from_archive(location, document, tensors)


def finished_record(folder: Path) -> dict[str, Any]:
    """The `run.json` of a finished run, as plain data."""
    if (folder / "sweep.json").is_file():
        example = next(iter(members(folder)), folder / "0")
        raise FileError(f"{folder} holds a sweep; name one of its runs, such as {example}")
    if not (folder / "run.json").is_file():
        raise FileError(
            f"{folder} is not a run's folder: {'it has no run.json' if folder.exists() else 'it does not exist'}"
        )
    record = read_record(folder / "run.json")
    if record.get("status") != "finished":
        reason = f"failed ({record.get('error')})" if record.get("status") == "failed" else "is unfinished"
        raise FileError(f"the run in {folder} {reason}; train it again")
    if not isinstance(record.get("config"), dict):
        raise FileError(f"{folder / 'run.json'} is damaged: it holds no configuration")
    return record


def task_of(record: dict[str, Any]) -> Any:
    """The settings of a run's task, with whatever was inferred."""
    return record.get("inferred_task") or record["config"].get("task")
