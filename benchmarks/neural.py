"""The neural solver: the five tasks past the grid, the RealAIGym scores, learned models, and the grid as a peer."""

import argparse
import importlib
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from measure import SHARED, Run, command, in_processes, print_machine, print_table, task_setup

import lmgtorch as lmg

# The shipped double pendulums train against an uncertainty set, which takes longer.
NOMINAL = (
    "solver=neural",
    "task.plausible=null",
    "task.action_cost.weight.torque=0.005",
    "task.cost.1.weight={shoulder_rate:0.002,elbow_rate:0.002}",
)
TASKS = {"acrobot": NOMINAL, "pendubot": NOMINAL, "double_cartpole": (), "planar_quadrotor": (), "quadrotor": ()}


def train(name: str, seed: int, scratch: Path, *overrides: str) -> Run | None:
    """None if the controller was refused."""
    try:
        return command("train.py", scratch, f"task={name}", f"seed={seed}", "pictures=false", *overrides)
    except RuntimeError as error:
        if "on its own model" not in str(error):
            raise
        return None


def task_rows(seeds: range, jobs: int, scratch: Path, *overrides: str) -> Iterator[list[object]]:
    cases = [(name, seed, scratch, *own, *overrides) for name, own in TASKS.items() for seed in seeds]
    results = in_processes(train, cases, jobs)
    for name in TASKS:
        runs = [run for run in (next(results) for _ in seeds) if run is not None]
        success, cost = (
            [run.metrics["evaluation"][0][key]["mean"] for run in runs] for key in ("success_rate", "cost")
        )
        columns = ((success, ".1%"), (cost, ".0f"), ([run.seconds for run in runs], ".0f"))
        yield [
            name,
            len(seeds) - len(runs),
            *(", ".join(format(each, style) for each in row) for row, style in columns),
        ]


def leaderboard_row(name: str, seed: int, scratch: Path) -> list[object]:
    sys.path.append(str(SHARED.parent / "tools"))
    if (run := train(name, seed, scratch)) is None:
        return [name, seed, "refused"]
    scores = importlib.import_module("double_pendulum_score").scores(run.controller(), name)
    return [name, seed, f"{scores['performance']:.3f}", f"{scores['robustness']:.3f}", f"{run.seconds:.0f}"]


def pendulum_row(solver: str, alpha: float) -> list[object]:
    _, task, plant, trial, *_ = task_setup("gym_pendulum")
    assert plant is not None
    model, started = lmg.dynamics.NRBF(task).fit(lmg.collect(task, plant, 200)), time.perf_counter()
    controller = lmg.solve(task, model, alpha, solver=solver, starts=plant.reset(100, 1000))
    seconds, outcomes = time.perf_counter() - started, lmg.evaluate(controller, task, plant, trial, vary={"m": [1, 2]})
    return [solver, alpha, *(f"{each.scores.mean('episode_return'):.1f}" for each in outcomes), f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, each on its share of the cores")
    parser.add_argument("--learned", action="store_true", help="also learn each task with an MLP")
    arguments = parser.parse_args()
    seeds, jobs = range(arguments.seeds), arguments.jobs
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        scratch, header = Path(folder), ["task", "refused", "success", "mean cost", "whole run (s)"]
        print_table("Exact models", header, task_rows(seeds, jobs, scratch))
        if arguments.learned:
            print_table("Learned models", header, task_rows(seeds, jobs, scratch, "model=mlp"))
        if (SHARED.parent / "tools").exists():
            cases = [(name, seed, scratch) for seed in seeds[:2] for name in ("acrobot", "pendubot")]
            header = ["task", "seed", "performance", "robustness", "whole run (s)"]
            print_table("The RealAIGym scores", header, in_processes(leaderboard_row, cases, jobs))
    solves = [(solver, alpha) for solver in ("auto", "neural") for alpha in (0, 0.95)]
    header = ["solver", "α", "return", "at twice the mass", "solve (s)"]
    print_table("Pendulum-v1 beside the grid", header, in_processes(pendulum_row, solves, jobs))


if __name__ == "__main__":
    main()
