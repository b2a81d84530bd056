"""Which files in a folder are lmgtorch's, and what its records say."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from lmgtorch.control.c.source import PREFIX, file_names
from lmgtorch.errors import FileError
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


def outputs(path: Path) -> list[Path]:
    folders = {path, *(members(path) if (path / "sweep.json").exists() else ())}
    named = [file for folder in sorted(folders) for pattern in _OUTPUTS for file in folder.glob(pattern)]
    return named + [each for file in named if file.name == METRICS for each in _listed_files(file) if each not in named]


def _listed_files(metrics: Path) -> list[Path]:
    """A user's own pictures and C files may be named alike, so only those that the metrics list are ours."""
    found = [file for pattern in (COMPARISON_PICTURES, "*_controller.[ch]") for file in metrics.parent.glob(pattern)]
    with suppress(FileError, TypeError, AttributeError):
        said = read_json(metrics) if found else {}
        listed = [*said.get("pictures", ()), *said.get("export", {}).get("c", {}).get("files", ())]
        return [file for file in found if file.name in listed]
    return []
