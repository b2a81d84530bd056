"""Run one Hydra job in its own folder, and turn lmgtorch's errors into messages."""

import json
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import lmgtorch
from lmgtorch import checks
from lmgtorch.cli.command import print_error
from lmgtorch.cli.own_configs import own_folders, require_none_hidden
from lmgtorch.config.settings import Settings
from lmgtorch.errors import InputError, LmgError
from lmgtorch.pipeline.kinds import applicable
from lmgtorch.pipeline.results import Ending
from lmgtorch.report.progress import Progress
from lmgtorch.runs.files import METRICS, REPORT, STAGING, record_in
from lmgtorch.runs.folder import Kind, OutputFolder
from lmgtorch.storage import read_json

# A job may run in another process, and may have no folder of its own, so it marks a failure in the sweep's.
FAILURE_PREFIX = ".failed-job-"

Work = Callable[[Settings, Path, Progress], Ending]


def run_job(config: DictConfig, kind: Kind, work: Work) -> None:
    hydra = HydraConfig.get()
    path, in_sweep = Path(hydra.runtime.output_dir), hydra.mode == RunMode.MULTIRUN
    sweep, progress = Path(hydra.runtime.cwd, str(hydra.sweep.dir)), Progress()
    overrides = [str(override) for override in OmegaConf.to_container(hydra.overrides.task) or ()]
    record: dict[str, Any] = {
        "versions": {"lmgtorch": lmgtorch.__version__, "torch": str(torch.__version__)},
        "threads": torch.get_num_threads(),
        "overrides": overrides,
        "c_prefix": str(config.c_prefix),  # it says which C files are the run's own, from before they are written
    }
    if in_sweep:
        record["in_sweep"] = Path(os.path.relpath(path, sweep)).as_posix()
    overridden = [override.lstrip("+").partition("=")[0] for override in overrides]
    if (
        in_sweep
        and kind == "run"
        and _is_done(path, record, lambda: applicable(_plain_settings(config), overridden, in_sweep=True))
    ):
        print(f"This job has finished already: {path}", flush=True)
        return
    try:
        folder = OutputFolder(
            path, kind, record, overwrite=checks.flag("overwrite", config.overwrite), trains=kind == "run"
        )
        with folder.writing() as destination:
            require_none_hidden(hydra)
            plain = _plain_settings(config)
            settings, code_folders = applicable(plain, overridden, in_sweep=in_sweep), own_folders(hydra)
            sys.path[:0] = code_folders
            folder.record.update(config=settings, code_folders=code_folders, seconds=progress.seconds)
            summary, failures, task = work(settings, destination, progress)
            folder.record |= {key: each for key, each in (("inferred_task", task), ("failures", failures)) if each}
    except (LmgError, OSError) as error:
        _fail(error, sweep if in_sweep else None)
        return
    except KeyboardInterrupt:
        print_error("interrupted")
        sys.exit(130)
    except Exception:
        if not in_sweep:
            raise
        _fail(traceback.format_exc(), sweep)  # a fault in the user's code, or in ours, must not end the sweep
        return
    final = Path(*(part for part in path.parts if part != STAGING))
    shown = final.relative_to(Path.cwd()) if final.is_relative_to(Path.cwd()) else final
    print(f"\n{summary}\n\nFiles:  {shown}\nReport: {shown / REPORT}", flush=True)
    if failures:
        _fail("\n".join(failures), sweep if in_sweep else None)


def _is_done(path: Path, record: Settings, settings: Callable[[], Settings]) -> bool:
    """Whether an earlier start of the sweep finished this job, with the same settings and logs."""
    found = record_in(path)
    with suppress(LmgError, OSError):  # the job itself reports that
        expected = {key: record[key] for key in ("in_sweep", "overrides")} | {
            "status": "finished",
            "failures": None,
            "config": settings(),
        }
        logs, finished_at = (
            read_json(path / METRICS).get("log", {}).get("files", []),
            (path / "run.json").stat().st_mtime,
        )
        is_same = all(found.get(key) == value for key, value in expected.items())
        return is_same and all(Path(log).stat().st_mtime <= finished_at for log in logs)
    return False


def _fail(error: object, sweep: Path | None) -> None:
    print_error(error)
    if sweep is None:
        sys.exit(1)
    # Exiting would abort the other jobs, so the sweep reports the failure at its end.
    (sweep / f"{FAILURE_PREFIX}{HydraConfig.get().job.num}").touch()


def _plain_settings(config: DictConfig) -> dict[str, Any]:
    """The resolved configuration, exactly as JSON will hold it."""
    try:
        resolved = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"cannot resolve {error.full_key}: {str(error).splitlines()[0]}") from error
    settings: dict[str, Any] = json.loads(json.dumps(resolved))
    del settings["overwrite"]
    _require_finite(settings, ())
    return settings


def _require_finite(value: object, keys: tuple[str, ...]) -> None:
    if isinstance(value, dict):
        for key, entry in value.items():
            _require_finite(entry, (*keys, key))
    elif isinstance(value, list):
        for entry in value:
            _require_finite(entry, keys)
    elif isinstance(value, float):
        checks.finite(".".join(keys), value)
