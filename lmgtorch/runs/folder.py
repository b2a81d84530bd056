"""The folder of a run, a sweep or an evaluation, as its one writer sees it.

Its record (`run.json`, `sweep.json` or `evaluation.json`) is written first and marked finished last. Results that are
there already are replaced only once the new ones are complete. Until then the new ones lie in a hidden subfolder. Once
they are finished there they count, and if their writer is killed while it moves them in, the next one completes that.
Files that lmgtorch does not write are never touched.
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from lmgtorch.errors import FileError
from lmgtorch.runs.files import (
    CONTROLLER,
    FORMAT_VERSION,
    METRICS,
    RECORDS,
    RESULTS,
    STAGING,
    c_files,
    is_finished,
    members,
    outputs,
    record_in,
)
from lmgtorch.runs.lock import locked
from lmgtorch.solvers.checkpoint import PATTERN as CHECKPOINTS
from lmgtorch.storage import PARTIALS, write_atomically, write_json

Kind = Literal["run", "sweep", "evaluation"]


class OutputFolder:
    """Claims `path`. Write the results into `work`, then call `finish` or `fail`.

    Args:
        record: Goes into the record file. Its `overrides` tell the same command from another, and `in_sweep`, the
            folder's path within its sweep, makes it a member.
        trains: Whether the results hold controllers. Those that do not may never replace those that do.
    """

    def __init__(self, path: Path, kind: Kind, record: Mapping[str, Any], *, overwrite: bool, trains: bool) -> None:
        self.path, self.record = path, {"format_version": FORMAT_VERSION, "status": "running", **record}
        self._kind, self._record_name = kind, f"{kind}.json"
        with ExitStack() as claim:
            claim.enter_context(locked(path))
            try:
                self._claim(overwrite=overwrite, trains=trains)
            except OSError as error:
                raise FileError(f"cannot start in {path}: {error.strerror}") from error
            self._lock = claim.pop_all()

    @property
    def replaces(self) -> bool:
        return self.work != self.path

    def finish(self) -> None:
        with self._lock:
            self._write_record(status="finished")
            _move_in(self.path)
            self.work = self.path

    def fail(self, reason: str) -> None:
        """Record the reason. A replacement that has no result or checkpoint to lose is dropped instead."""
        with self._lock:
            if self.replaces and not any(any(self.work.rglob(name)) for name in (CONTROLLER, METRICS, CHECKPOINTS)):
                _discard(self.work)
            else:
                self._write_record(status="failed", error=reason)

    def release(self) -> None:
        """Leave it unfinished, as a kill would."""
        self._lock.close()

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

    def _claim(self, *, overwrite: bool, trains: bool) -> None:
        path = self.path
        for job in (*members(path), *members(path / STAGING)):  # on a cluster, jobs outlive the sweep that began them
            with locked(job):
                pass
        _move_in(path)
        held, found, is_again = outputs(path), record_in(path), self._is_same_command(path)
        held += [path / name for name in c_files(self.record) if (path / name).exists()]
        if not trains and any(file.name in ("run.json", CONTROLLER) for file in held):
            raise FileError(f"{path} holds a trained run, which an evaluation never alters; choose another folder")
        if "in_sweep" in self.record and found.get("in_sweep") == self.record["in_sweep"] and not is_again:
            raise FileError(f"another job of this sweep wrote {path}; give each its own hydra.sweep.subdir")
        is_unfinished = found.get("status") in ("running", "failed")
        results = (*RESULTS, *c_files(found), *c_files(self.record))
        has_results = any(file.name in results for file in held) or bool(held and not is_unfinished)
        has_progress = is_unfinished and not is_again and any(path.rglob(CHECKPOINTS))
        may_replace = overwrite or (is_again and (is_unfinished or "in_sweep" in self.record))
        if (has_results or has_progress) and not may_replace:
            what = next((f"a {name.removesuffix('.json')}" for name in RECORDS if path / name in held), held[0].name)
            overrides = " ".join(map(str, found.get("overrides", ())))
            resume = f". It is unfinished, and these overrides go on with it: {overrides}" * bool(
                is_unfinished and overrides
            )
            raise FileError(
                f"{path} already holds {what}; choose another folder, or pass overwrite=true to replace it{resume}"
            )
        self.work = path / STAGING if has_results and not self._goes_on_in(path) else path
        # Only the same command has a use for an unfinished replacement's checkpoints or jobs.
        if (path / STAGING).exists() and not (self.replaces and self._is_same_command(self.work)):
            _discard(path / STAGING)
        self.work.mkdir(exist_ok=True)
        stale = [] if self._goes_on_in(self.work) else outputs(self.work)
        # Records go last, and ours is written over, so that the other files are always known to be ours.
        _remove([file for file in stale if file.name not in RECORDS], self.work)
        _remove(
            _deepest_first({file for file in stale if file.name in RECORDS} - {self.work / self._record_name}),
            self.work,
        )
        self._write_record()
        _remove([*path.glob(PARTIALS)], path)

    def _is_same_command(self, folder: Path) -> bool:
        found = record_in(folder)
        is_same = all(found.get(key) == self.record.get(key) for key in ("overrides", "in_sweep"))
        return is_same and (folder / self._record_name).exists()

    def _goes_on_in(self, folder: Path) -> bool:
        """A sweep that is started again keeps the jobs that it has."""
        return self._kind == "sweep" and self._is_same_command(folder) and not is_finished(folder)

    def _write_record(self, **changes: str) -> None:
        self.record.update(changes)
        write_json(self.work / self._record_name, self.record)


def _move_in(path: Path) -> None:
    """Replace the folder's results by a finished replacement, if it has one. This may be repeated from any point."""
    if not is_finished(staged := path / STAGING):
        return
    new = {path / file.relative_to(staged): file for file in outputs(staged)}
    with ExitStack() as locks:
        for job in {target.parent for target in new} - {path}:
            locks.enter_context(locked(job))
        _replace(path, new)
    _discard(staged)


def _replace(path: Path, new: Mapping[Path, Path]) -> None:
    records = _deepest_first({target for target in new if target.name in RECORDS})
    old = {file for folder in {target.parent for target in new} for file in outputs(folder)}
    old |= {partial for folder in {file.parent for file in old} for partial in folder.glob(PARTIALS)}
    # While the files are mixed, no record says that they are finished.
    for record in reversed(_deepest_first({*records, *(file for file in old if file.name in RECORDS)})):
        if record.exists():
            write_json(record, {"format_version": FORMAT_VERSION, **record_in(record.parent), "status": "running"})
    # Records and metrics go last, since they say which of the other files are ours.
    _remove(sorted(_deepest_first(old - {*new}), key=lambda file: (file.name in RECORDS, file.suffix == ".json")), path)
    for target in (*(each for each in new if each not in records), *records):
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, new[target].read_bytes())


def _deepest_first(files: set[Path]) -> list[Path]:
    return sorted(files, key=lambda file: (-len(file.parts), file))


def _discard(staged: Path) -> None:
    """Its record goes first, so that what a kill leaves of it is never used."""
    for name in RECORDS:
        (staged / name).unlink(missing_ok=True)
    shutil.rmtree(staged)


def _remove(files: list[Path], root: Path) -> None:
    for file in files:
        file.unlink()
        for folder in file.relative_to(root).parents[:-1]:
            with suppress(OSError):  # stays if anything is left in it
                (root / folder).rmdir()
