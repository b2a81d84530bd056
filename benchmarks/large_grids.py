"""The cart-pole: learned swing-ups, the solve beside three peers on one grid, and growth to ten million states."""

import math
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from measure import command, print_machine, print_table, python, seeds_asked_for, task_setup
from torch import Tensor

import lmgtorch as lmg

SETUP = task_setup("cartpole")
TASK, PLANT = SETUP.task, SETUP.required_plant()
EXACT = lmg.dynamics.Exact(PLANT)
RESOLUTION, ACTIONS, TEMPERATURE = (15, 32, 15, 31), 5, 0.05
GROWTH = [(15, 20, 15, 21), (27, 48, 27, 29), (37, 64, 37, 37), (49, 84, 49, 51)]


def quality(policy: Callable[[Tensor], Tensor]) -> list[str]:
    """The success rate and the cost at each length."""
    cells = []
    for length in (0.5, 0.6):
        plant, running = PLANT.varied({"l": length}), torch.ones(100, dtype=torch.bool)
        x, cost, kept = plant.reset(100, 0), 0.0, running
        for step in range(200):
            u = policy(x)
            cost += float((TASK.step_cost(x) + TASK.step_action_cost(x, u)).mean())
            x = TASK.state.wrap(plant.step(u, running).state)
            kept = kept & (x[:, 0].abs() < 2.4) & ((x[:, 1].abs() < 0.25) | (step < 150))
        cells.append(f"{kept.double().mean():.0%}, {cost:.1f}")
    return cells


def iterate(backup: Callable[[Any], Any], values: Any, tolerance: float) -> tuple[Any, int]:
    for iterations in range(1, 10_000):
        values, before = backup(values), values
        if float((change := values - before).max() - change.min()) < tolerance:
            return values, iterations
    raise RuntimeError("value iteration did not converge")


def solver_rows() -> list[list[object]]:
    import jax  # noqa: PLC0415  (the peers stay out of the processes whose memory is measured)
    from finite_grid import FiniteGrid, quantecon_values, seconds_of_grid  # noqa: PLC0415

    rows: list[list[object]] = []
    for name, lookahead in (("lmgtorch, lookahead=1", 1), ("lmgtorch, default lookahead", None)):
        started = time.perf_counter()
        controller = lmg.solve(TASK, EXACT, 0, temperature=TEMPERATURE, resolution=RESOLUTION, lookahead=lookahead)
        rows.append([name, f"{time.perf_counter() - started:.1f}", *quality(controller)])
    alone = seconds_of_grid(TASK, EXACT, TEMPERATURE, resolution=RESOLUTION, lookahead=1)
    rows.append(["lmgtorch, lookahead=1, without the local law and the check", f"{alone:.2f}", "", ""])

    grid = FiniteGrid(TASK, EXACT, RESOLUTION, ACTIONS)
    started, size, offset = time.perf_counter(), len(grid.cost), TEMPERATURE * math.log(ACTIONS)
    row_starts = grid.entries.shape[1] * torch.arange(ACTIONS * size + 1, dtype=torch.int32)
    matrix = torch.sparse_csr_tensor(
        row_starts, grid.columns.flatten(), grid.entries.flatten(), (ACTIONS * size, size), check_invariants=False
    )

    def plain(v: Tensor) -> Tensor:
        outcomes = matrix.mv(v).view(ACTIONS, -1) + grid.action_cost[:, None]
        return grid.cost + offset - TEMPERATURE * (outcomes / -TEMPERATURE).logsumexp(0)

    values, iterations = iterate(plain, torch.zeros_like(grid.cost), 1e-3 * grid.scale)
    seconds = grid.seconds + time.perf_counter() - started
    rows.append(
        [
            f"Plain, stored matrix ({iterations} iterations)",
            f"{seconds:.1f}",
            *quality(grid.policy(values, TEMPERATURE)),
        ]
    )

    def backup(v: Any, columns: Any, entries: Any, cost: Any, action_cost: Any) -> Any:
        outcomes = (
            jax.numpy.asarray(sum(v[at] * share for at, share in zip(columns, entries, strict=True))).reshape(
                ACTIONS, -1
            )
            + action_cost[:, None]
        )
        return cost + offset - TEMPERATURE * jax.nn.logsumexp(outcomes / -TEMPERATURE, axis=0)

    jitted = jax.jit(backup)
    corners = ([jax.numpy.asarray(column.numpy()) for column in part.T] for part in (grid.columns, grid.entries))
    tables = [*corners, *(jax.numpy.asarray(part.numpy()) for part in (grid.cost, grid.action_cost))]
    start = 0 * jitted(tables[2], *tables).block_until_ready()  # its compile time is not counted
    started = time.perf_counter()
    found, iterations = iterate(lambda v: jitted(v, *tables), start, 1e-3 * grid.scale)
    seconds, values = grid.seconds + time.perf_counter() - started, torch.tensor(found.tolist())
    rows.append(
        [
            f"JAX, jitted, float32 ({iterations} iterations)",
            f"{seconds:.1f}",
            *quality(grid.policy(values, TEMPERATURE)),
        ]
    )
    values, seconds = quantecon_values(grid)
    return [*rows, ["QuantEcon", f"{seconds:.1f}", *quality(grid.policy(values))]]


def growth_row(resolution: tuple[int, ...], scratch: Path) -> list[str]:
    seconds, gigabytes = python(__file__, "--solve", str(scratch / "controller"), *map(str, resolution))
    controller = lmg.load(scratch / "controller")
    return [f"{math.prod(resolution):,}", f"{seconds:.0f}", f"{gigabytes:.2f}", *quality(controller)]


def learned_row(seed: int, scratch: Path) -> list[object]:
    run = command("train.py", scratch, "task=cartpole", "model=mlp", f"seed={seed}", "vary={l:[0.5,0.6,0.7]}")
    rates = (f"{plant['success_rate']['mean']:.0%}" for plant in run.metrics["evaluation"])
    return [seed, *rates, f"{run.seconds:.0f}", f"{run.gigabytes:.2f}"]


def main() -> None:
    seeds, lengths = seeds_asked_for(__doc__), [f"success and cost, l = {length}" for length in (0.5, 0.6)]
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        header = ["seed", "l = 0.5", "l = 0.6", "l = 0.7", "seconds", "peak GB"]
        rows = (learned_row(seed, Path(folder)) for seed in seeds)
        print_table("An MLP from 5,000 steps", header, rows)
        growth = (growth_row(resolution, Path(folder)) for resolution in GROWTH)
        print_table("Growth", ["states", "seconds", "peak GB", *lengths], growth)
        # Last, since a child's peak memory starts from its parent's.
        print_table(
            "The 15 × 32 × 15 × 31 grid",
            ["solver", "seconds", *lengths],
            solver_rows(),
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--solve"]:
        lmg.solve(TASK, EXACT, resolution=list(map(int, sys.argv[3:]))).save(sys.argv[2])
    else:
        main()
