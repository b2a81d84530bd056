"""What the benchmarks share: whole runs as a user starts them, and Markdown tables."""

import argparse
import json
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from unittest import mock

import numpy as np
import torch
from numpy.typing import NDArray
from omegaconf import OmegaConf
from torch import nn

import lmgtorch as lmg
from lmgtorch.config import build

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"

Result = TypeVar("Result")


class Run(NamedTuple):
    folder: Path
    seconds: float
    gigabytes: float
    metrics: dict[str, Any]

    def controller(self) -> lmg.Controller:
        loaded = lmg.load(self.folder)
        assert isinstance(loaded, lmg.Controller)
        return loaded


def task_setup(name: str) -> build.Setup:
    return build.setup(OmegaConf.to_container(OmegaConf.load(ROOT / "conf" / "task" / f"{name}.yaml").task))


def command(script: str, scratch: Path, *overrides: str) -> Run:
    """Run `train.py` or `evaluate.py` in a new process, start-up included."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    seconds, gigabytes = python(str(ROOT / script), *overrides, f"hydra.run.dir={folder}")
    return Run(folder, seconds, gigabytes, json.loads((folder / "metrics.json").read_text()))


def python(*arguments: str, may_fail: bool = False) -> tuple[float, float]:
    """The seconds and peak gigabytes of a new Python process."""
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        messages = process.stderr.read() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status and not may_fail:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{messages}")
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def seconds_of(work: Callable[[], object], patience: float = 1.0) -> float:
    """The median of as many calls as begin within `patience` seconds."""
    times = [time.perf_counter()]
    while len(times) == 1 or times[-1] - times[0] < patience:
        work()
        times.append(time.perf_counter())
    return float(np.median(np.diff(times)))


def policy_network(states: int, actions: int) -> Callable[[NDArray[Any]], Any]:
    """The 256 × 256 network that model-free methods use, in eager torch, with NumPy in and out."""
    layers = nn.Linear(states, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, actions), nn.Tanh()
    network = nn.Sequential(*layers)
    return torch.no_grad()(lambda x: network(torch.from_numpy(x).float()).numpy())


def in_processes(function: Callable[..., Result], cases: Sequence[Sequence[object]], jobs: int) -> Iterator[Result]:
    """The results in order. Each of the processes gets its share of the cores."""
    threads = {"OMP_NUM_THREADS": str(max(torch.get_num_threads() // jobs, 1))}
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, threads):
            futures = [pool.submit(function, *case) for case in cases]
        yield from (future.result() for future in futures)


def seeds_asked_for(description: str | None, default: int = 5) -> range:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=default)
    return range(parser.parse_args().seeds)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_machine() -> None:
    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, {versions}")


def interval(figure: Any) -> str:
    """A figure of `metrics.json`: a mean with the half-width of its interval, a plain number, or none."""
    if not isinstance(figure, dict):
        return "none" if figure is None else f"{figure:.4g}"
    margin = (figure["high"] - figure["low"]) / 2
    return f"{figure['mean']:.3g} ± {float(f'{margin:.2g}'):g}"
