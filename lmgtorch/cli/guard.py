"""Guard the output folder, a sweep's as a whole. Hydra writes there before a job could object, hence a callback."""

import sys
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, flag_override

from lmgtorch import checks
from lmgtorch.cli.command import AT_EXIT, print_error
from lmgtorch.cli.job import FAILURE_PREFIX
from lmgtorch.errors import FileError, LmgError
from lmgtorch.runs.files import members
from lmgtorch.runs.folder import OutputFolder


class FolderGuard(Callback):
    """Hydra turns a callback's exception into a warning, so these methods exit instead."""

    def __init__(self, trains: bool) -> None:
        self.trains = trains

    def __getstate__(self) -> dict[str, bool]:
        """A launcher sends a copy to each job, which has no use for the sweep's folder and cannot have its lock."""
        return {"trains": self.trains}

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            Path(str(config.hydra.run.dir)).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            print_error(f"cannot make the folder {config.hydra.run.dir}: {error.strerror}")
            sys.exit(1)

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            path = Path(str(config.hydra.sweep.dir)).absolute()
            layout = [each for each in config.hydra.overrides.hydra if "hydra.sweep.subdir" in each]
            record = {"overrides": [*map(str, config.hydra.overrides.task), *layout]}
            self.folder = OutputFolder(
                path, "sweep", record, overwrite=checks.flag("overwrite", config.overwrite), trains=self.trains
            )
        except (LmgError, OSError) as error:
            print_error(error)
            sys.exit(1)
        AT_EXIT.callback(self.folder.release)  # Hydra calls nothing if a sweep stops early
        for mark in self.folder.work.glob(f"{FAILURE_PREFIX}*"):  # left by a sweep that was killed
            mark.unlink()
        # Each job composes its configuration again from the overrides, so the folder goes there too.
        # Naming it also stops a default that depends on the job's settings from scattering the jobs.
        with flag_override(config.hydra, "readonly", False):
            config.hydra.sweep.dir = str(self.folder.work)
            config.hydra.overrides.hydra.append(
                f"hydra.sweep.dir={QuotedString(str(self.folder.work), Quote.single).with_quotes()}"
            )

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            self._end_sweep()
        except (LmgError, OSError) as error:
            print_error(error)
            sys.exit(1)

    def _end_sweep(self) -> None:
        marks = list(self.folder.work.glob(f"{FAILURE_PREFIX}*"))
        failed = sorted(int(mark.name.removeprefix(FAILURE_PREFIX)) for mark in marks)
        for mark in marks:
            mark.unlink()
        records = members(self.folder.work).values()
        self.folder.record["jobs"] = [record["in_sweep"] for record in records]
        finished = sum(record.get("status") == "finished" and not record.get("failures") for record in records)
        if not failed and finished < len(records):
            self.folder.release()
            raise FileError(f"some jobs in {self.folder.work} did not finish; give the same command again")
        if not failed:
            self.folder.finish()
            print(f"\nAll {finished} jobs finished. Files: {self.folder.path}")
            return
        reason = f"{len(failed)} of {len(failed) + finished} jobs failed ({', '.join(map(str, failed))})"
        self.folder.fail(reason)
        kept = f"; what {self.folder.path} held is unchanged" if self.folder.replaces else ""
        others = f"; the others are in {self.folder.work}" if finished else ""
        print_error(f"{reason}{kept}{others}")
        sys.exit(1)
