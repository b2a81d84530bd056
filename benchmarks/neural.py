"""The neural solver: its five tasks, exact and learned, the RealAIGym scores, the grid as a peer, and its growth."""

import argparse
import importlib
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from measure import SHARED, Run, command, in_processes, print_machine, print_table, task_setup
from torch import Tensor

import lmgtorch as lmg

# The shipped double pendulums train against an uncertainty set, which takes longer, and have costs for the scores.
NOMINAL = (
    "solver=neural",
    "task.plausible=null",
    "task.action_cost.weight.torque=0.005",
    "task.cost=[{name:links,weight:{shoulder:1,elbow:1},target:{shoulder:3.141592653589793}},"
    "{name:quadratic,weight:{shoulder_rate:0.002,elbow_rate:0.002}}]",
)
TASKS = ("acrobot", "pendubot", "double_cartpole", "planar_quadrotor", "quadrotor")
DOUBLE_PENDULUMS = TASKS[:2]
TOOLS = SHARED.parent / "tools"
PARTS = ("exact", "functions", "learned", "leaderboard", "grid", "growth")


def train(name: str, seed: int, scratch: Path, *overrides: str) -> Run | None:
    """None if the controller was refused."""
    try:
        return command("train.py", scratch, f"task={name}", f"seed={seed}", "pictures=false", *overrides)
    except RuntimeError as error:
        if "on its own model" not in str(error):
            raise
        return None


def task_row(name: str, seed: int, scratch: Path, *overrides: str) -> list[object]:
    """A double pendulum with its shipped costs also gets the leaderboard's scores."""
    if (run := train(name, seed, scratch, *overrides)) is None:
        return [name, seed, "refused"]
    success, cost = (run.metrics["evaluation"][0][key]["mean"] for key in ("success_rate", "cost"))
    row = [name, seed, run.metrics["model"]["steps"], f"{success:.1%}", f"{cost:.0f}", f"{run.seconds:.0f}"]
    if name in DOUBLE_PENDULUMS and overrides != NOMINAL and TOOLS.exists():
        sys.path.append(str(TOOLS))
        scores = importlib.import_module("double_pendulum_score").scores(run.controller(), name)
        row.append(f"{scores['performance']:.3f}, {scores['robustness']:.3f}")
    return row


def function_row(name: str, seed: int) -> list[object]:
    _, task, plant, trial, *_ = task_setup(name)
    assert isinstance(plant, lmg.plants.Simulator)
    started = time.perf_counter()
    controller = lmg.solve(task, lambda x, u: plant.dynamics(x, u), starts=plant.reset(100, seed), seed=seed)  # noqa: PLW0108
    seconds, (outcome,) = time.perf_counter() - started, lmg.evaluate(controller, task, plant, trial)
    success, cost = map(outcome.scores.mean, ("success_rate", "cost"))
    return [name, seed, 0, f"{success:.1%}", f"{cost:.0f}", f"{seconds:.0f}"]


def grid_row(name: str, solver: str, alpha: float) -> list[object]:
    """The pendulum is learned from 200 steps, and is also tried at twice its mass."""
    _, task, plant, trial, *_ = task_setup(name)
    assert plant is not None
    is_exact = isinstance(plant, lmg.plants.Simulator)
    model = lmg.dynamics.Exact(plant) if is_exact else lmg.dynamics.NRBF(task).fit(lmg.collect(task, plant, 200))
    started = time.perf_counter()
    controller = lmg.solve(task, model, alpha, solver=solver, starts=plant.reset(100, 1000))
    seconds = time.perf_counter() - started
    outcomes = lmg.evaluate(controller, task, plant, trial, vary=None if is_exact else {"m": [1, 2]})
    returns = [-each.scores.mean("cost") if is_exact else each.scores.mean("episode_return") for each in outcomes]
    return [name, solver, alpha, ", ".join(f"{each:.1f}" for each in returns), f"{seconds:.0f}"]


def growth_row(count: int) -> list[object]:
    """Swing up a ring of pendulums that springs couple. Each has a motor that is too weak to lift it."""
    angles, rates = {f"a{i}": lmg.Angle() for i in range(count)}, {f"w{i}": lmg.Range(-10, 10) for i in range(count)}
    task = lmg.Task(
        state=lmg.Space(**angles, **rates),
        action=lmg.Space(**{f"u{i}": lmg.Range(-7, 7) for i in range(count)}),
        dt=0.05,
        cost=lambda x: (1 - x[..., :count].cos() + 0.01 * x[..., count:] ** 2).sum(-1),
        action_cost=lambda u: 0.002 * u.square().sum(-1),
    )

    def model(x: Tensor, u: Tensor) -> Tensor:
        angle, rate = x.chunk(2, dim=-1)
        pull = (angle.roll(1, -1) - angle).sin()
        rate = rate + task.dt * (10 * angle.sin() + pull - pull.roll(-1, -1) + u)
        return torch.cat([angle + task.dt * rate, rate], dim=-1)

    starts, started = task.state.scatter(100) / 30, time.perf_counter()
    starts[:, :count] += torch.pi
    found = lmg.solve(task, model, solver="neural", starts=starts, attempts=1, min_share=0).diagnostics
    seconds = time.perf_counter() - started
    return [
        2 * count,
        f"{found.working_share:.0%}",
        found.steps,
        f"{seconds:.0f}",
        f"{1000 * seconds / found.steps:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, each on its share of the cores")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    seeds, parts = range(arguments.seeds), set(arguments.parts)

    def table(part: str, header: list[str], row: Callable[..., list[object]], cases: list[tuple[object, ...]]) -> None:
        if part in parts:
            print_table(part.capitalize(), header, in_processes(row, cases, arguments.jobs))

    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        scratch, header = Path(folder), ["task", "seed", "real steps", "success", "mean cost", "seconds"]
        runs = [(name, seed, scratch) for seed in seeds for name in TASKS]
        table("exact", header, task_row, [(*run, *NOMINAL * (run[0] in DOUBLE_PENDULUMS)) for run in runs])
        table("functions", header, function_row, [*itertools.product(("double_cartpole", "quadrotor"), seeds)])
        header.append("performance, robustness")
        table("learned", header, task_row, [(*run, "model=mlp") for run in runs])
        table("leaderboard", header, task_row, [run for run in runs if run[0] in DOUBLE_PENDULUMS])
    solves = itertools.product(("gym_pendulum", "cartpole"), ("auto", "neural"), (0, 0.95))
    table("grid", ["task", "solver", "α", "returns", "solve (s)"], grid_row, [*solves])
    table(
        "growth", ["states", "works from", "steps", "solve (s)", "ms a step"], growth_row, [(n,) for n in (2, 4, 6, 8)]
    )


if __name__ == "__main__":
    main()
