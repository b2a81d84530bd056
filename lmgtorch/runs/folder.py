"""The folder of a run, a sweep or an evaluation.

Its record (`run.json`, `sweep.json` or `evaluation.json`) is written first and marked finished last.
Results already there are refused or, with `overwrite`, replaced once the new ones are complete. Until then
the new ones lie in a hidden subfolder. Files that lmgtorch does not write are never touched.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import psutil

from lmgtorch.errors import FileError
from lmgtorch.export.c_source import HEADER, SOURCE
from lmgtorch.solvers.checkpoint import PATTERN as CHECKPOINTS
from lmgtorch.storage import read_json, require_version, write_json

Kind = Literal["run", "sweep", "evaluation"]

FORMAT_VERSION = 1
CONTROLLER, METRICS, REPORT, DATA = "controller.safetensors", "metrics.json", "report.html", "data.npz"
SURROGATE, LAYOUT, ONNX = "stand_in.safetensors", "grid.layout", "controller.onnx"
INFERRED_TASK, OBJECTIVE = "inferred_task.yaml", "objective.safetensors"
COMPARISON_PICTURES = "comparison-*.png"
STAGING = ".replacement"
_RECORDS = ("run.json", "sweep.json", "evaluation.json")
_EXPORTS = (ONNX, HEADER, SOURCE)
_OUTPUTS = (
    *_RECORDS,
    *_EXPORTS,
    CONTROLLER,
    METRICS,
    REPORT,
    DATA,
    SURROGATE,
    LAYOUT,
    INFERRED_TASK,
    OBJECTIVE,
    "multirun.yaml",
    "events.out.tfevents.*",
)


class OutputFolder:
    """Claims `path`. Write the results into `work`, then call `finish` or `fail`.

    Args:
        record: Goes into the record file. `in_sweep`, the folder's path within its sweep, makes it a member.
        trains: Whether the results hold controllers. Those that do not may never replace those that do.
    """

    def __init__(self, path: Path, kind: Kind, record: Mapping[str, Any], *, overwrite: bool, trains: bool) -> None:
        self.path, self.record = path, {"format_version": FORMAT_VERSION, "status": "running", **record}
        self._record_name = f"{kind}.json"
        held = _outputs(path)
        if not trains and any(file.name in ("run.json", CONTROLLER) for file in held):
            raise FileError(f"{path} holds a trained run, which an evaluation never alters; choose another folder")
        resumes = _was_stopped_while_solving(path, held, record)
        if (
            not resumes
            and "in_sweep" in record
            and any(_field(file, "in_sweep") == record["in_sweep"] for file in held)
        ):
            raise FileError(f"another job of this sweep wrote {path}; give each its own hydra.sweep.subdir")
        occupied = bool(held) and not resumes and not _left_by_a_failure(path, held)
        if occupied and not overwrite:
            what = next((f"a {name.removesuffix('.json')}" for name in _RECORDS if path / name in held), held[0].name)
            raise FileError(f"{path} already holds {what}; choose another folder, or pass overwrite=true to replace it")
        self.work = path / STAGING if occupied else path
        try:
            _remove(_outputs(self.work), self.work)
            self.work.mkdir(parents=True, exist_ok=True)
            (self.work / self._record_name).touch(exist_ok=False)  # of two that start at once, one loses here
        except OSError as error:
            raise FileError(f"cannot start in {self.work}: {error.strerror}") from error
        self._write_record()

    @property
    def replaces(self) -> bool:
        return self.work != self.path

    def finish(self) -> None:
        if self.replaces:
            self._move_in()
        self._write_record(status="finished")

    def fail(self, reason: str) -> None:
        """Record the reason. A replacement that has no controller or checkpoint to lose is dropped instead."""
        if self.replaces and not any(any(self.work.rglob(name)) for name in (CONTROLLER, CHECKPOINTS)):
            shutil.rmtree(self.work)
        else:
            self._write_record(status="failed", error=reason)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Gives `work`, and finishes or fails as the block does."""
        try:
            yield self.work
        except BaseException as error:
            with suppress(OSError, FileError):  # a full disk must not hide the first error
                self.fail(str(error) or type(error).__name__)
            raise
        self.finish()

    def _write_record(self, **changes: str) -> None:
        self.record.update(changes)
        writer = {"writer": [os.getpid(), psutil.Process().create_time()]} if self.record["status"] == "running" else {}
        write_json(self.work / self._record_name, self.record | writer)

    def _move_in(self) -> None:
        new = {self.path / file.relative_to(self.work): file for file in _outputs(self.work)}
        old = {file for folder in {target.parent for target in new} for file in _outputs(folder)}
        # The record goes first and still says "running", so a half-replaced folder never passes for finished.
        for target in sorted(new, key=lambda file: file != self.path / self._record_name):
            target.parent.mkdir(parents=True, exist_ok=True)
            new[target].replace(target)
        _remove([file for file in old if file not in new], self.path)
        shutil.rmtree(self.work)
        self.work = self.path


