"""Regenerate the paper's Figures 2 to 7 in docs/figures, and print the tables behind docs/paper.md.

Each figure is a sweep from conf/experiment and its ordinary comparison, kept in outputs/paper.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import paper_studies
import torch
from measure import ROOT, interval, print_machine, print_table
from PIL import Image

OUTPUTS, FIGURES = ROOT / "outputs" / "paper", ROOT / "docs" / "figures"
SWEEPS = {
    **{name: [f"experiment={name}"] for name in ("figure2", "figure3", "figure4", "figures5to7")},
    # The paper learns each model once. A verdict on learned models needs several data sets.
    "seeds": ["experiment=figures5to7", "solver=spline", "temperature=0.1", "seed=0,1,2,3"],
}
MODEL_ALPHAS = ("0", "0.75", "0.9", "0.95", "1")
SETTINGS = [
    (f"{solver}-{temperature}", f"solver-{solver}-temperature-{temperature}")
    for solver in ("spline", "paper")
    for temperature in ("1", "0.1")
]
# Each figure's file, the comparison that draws it, and its name there.
PICTURES = [
    ("2-value", "figure2", "value"),
    ("2-visits-calm", "figure2", "visits-at-certainty-1"),
    ("2-visits-windy", "figure2", "visits-at-certainty-0.7"),
    *((f"3-{certainty}", "figure3", f"results-task.certainty-{certainty}") for certainty in ("1", "0.9")),
    *((f"4-{name}", "figure4", f"results-{facet}") for name, facet in SETTINGS),
    *((f"6a-{name}", "figures5to7", f"desirability-{facet}") for name, facet in SETTINGS),
    *((f"6b-{name}", "figures5to7", f"policy-torque-{facet}") for name, facet in SETTINGS),
    *((f"7-{name}", "figures5to7", f"results-{facet}") for name, facet in SETTINGS),
]


def run(script: str, *arguments: str, may_fail: bool = False) -> None:
    """On one thread, since the cores are shared out among processes."""
    command, environment = [sys.executable, str(ROOT / script), *arguments], {**os.environ, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode and not (may_fail and "jobs failed" in done.stderr):
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")


def compare(sweep: str, name: str, *arguments: str) -> None:
    run("evaluate.py", f"run='{OUTPUTS / sweep}'", f"hydra.run.dir='{OUTPUTS / 'reports' / name}'", *arguments)


def save(name: str, png: bytes) -> None:
    """With a palette, which makes it a third of the size."""
    Image.open(io.BytesIO(png)).convert("RGB").quantize(dither=Image.Dither.NONE).save(FIGURES / f"{name}.png")


def report(name: str) -> dict[str, Any]:
    return dict(json.loads((OUTPUTS / "reports" / name / "metrics.json").read_text()))


def rows(name: str, metric: str, across: str, shown: Sequence[str]) -> Iterator[list[str]]:
    """A row for each group and plant, and a column for each value of one setting."""
    cells: dict[str, dict[str, str]] = {}
    for group in report(name)["groups"]:
        for plant in group["evaluation"]:
            named = group["settings"] | {key: f"{value:g}" for key, value in plant["parameters"].items()}
            column = named.pop(across)
            label = ", ".join(f"{key} {value}" for key, value in named.items())
            cells.setdefault(label, {})[column] = interval(plant[metric])
    for label, row in cells.items():
        yield [label, *(row.get(column, "refused") for column in shown)]


def print_results() -> None:
    for title, name, metric, alphas in (
        ("Grid world: expected cost", "figure3", "cost", ("0", "0.5", "0.95", "0.99", "1")),
        ("Heavier pendulums: arrival time (s)", "precise", "arrival_time", paper_studies.ALPHAS),
        ("Heavier pendulums: success rate", "precise", "success_rate", paper_studies.ALPHAS),
        ("Models: arrival time (s)", "figures5to7", "arrival_time", MODEL_ALPHAS),
        ("Models over four data sets: arrival time (s)", "seeds", "arrival_time", MODEL_ALPHAS),
    ):
        print_table(title, ["", *(f"α = {alpha}" for alpha in alphas)], rows(name, metric, "alpha", alphas))
    for name in ("figure4", "figures5to7"):
        for job, reason in report(name)["left_out"].items():
            print(f"\nLeft out of {name}: {job}: {reason}")


def main() -> None:
    started = time.perf_counter()
    print_machine()
    shutil.rmtree(OUTPUTS, ignore_errors=True)
    FIGURES.mkdir(exist_ok=True)
    for name, overrides in SWEEPS.items():
        print(f"Running {name} ...", file=sys.stderr)
        # The paper's solver refuses some settings, which is one of the findings.
        run("train.py", *overrides, "hydra/launcher=parallel", f"hydra.sweep.dir='{OUTPUTS / name}'", may_fail=True)

    print("Comparing ...", file=sys.stderr)
    torch.set_num_threads(1)
    with ThreadPoolExecutor(max((os.cpu_count() or 1) - 1, 1)) as pool:
        jobs = [pool.submit(compare, "figure4", "precise", "vary={mass:[1,2.5]}", f"episodes={paper_studies.EPISODES}")]
        jobs += [pool.submit(compare, name, name) for name in ("figure2", "figure3")]
        save("5", paper_studies.model_errors(OUTPUTS / "seeds"))
        save("effort", paper_studies.equal_effort(OUTPUTS / "figure4"))
        for name in ("figure4", "figures5to7", "seeds"):
            compare(name, name)
        for job in jobs:
            job.result()
    for name, sweep, picture in PICTURES:
        save(name, Path(OUTPUTS, "reports", sweep, f"comparison-{picture}.png").read_bytes())
    print_results()
    print(f"\nIn all: {(time.perf_counter() - started) / 60:.1f} minutes. Reports: {OUTPUTS / 'reports'}")


if __name__ == "__main__":
    main()
