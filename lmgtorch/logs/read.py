"""Read logs: find the files, check them against the task, cut them where they break, and resample."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lmgtorch.errors import FileError, InputError
from lmgtorch.logs.clock import stretches
from lmgtorch.logs.columns import Wanted
from lmgtorch.logs.layout import Layout
from lmgtorch.logs.log import Log, Source
from lmgtorch.logs.plausibility import find_jumps, require_inside, require_radians
from lmgtorch.logs.resampling import Samples, resample
from lmgtorch.logs.table import Table, require_size
from lmgtorch.logs.topics import recordings
from lmgtorch.task import System

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def read_log(task: System, path: Paths | Any, **layout: Any) -> Log:
    """Read a file, a glob, a pandas DataFrame or a list of them. The options are those of `Layout`."""
    return read(path, Layout(task, **layout))


def read(path: Paths | Any, layout: Layout) -> Log:
    from lmgtorch.logs.formats import tables_in  # noqa: PLC0415  (the core works without the readers' libraries)

    sources, system = _sources(path), layout.system
    files = [each for each in sources.values() if isinstance(each, Path)]
    require_size(sum(file.stat().st_size for file in files), files[0] if len(files) == 1 else "the set of logs")
    tables, left_out, units = list[Table](), Counter[str](), dict[str, tuple[str, str]]()
    for name, source in sources.items():
        found, own_units, skipped = tables_in(source, Wanted(layout, name, may_be_partial=len(sources) > 1))
        tables, left_out = tables + found, left_out + skipped
        for axis, unit in own_units.items():
            first_unit, first_name = units.setdefault(axis, (unit, name))
            if unit != first_unit and layout.axes.index(axis) not in system.measured.angles:
                raise InputError(
                    f"{name} has {axis} in {unit!r}, but {first_name} has it in {first_unit!r}; use one unit"
                )
    parts: list[tuple[int, Samples]] = []
    rows = sum(left_out.values())
    for number, table in enumerate(recordings(tables, layout)):
        rows += len(table.time)
        parts += [(number, samples) for samples in _resampled(table, layout, left_out)]
    if not parts:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in (+left_out).items())
        empty = {
            layout.axes[number]: 0 for each in tables for number, own in each.signals.items() if np.isnan(own).all()
        }
        cause = f"; there is no value of {', '.join(empty)}" * bool(empty)
        raise InputError(f"too little data: none of the log's {rows:,} rows can be used ({reasons}){cause}")
    lengths = [len(samples.readings) for _, samples in parts]
    readings, smoothed, actions = map(np.concatenate, zip(*(samples for _, samples in parts), strict=True))
    log = Log(
        system,
        torch.from_numpy(readings),
        torch.from_numpy(smoothed),
        torch.from_numpy(actions),
        stretch=torch.from_numpy(np.arange(len(parts)).repeat(lengths)),
        file=torch.from_numpy(np.repeat([number for number, _ in parts], lengths)),
        source=Source(
            [*sources],
            rows,
            dict(+left_out),
            layout.open_loop,
            layout.actions,
            {axis: unit for axis, (unit, _) in units.items()},
        ),
    )
    require_inside(system.state, (sample := log.sample()).transitions(check=False).state)
    require_inside(system.action, sample.actions)
    return log


def _sources(path: Paths | Any) -> dict[str, Any]:
    """Files or DataFrames, by the names that messages give them."""
    given = list(path) if isinstance(path, Sequence) and not isinstance(path, str) else [path]
    if given and all(hasattr(entry, "iloc") and hasattr(entry, "columns") for entry in given):
        return {
            f"DataFrame {number + 1}" if len(given) > 1 else "the DataFrame": each for number, each in enumerate(given)
        }
    if not given or not all(isinstance(entry, str | os.PathLike) for entry in given):
        raise InputError(f"data.path must be a file, a glob or a list of them, not {path!r}")
    files: dict[Path, Path] = {}
    for entry in (Path(entry).expanduser() for entry in given):
        if entry.is_dir():
            raise FileError(f"{entry} is a folder; name the logs in it, as in {entry / '*.csv'}")
        matching = [entry] if entry.exists() else sorted(map(Path, glob.glob(str(entry), recursive=True)))  # noqa: PTH207
        if not (found := [file for file in matching if file.is_file()]):
            raise FileError(f"there is no log at {entry}")
        files |= {file.resolve(): file for file in found}  # a file named twice would be held out and fitted
    return {str(file): file for file in files.values()}


def _resampled(table: Table, layout: Layout, left_out: Counter[str]) -> Iterator[Samples]:
    system, signals = layout.system, np.column_stack([table.signals[number] for number in range(len(layout.signals))])
    measured, angles = len(system.measured), system.measured.angles
    complete = np.logical_and.reduce([np.isfinite(values) for values in table.signals.values()])
    jumps = find_jumps(system.measured, signals[:, :measured])
    pieces = list(stretches(table, complete, jumps & ~table.starts, system.dt, left_out))
    for index in angles:
        require_radians(table.source, layout.signals[index].name, [table.signals[index][rows] for rows in pieces])
    for rows in pieces:
        readings, actions = np.hsplit(signals[rows], [measured])
        for index in angles:
            if (abs(np.diff(readings[:, index])) >= np.pi).any():
                readings[:, index] = np.unwrap(readings[:, index])
        samples = resample(table.time[rows], readings, actions, system.dt, layout.delay)
        if len(samples.readings) >= Log.shortest_stretch(system):
            yield samples
        else:
            left_out["in stretches too short to use"] += len(readings)