def read_record(path: Path) -> dict[str, Any]:
    record = read_json(path)
    require_version(record.get("format_version"), FORMAT_VERSION, path)
    return record


def members(sweep: Path) -> dict[Path, dict[str, Any]]:
    """The folders that a sweep's jobs wrote, with their records. Other runs may lie there too."""
    found = {}
    for file in sorted([*sweep.rglob("run.json"), *sweep.rglob("evaluation.json")]):
        with suppress(FileError):
            record = read_record(file)
            if record.get("in_sweep") == file.parent.relative_to(sweep).as_posix():
                found[file.parent] = record
    return found


def _outputs(path: Path) -> list[Path]:
    folders = {path, *(members(path) if (path / "sweep.json").exists() else ())}
    named = [file for folder in sorted(folders) for pattern in _OUTPUTS for file in folder.glob(pattern)]
    return named + [picture for file in named if file.name == METRICS for picture in _listed_pictures(file)]


def _listed_pictures(metrics: Path) -> list[Path]:
    """A user's own pictures may be named alike, so only those that the metrics list are ours."""
    pictures = list(metrics.parent.glob(COMPARISON_PICTURES))
    with suppress(FileError, TypeError):
        listed = read_json(metrics).get("pictures", []) if pictures else []
        return [picture for picture in pictures if picture.name in listed]
    return []


def _left_by_a_failure(path: Path, held: list[Path]) -> bool:
    """Whether the folder holds only the trace of an attempt that produced nothing, so that a retry may have it."""
    if any(file.name in (CONTROLLER, METRICS, DATA, *_EXPORTS) for file in held):
        return False
    return any(_field(file, "status") == "failed" for file in held if file.parent == path)


def _was_stopped_while_solving(path: Path, held: list[Path], record: Mapping[str, Any]) -> bool:
    """Whether the same command left a checkpoint here, and is no longer running."""
    file = path / "run.json"
    if not any(path.glob(CHECKPOINTS)) or path / CONTROLLER in held or _field(file, "status") == "finished":
        return False
    match _field(file, "writer"):
        case [int(process), started]:
            with suppress(psutil.Error):
                writer = psutil.Process(process)
                if writer.create_time() == started and writer.status() != psutil.STATUS_ZOMBIE:
                    return False
    return _field(file, "overrides") == record.get("overrides")


def _field(file: Path, name: str) -> object:
    """A field of a record; None for any other file, or a damaged one."""
    with suppress(FileError):
        return read_record(file).get(name) if file.name in _RECORDS else None
    return None


def _remove(files: list[Path], root: Path) -> None:
    for file in files:
        file.unlink()
        for folder in file.relative_to(root).parents[:-1]:
            with suppress(OSError):  # stays if anything is left in it
                (root / folder).rmdir()
