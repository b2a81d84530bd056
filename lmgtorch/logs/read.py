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
from lmgtorch.logs.arrays import read_mat, read_npz
from lmgtorch.logs.clock import CLOCK_NAMES, seconds, stretches
from lmgtorch.logs.layout import Layout
from lmgtorch.logs.log import Log, Source
from lmgtorch.logs.plausibility import find_jumps, require_inside, require_radians
from lmgtorch.logs.resampling import Samples, resample
from lmgtorch.logs.table import Array, Table, Wanted, matches, require_size
from lmgtorch.logs.text import read_text
from lmgtorch.task import System

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def read_log(task: System, path: Paths, **layout: Any) -> Log:
    """Read a file, a glob or a list of them: CSV, TSV, NPZ or MATLAB. The options are those of `Layout`."""
    return read(path, Layout(task, **layout))


def read(path: Paths, layout: Layout) -> Log:
    files, system = _files(path), layout.system
    require_size(sum(file.stat().st_size for file in files), files[0] if len(files) == 1 else "the set of logs")
    parts: list[tuple[int, Samples]] = []
    rows, left_out = 0, Counter[str]()
    for number, file in enumerate(files):
        table = _table(file, layout)
        signals = np.column_stack([table.columns[name] * scale + offset for name, scale, offset in layout.signals])
        rows += len(signals)
        parts += [(number, samples) for samples in _resampled(table, signals, layout, left_out)]
    if not parts:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in (+left_out).items())
        raise InputError(f"too little data: none of the log's {rows:,} rows can be used ({reasons})")
    lengths = torch.tensor([len(samples.readings) for _, samples in parts])
    readings, smoothed, actions = map(np.concatenate, zip(*(samples for _, samples in parts), strict=True))
    log = Log(
        system,
        torch.from_numpy(readings),
        torch.from_numpy(smoothed),
        torch.from_numpy(actions),
        stretch=torch.arange(len(parts)).repeat_interleave(lengths),
        file=torch.tensor([number for number, _ in parts]).repeat_interleave(lengths),
        source=Source([str(file) for file in files], rows, dict(+left_out), layout.open_loop, layout.actions),
    )
    data = log.transitions(check=False)
    require_inside(system.state, data.state)
    require_inside(system.action, log.actions)
    return log


def _files(path: Paths) -> list[Path]:
    given = list(path) if isinstance(path, Sequence) and not isinstance(path, str) else [path]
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
    return list(files.values())


def _table(file: Path, layout: Layout) -> Table:
    numbers = [column.name for column in layout.signals]
    guesses = [] if layout.time else [name for name in CLOCK_NAMES if not matches(name, numbers)]
    wanted = Wanted(
        numbers, layout.time and layout.time.name, guesses, layout.episode or "episode", layout.episode is not None
    )
    if not file.stat().st_size:
        raise InputError(f"{file} is empty")
    match file.suffix.lower():
        case ".npz":
            return read_npz(file, wanted)
        case ".mat":
            return read_mat(file, wanted)
        case ".npy" | ".pkl" | ".pickle" | ".pt" | ".xls" | ".xlsx" | ".h5" | ".parquet" | ".gz" | ".zip":
            raise FileError(f"{file} has a format that is not read; save it as CSV, TSV, NPZ or MATLAB .mat")
    try:
        return read_text(file, wanted, layout.decimal)
    except OSError as error:
        raise FileError(f"cannot read {file}: {error.strerror}") from error


def _resampled(table: Table, signals: Array, layout: Layout, left_out: Counter[str]) -> Iterator[Samples]:
    system, time = layout.system, seconds(table, layout)
    measured, angles = len(system.measured), system.measured.angles
    complete, jumps = np.asarray(np.isfinite(signals).all(1)), find_jumps(system.measured, signals[:, :measured])
    pieces = list(stretches(table, time, complete, jumps & ~table.starts, system.dt, left_out))
    for index in angles:
        require_radians(table, layout, index, [signals[rows, index] for rows in pieces])
    for rows in pieces:
        readings = signals[rows, :measured]
        readings[:, angles] = np.unwrap(readings[:, angles], axis=0)
        samples = resample(time[rows], readings, signals[rows, measured:], system.dt, layout.delay)
        if len(samples.readings) >= Log.shortest_stretch(system):
            yield samples
        else:
            left_out["in stretches too short to use"] += len(rows)
