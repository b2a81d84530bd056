"""Which files in a folder are lmgtorch's, and what its records say."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lmgtorch.control.c.source import PREFIX, file_names
from lmgtorch.errors import FileError, InputError
from lmgtorch.storage import read_json, require_version

FORMAT_VERSION = 1
CONTROLLER, METRICS, REPORT, DATA = "controller.safetensors", "metrics.json", "report.html", "data.npz"
SURROGATE, LAYOUT, ONNX = "stand_in.safetensors", "grid.layout", "controller.onnx"
INFERRED_TASK, OBJECTIVE = "inferred_task.yaml", "objective.safetensors"
COMPARISON_PICTURES = "comparison-*.png"
STAGING = ".replacement"
RECORDS = ("run.json", "sweep.json", "evaluation.json")
RESULTS = (CONTROLLER, METRICS, DATA, ONNX, *file_names(PREFIX))
_OUTPUTS = (
    *RECORDS,
    *RESULTS,
    *(REPORT, SURROGATE, LAYOUT, INFERRED_TASK, OBJECTIVE),
    *("multirun.yaml", "events.out.tfevents.*"),
)


def read_record(path: Path) -> dict[str, Any]:
    record = read_json(path)
    require_version(record.get("format_version"), FORMAT_VERSION, path)
    return record


def record_in(folder: Path) -> dict[str, Any]:
    """Of whichever kind it has. Empty if it has none, or a damaged one."""
    for name in RECORDS:
        with suppress(FileError):
            return read_record(folder / name)
    return {}


def is_finished(folder: Path) -> bool:
    return record_in(folder).get("status") == "finished"


def current(folder: Path) -> Path:
    """Where a folder's results are to be read. A finished replacement counts, even if it has not been moved in yet."""
    for outer in (folder, *folder.parents):
        if is_finished(outer / STAGING) and (staged := outer / STAGING / folder.relative_to(outer)).is_dir():
            return staged
    return folder


def members(sweep: Path) -> dict[Path, dict[str, Any]]:
    """The folders that a sweep's jobs wrote, with their records. Other runs may lie there too."""
    found = {}
    for file in sorted([*sweep.rglob("run.json"), *sweep.rglob("evaluation.json")]):
        with suppress(FileError):
            record = read_record(file)
            if record.get("in_sweep") == file.parent.relative_to(sweep).as_posix():
                found[file.parent] = record
    return found


def c_files(record: Mapping[str, Any]) -> tuple[str, ...]:
    """The names that its C export has, or would have."""
    with suppress(InputError):  # the run itself reports a bad prefix
        return file_names(record.get("c_prefix", PREFIX))
    return ()


def outputs(path: Path) -> list[Path]:
    folders = {path, *(members(path) if (path / "sweep.json").exists() else ())}
    named = [
        file
        for folder in sorted(folders)
        for pattern in dict.fromkeys((*_OUTPUTS, *c_files(record_in(folder))))
        for file in folder.glob(pattern)
    ]
    return named + [picture for file in named if file.name == METRICS for picture in _listed_pictures(file)]


def _listed_pictures(metrics: Path) -> list[Path]:
    """A user's own pictures may be named alike, so only those that the metrics list are ours."""
    pictures = list(metrics.parent.glob(COMPARISON_PICTURES))
    with suppress(FileError, TypeError):
        listed = read_json(metrics).get("pictures", []) if pictures else []
        return [picture for picture in pictures if picture.name in listed]
    return []
