"""The paper's pendulum: the solve beside plain value iteration, whole runs, and learned models over seeds."""

import math
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from measure import command, print_machine, print_table, seeds_asked_for, task_setup
from scipy.ndimage import map_coordinates

import lmgtorch as lmg

ALPHAS = (0, 0.5, 0.75, 0.9, 1)
SETUP = task_setup("paper_pendulum")
TASK, EXACT = SETUP.task, lmg.dynamics.Exact(SETUP.required_plant())


def plain_value_iteration(alpha: float) -> float:
    """ρ by SciPy's cubic splines, on the same grid and quadrature and to the same tolerance."""
    counts, padding = (64, 65), 12
    nodes = TASK.state.grid(counts)
    noise, weights = np.polynomial.hermite_e.hermegauss(9)
    pushes = (
        torch.from_numpy(noise)[:, None, None].expand(-1, len(nodes), 1) * TASK.action.sigmas[0] / math.sqrt(TASK.dt)
    )
    successors = TASK.state.confine(torch.stack([EXACT(nodes, u) for u in pushes]))
    cells = (successors - nodes[0]).numpy() / TASK.state.spacing(counts) + [0, padding]
    cost, exponent, weights = (
        TASK.step_cost(nodes).numpy(),
        (alpha - 1) / (TASK.temperature or 1),
        weights / weights.sum(),
    )
    v, change = np.zeros_like(cost), cost
    while change.std() > 1e-6 * cost.max():
        padded = np.pad(v.reshape(counts), ((0, 0), (padding, padding)), mode="reflect", reflect_type="odd")
        ahead = map_coordinates(padded, cells.transpose(2, 0, 1), order=3, mode="grid-wrap")
        change = cost + (np.log(weights @ np.exp(exponent * ahead)) / exponent if exponent else weights @ ahead) - v
        v = v + change - change.mean()
    return float(change.mean())


def solve_row(alpha: float) -> list[str]:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        controller = lmg.solve(TASK, EXACT, alpha)
        times.append(time.perf_counter() - started)
    started = time.perf_counter()
    plain = plain_value_iteration(alpha)
    plain_seconds = time.perf_counter() - started
    values = controller.value([[math.pi, 0], [math.pi / 2, -2]]) - controller.value([0, 0])
    return [
        f"{alpha:g}",
        *(f"{number:.3f}" for number in (controller.average_cost / TASK.dt, *values)),
        *(f"{action:.2f}" for action in controller([[math.pi / 2, -2], [0.2, 0]])[:, 0]),
        f"{statistics.median(times):.2f}",
        f"{plain_seconds:.1f}",
        f"{plain / TASK.dt:.3f}",
    ]


def learned_row(name: str, seeds: int) -> list[str]:
    outcomes: dict[float, list[lmg.Outcome]] = {alpha: [] for alpha in ALPHAS}
    for seed in range(seeds):
        model: torch.nn.Module = EXACT
        if name != "exact":
            model = lmg.learn(TASK, SETUP.required_plant(), lmg.dynamics.LEARNED[name](TASK), 100_000, seed=seed).model
        for alpha in ALPHAS:
            outcomes[alpha] += lmg.evaluate(
                lmg.solve(TASK, model, alpha), TASK, SETUP.required_plant(), SETUP.trial, seed=seed
            )
    times = [[result.arrival_time.mean for result in results if result.arrival_time] for results in outcomes.values()]
    success = min(
        result.success_rate.mean for results in outcomes.values() for result in results if result.success_rate
    )
    return [name, f"{success:.1%}", *(f"{min(row):.2f} to {max(row):.2f}" for row in times)]


def main() -> None:
    seeds = len(seeds_asked_for(__doc__))
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        runs = (
            (name, command("train.py", Path(scratch), f"model={name}")) for name in ("nrbf", "mlp", "linear", "exact")
        )
        rows = ([name, f"{run.seconds:.1f}", f"{run.gigabytes:.2f}"] for name, run in runs)
        print_table("Whole runs", ["model", "seconds", "peak GB"], rows)
    answers = ["ρ/Δt", "v(π, 0)", "v(π/2, −2)", "u(π/2, −2)", "u(0.2, 0)"]
    print_table("The solve", ["α", *answers, "solve (s)", "plain (s)", "plain ρ/Δt"], map(solve_row, ALPHAS))
    print_table(
        f"Mean arrival time (s), lowest to highest of {seeds} seeds",
        ["model", "lowest success", *(f"α = {alpha:g}" for alpha in ALPHAS)],
        (learned_row(name, seeds) for name in ("exact", "nrbf", "mlp")),
    )


if __name__ == "__main__":
    main()
