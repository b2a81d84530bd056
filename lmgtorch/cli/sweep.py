"""Guard a sweep's folder as a whole. Hydra writes there before any job could object, so this is a callback."""

import sys
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, flag_override

from lmgtorch.cli.job import print_error, wants_overwrite
from lmgtorch.errors import LmgError
from lmgtorch.runs.folder import OutputFolder, members


class SweepGuard(Callback):
    """Hydra turns a callback's exception into a warning, so these methods exit instead."""

    def __init__(self, trains: bool) -> None:
        self.trains = trains

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            path = Path(str(config.hydra.sweep.dir)).absolute()
            self.folder = OutputFolder(path, "sweep", {}, overwrite=wants_overwrite(config), trains=self.trains)
        except (LmgError, OSError) as error:
            print_error(error)
            sys.exit(1)
        # Each job composes its configuration again from the overrides, so the folder goes there too.
        # Naming it also stops a default that depends on the job's settings from scattering the jobs.
        with flag_override(config.hydra, "readonly", False):
            config.hydra.sweep.dir = str(self.folder.work)
            config.hydra.overrides.hydra.append(
                f"hydra.sweep.dir={QuotedString(str(self.folder.work), Quote.single).with_quotes()}"
            )

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        jobs = members(self.folder.work)
        failed = [record["in_sweep"] for record in jobs.values() if record.get("status") != "finished"]
        if not failed:
            self.folder.finish()
            print(f"\nAll {len(jobs)} jobs finished. Files: {self.folder.path}")
            return
        reason = f"{len(failed)} of {len(jobs)} jobs failed ({', '.join(failed)})"
        self.folder.fail(reason)
        kept = f"; what {self.folder.path} held is unchanged" if self.folder.replaces else ""
        others = f"; the others are in {self.folder.work}" if len(failed) < len(jobs) else ""
        print_error(f"{reason}{kept}{others}")
        sys.exit(1)
