"""Kill training at random moments, and race two commands for one folder. No result may be lost or mixed."""

import argparse
import importlib
import itertools
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from measure import print_table

import lmgtorch as lmg
from lmgtorch.cli.train import main as train
from lmgtorch.runs.files import current, is_finished, members, record_in
from lmgtorch.storage import read_json

TASKS = (("task=gridworld",), ("model=exact", "solver.resolution=[24,25]", "task.trial.episodes=5"))
OLD, NEW, RIVAL = (0.5, 0.6), (0.7, 0.8), (0.85, 0.9)


def start(folder: Path, arguments: list[str], last_change: int | None = None) -> int:
    """In a fork, which has imported everything already. It kills itself in place of that change of a file."""
    if process := os.fork():
        return process
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    changes = itertools.count()

    def dying(change: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *given, **options: (
            os.kill(os.getpid(), signal.SIGKILL) if next(changes) == last_change else change(*given, **options)
        )

    for name in ("replace", "unlink", "rmdir"):
        setattr(os, name, dying(getattr(os, name)))
    sys.argv, code = ["train.py", *arguments, "pictures=false", f"hydra.run.dir={folder}"], 1
    try:
        train()
        code = 0
    finally:
        os._exit(code)


def succeeds(process: int) -> bool:
    return os.waitpid(process, 0)[1] == 0


def alphas_in(folder: Path) -> tuple[float, ...]:
    """Raises unless the folder is finished, and each run's controller, metrics and record agree."""
    folder = current(folder)
    assert is_finished(folder), f"{folder} is unfinished"
    found = []
    for run in members(folder) or [folder]:
        found.append(lmg.load(run).game.alpha)
        assert found[-1] == record_in(run)["config"]["alpha"] == read_json(run / "metrics.json")["solver"]["alpha"]
        assert (run / "report.html").exists()
    return tuple(found)


def trial(folder: Path, generator: random.Random) -> tuple[str, str]:
    task, is_sweep, has_old = generator.choices(TASKS, (9, 1))[0], generator.random() < 0.4, generator.random() < 0.7
    old, new, rival = (each if is_sweep else each[:1] for each in (OLD, NEW, RIVAL))

    def command(alphas: tuple[float, ...]) -> list[str]:
        return [*["-m"] * is_sweep, *task, f"alpha={','.join(map(str, alphas))}", f"overwrite={has_old}"]

    started = time.perf_counter()
    assert not has_old or succeeds(start(folder, command(old)))
    seconds = time.perf_counter() - started if has_old else 0.5 * len(new)
    kind = generator.choice(["killed at a random time", "killed at a random change of a file", "raced"])
    first = start(
        folder, command(new), generator.randrange(7 * len(new) * (1 + 2 * has_old)) if "file" in kind else None
    )
    time.sleep(0 if "file" in kind else generator.uniform(0, seconds))
    if kind == "raced":
        second = start(folder, command(rival))
        winners = [alphas for alphas, process in ((new, first), (rival, second)) if succeeds(process)]
        assert alphas_in(folder) in winners
        return kind, "both ran, in turn" if len(winners) == 2 else "one was refused"
    if "time" in kind:
        os.kill(first, signal.SIGKILL)
    succeeds(first)
    held = alphas_in(folder) if has_old or is_finished(current(folder)) else None
    assert held in (old if has_old else None, new)
    assert (held and not has_old) or succeeds(start(folder, command(new)))
    assert alphas_in(folder) == new
    return kind, {None: "nothing yet", old: "the old results", new: "the new results"}[held]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    torch.set_num_threads(1)  # a fork hangs if its parent has used OpenMP's threads
    for module in ("lmgtorch.cli.job", "lmgtorch.pipeline.kinds"):  # a command imports these only when it starts
        importlib.import_module(module)
    with tempfile.TemporaryDirectory() as scratch:
        trials = range(parser.parse_args().trials)
        counts = Counter(trial(Path(scratch, str(seed)), random.Random(seed)) for seed in trials)
    print_table(
        "Kills and races", ["event", "what followed", "trials"], ([*key, counts[key]] for key in sorted(counts))
    )


if __name__ == "__main__":
    main()
