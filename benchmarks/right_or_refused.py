"""Default solves on plants that they were not tuned to: beside LQR on linear ones, and a tally on nonlinear ones."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import linear_plants
import nonlinear_plants
import torch
from linear_plants import Regulated
from measure import command, in_processes, print_machine, print_table, seeds_asked_for
from torch import Tensor

import lmgtorch as lmg

LINEAR_SEEDS = range(1000, 1100)
# A controller is right if it ends this close, as a share of the ranges, from this share of new starts.
EXACT, CLOSE, MOST_STARTS = 0.001, 0.05, 0.9


def regulator_row(name: str, plants: list[Regulated], starts: Tensor | None = None) -> list[object]:
    results, seconds = [], []
    for plant in plants:
        started = time.perf_counter()
        try:
            controller = lmg.solve(plant.task, plant.model)
        except lmg.SolveError:
            continue
        seconds.append(time.perf_counter() - started)
        results.append(plant.against_regulator(controller, starts))
    ratio, error = (max(column) for column in zip(*results, strict=True))
    times = f"{statistics.median(seconds):.1f}", f"{max(seconds):.1f}"
    return [name, len(plants), len(plants) - len(results), f"{ratio:.3f}", f"{100 * error:.1g}%", *times]


def regulator_rows() -> Iterator[list[object]]:
    plants = list(map(linear_plants.random_plant, LINEAR_SEEDS))
    for fewest, most in ((1, 3), (4, 4), (5, 8)):
        chosen = [plant for plant in plants if fewest <= len(plant.reach) <= most]
        yield regulator_row(f"Random, {fewest}{f' to {most}' * (most > fewest)} states", chosen)
    yield regulator_row("Linearised cart-pole", [linear_plants.linearised_cart_pole()])
    yield regulator_row("Magnetic levitation", [linear_plants.magnetic_levitation()])
    wide = linear_plants.wide_double_integrator()
    yield regulator_row("Double integrator in ±100, from ±1", [wide], wide.starts(share=0.01))


def judged(kind: str, seed: int) -> tuple[str, float]:
    case, started = nonlinear_plants.case(kind, 100 + seed), time.perf_counter()
    try:
        controller = lmg.solve(case.task, case.model, starts=case.starts(0))
    except lmg.SolveError:
        return "refused", time.perf_counter() - started
    seconds = time.perf_counter() - started
    error = float(case.errors(controller).quantile(MOST_STARTS, interpolation="lower"))
    return "exact" if error < EXACT else "close" if error < CLOSE else "wrong", seconds


def tally_rows(seeds: range) -> Iterator[list[object]]:
    cases = [(kind, seed) for kind in nonlinear_plants.KINDS for seed in seeds]
    results = in_processes(judged, cases, torch.get_num_threads())
    for kind in nonlinear_plants.KINDS:
        verdicts, seconds = zip(*(next(results) for _ in seeds), strict=True)
        counts = map(verdicts.count, ("exact", "close", "refused", "wrong"))
        yield [kind.replace("_", " "), len(nonlinear_plants.case(kind, 0).reach), *counts, f"{max(seconds):.0f}"]


def double_pendulum_row(seed: int, scratch: Path) -> list[object]:
    run = command("train.py", scratch, "task=inverted_double_pendulum", f"seed={seed}")
    thorough = command("evaluate.py", scratch, f"run={run.folder}", "episodes=100")
    returns = (f"{each.metrics['evaluation'][0]['episode_return']['mean']:.1f}" for each in (run, thorough))
    return [seed, *returns, f"{run.seconds:.1f}"]


def main() -> None:
    seeds = seeds_asked_for(__doc__)
    print_machine()
    header = ["plant", "plants", "refused", "worst cost over LQR's", "worst final error", "median (s)", "slowest (s)"]
    print_table("Beside the linear-quadratic regulator", header, regulator_rows())
    with tempfile.TemporaryDirectory() as folder:
        header = ["seed", "return, 10 episodes", "return, 100 episodes", "whole run (s)"]
        rows = (double_pendulum_row(seed, Path(folder)) for seed in seeds)
        print_table("InvertedDoublePendulum-v5 from 300 steps", header, rows)
    header = ["plant", "states", "within 0.1%", "within 5%", "refused", "wrong", "slowest (s)"]
    print_table("Nonlinear plants, each on one core", header, tally_rows(seeds[:3]))


if __name__ == "__main__":
    main()
