"""Tasks whose actions have limits: returns over seeds, and whole runs."""

import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from measure import ROOT, Run, command, print_machine, print_table, seeds_asked_for

OWN = f"--config-dir={ROOT / 'examples'}"
# Name, overrides, and the metric to show.
CASES = [
    ("Pendulum-v1, 100 steps, α = 0", ["task=gym_pendulum", "data.steps=100", "alpha=0"], "episode_return"),
    ("Pendulum-v1, 200 steps, α = 0.95", ["task=gym_pendulum", "data.steps=200", "alpha=0.95"], "episode_return"),
    ("Mountain car, NRBF", ["task=mountain_car", "data.steps=2000"], "episode_return"),
    ("Mountain car, MLP", ["task=mountain_car", "data.steps=2000", "model=mlp"], "episode_return"),
    ("Heater, α = 0.9", [OWN, "task=heater", "alpha=0.9"], "steady_state_error/temperature"),
    ("Unicycle", [OWN, "task=unicycle"], "success_rate"),
]


def result_row(name: str, metric: str, runs: Sequence[Run]) -> list[str]:
    def mean(run: Run) -> float:
        entry: Any = run.metrics["evaluation"][0]
        for key in metric.split("/"):
            entry = entry[key]
        return float(entry["mean"])

    means = [mean(run) for run in runs]
    spread = [f"{figure:.4g}" for figure in (statistics.median(means), min(means), max(means))]
    label = metric.partition("/")[0].replace("_", " ")
    return [name, label, *spread, f"{max(run.seconds for run in runs):.0f}"]


def main() -> None:
    seeds = seeds_asked_for(__doc__)
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        scratch, results = Path(folder), []
        for name, overrides, metric in CASES:
            runs = [command("train.py", scratch, *overrides, f"seed={seed}") for seed in seeds]
            results.append(result_row(name, metric, runs))
            if "task=gym_pendulum" in overrides:
                heavy = [command("evaluate.py", scratch, f"run={run.folder}", "vary={m:[2]}") for run in runs]
                results.append(result_row("The same at twice the mass", metric, heavy))
    header = ["case", "metric", "median", "lowest", "highest", "slowest run (s)"]
    print_table(f"Results over {len(seeds)} seeds", header, results)


if __name__ == "__main__":
    main()
