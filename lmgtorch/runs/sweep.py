"""What a sweep's folder holds: its runs, grouped over seeds, and the jobs that gave none."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lmgtorch.errors import FileError
from lmgtorch.runs.files import STAGING, members, read_record
from lmgtorch.runs.stored import finished_record
from lmgtorch.storage import flattened

# What people sweep, in the order in which a comparison shows it. These also name a group better than what follows them.
_FIRST = ("alpha", "model", "task", "solver")


class Member(NamedTuple):
    name: str
    folder: Path
    record: dict[str, Any]


class Sweep(NamedTuple):
    finished: list[Member]
    left_out: dict[str, str]
    """The reason for each of the other jobs."""
    is_whole: bool
    """False if the sweep was stopped, so that some jobs may have no folder."""


def is_sweep(folder: Path) -> bool:
    return (folder / "sweep.json").is_file()


def read_sweep(folder: Path) -> Sweep:
    record, known = read_record(folder / "sweep.json"), members(folder)
    finished, left_out = [], dict[str, str]()
    folders = {file.parent for file in folder.rglob("run.json") if STAGING not in file.relative_to(folder).parts}
    for run in sorted(folders, key=lambda run: (len(run.name), run)):
        name = run.relative_to(folder).as_posix()
        try:
            if run in known:
                finished.append(Member(name, run, finished_record(run)))
            else:
                read_record(run / "run.json")  # sound but another's, or damaged
        except FileError as error:
            overrides = " ".join(map(str, known.get(run, {}).get("overrides", [])))
            left_out[f"{name} ({overrides})" if overrides else name] = str(error)
    for name in record.get("jobs", []):
        if folder / str(name) not in known and name not in left_out:
            left_out[str(name)] = "its run.json is missing"
    return Sweep(finished, left_out, record.get("status") != "running")


def grouped(runs: list[Member]) -> list[tuple[dict[str, str], list[Member]]]:
    """The settings that tell the groups apart, with each group's runs, in the order of the sweep."""
    flat = [_settings(run.record["config"]) for run in runs]
    labels: list[dict[str, str]] = [{} for _ in runs]
    # The task first, since it may bring its own model and α.
    for key in dict.fromkeys(["task", *_FIRST, *(key for settings in flat for key in settings)]):
        finer = [label | {key: settings.get(key, "none")} for label, settings in zip(labels, flat, strict=True)]
        # A model's own keys change with its name, and tell nothing more.
        if len(set(map(str, finer))) > len(set(map(str, labels))):
            labels = finer
    labels = [{key: label[key] for key in (*_FIRST, *label) if key in label} for label in labels]
    groups: dict[str, tuple[dict[str, str], list[Member]]] = {}
    for label, run in zip(labels, runs, strict=True):
        groups.setdefault(str(label), (label, []))[1].append(run)
    return list(groups.values())


def _settings(config: Mapping[str, Any]) -> dict[str, str]:
    flat = {key: _shown(value) for key, value in flattened(config) if key != "seed"}
    short = {
        key.rpartition(".")[0]: flat[key] for ending in ("._target_", ".name") for key in flat if key.endswith(ending)
    }
    return short | flat


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
