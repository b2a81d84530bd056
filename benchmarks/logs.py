"""From a log: the real disk over seeds, reading and fitting as logs grow, and one step of each export."""

import subprocess
import tempfile
import timeit
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from measure import SHARED, command, print_machine, print_table, python, seeds_asked_for

import lmgtorch as lmg

REAL_LOG = SHARED / "logs" / "unbalanced_disk.csv"
EPISODE = 1000
READ_AND_FIT = """
import sys, lmgtorch as lmg
state = lmg.Space(th=lmg.Angle(), omega=lmg.Range(-35, 35, rate_of="th"))
task = lmg.Task(state=state, action=lmg.Space(u=lmg.Range(-3, 3)), dt=0.025, cost=abs)
lmg.dynamics.NRBF(task).fit(lmg.read_log(task, sys.argv[1], time="t").transitions())
"""
READ_ONLY = "import sys, numpy, torch; numpy.genfromtxt(sys.argv[1], delimiter=',', names=True)"
TIMER = r"""
#include <math.h>
#include <stdio.h>
#include <time.h>
#include "controller.h"
static float angles[4096];
volatile float sink;
int main(void) {
    const int steps = 5000000;
    lmg_feedback feedback;
    float action[LMG_ACTIONS];
    for (int i = 0; i < 4096; i++) angles[i] = 4 * sinf(0.1f * i) * sinf(0.0077f * i);
    lmg_start(&feedback);
    clock_t started = clock();
    for (int i = 0; i < steps; i++) { lmg_step(&feedback, &angles[i % 4096], action); sink = action[0]; }
    printf("%f ", 1e6 * (clock() - started) / CLOCKS_PER_SEC / steps);
    started = clock();
    for (int i = 1; i < steps; i++) {
        const float angle = angles[i % 4096], rate = (angle - angles[(i - 1) % 4096]) / LMG_DT;
        sink = tanhf(rate * (128 * (1 + cosf(angle)) - 0.5f * rate * rate));
    }
    printf("%f", 1e6 * (clock() - started) / CLOCKS_PER_SEC / steps);
}
"""


def real_log_rows(scratch: Path, seeds: Sequence[int]) -> Iterator[list[str]]:
    for model in ("auto", "mlp"):
        overrides = ["task=disk", f"data.path={REAL_LOG}", f"model={model}"]
        runs = [command("train.py", scratch, *overrides, "export=[c]", f"seed={seed}") for seed in seeds]
        heavy = [command("evaluate.py", scratch, f"run={run.folder}", "vary={inertia:[1.3]}") for run in runs]
        outcomes = (
            [run.metrics["evaluation"][0] for run in runs],
            [run.metrics["evaluation"][0] for run in heavy],
            [run.metrics["export"]["c"]["table"] for run in runs],
        )
        yield [
            model,
            *(f"{min(outcome['success_rate']['mean'] for outcome in kind):.0%}" for kind in outcomes),
            f"{max(run.metrics['validation']['rmse']['theta'][0] for run in runs):.5f}",
            f"{max(run.seconds for run in runs):.0f}",
        ]


def growth_rows(scratch: Path) -> Iterator[list[str]]:
    plant, episodes = lmg.plants.Disk(), 1000
    actions = 6 * torch.rand(EPISODE // 4, episodes, 1, generator=torch.Generator().manual_seed(0)).double() - 3
    x, rows = plant.reset(episodes, seed=0), []
    for step, u in enumerate(actions.repeat_interleave(4, dim=0)):
        columns = [torch.arange(episodes), torch.full((episodes,), step * plant.dt), u[:, 0], plant.measure(x)[:, 0]]
        rows.append(torch.stack(columns, dim=1))
        x = plant.step(u, torch.ones(episodes, dtype=torch.bool)).state
    table, path = torch.stack(rows, dim=1).flatten(0, 1).numpy(), scratch / "log.csv"
    for count in (125_000, 250_000, 500_000, 1_000_000):
        np.savetxt(path, table[:count], "%.9g", ",", header="episode,t,u,th", comments="")
        figures = [*python("-c", READ_AND_FIT, str(path)), *python("-c", READ_ONLY, str(path))]
        yield [f"{count:,}", *(f"{figure:.2f}" if figure < 3 else f"{figure:.0f}" for figure in figures)]


def step_rows(scratch: Path) -> list[list[str]]:
    run = command("train.py", scratch, "task=disk", "export=[onnx,c]")
    folder = run.folder
    (folder / "timer.c").write_text(TIMER)
    subprocess.run(["cc", "-O2", "timer.c", "controller.c", "-lm", "-o", "timer"], cwd=folder, check=True)
    table, energy = map(float, subprocess.check_output(folder / "timer").split())
    session, feedback = onnxruntime.InferenceSession(folder / "controller.onnx"), run.controller().start()
    state = np.ones((1, 2), dtype=np.float32)
    calls = (lambda: session.run(None, {"state": state}), lambda: feedback(state[0, :1]))
    onnx, eager = (1000 * min(timeit.repeat(call, number=1000, repeat=3)) for call in calls)
    return [
        ["C, with the estimator", f"{table:.3f}"],
        ["Peer: an energy-pumping law in C", f"{energy:.3f}"],
        ["ONNX in onnxruntime, from the state", f"{onnx:.0f}"],
        ["Python, with the estimator", f"{eager:.0f}"],
    ]


def main() -> None:
    seeds = seeds_asked_for(__doc__)
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        header = ["rows", "read and fit (s)", "peak GB", "peer: genfromtxt alone (s)", "peak GB"]
        print_table("A CSV log and NRBF", header, growth_rows(scratch))
        print_table("One control step of the disk", ["form", "µs"], step_rows(scratch))
        if not REAL_LOG.exists():
            print(f"\nThe real log is not at {REAL_LOG}, so its table is left out.")
            return
        header = ["model", "success", "at inertia 1.3", "of the C table", "next-angle RMSE (rad)", "run (s)"]
        print_table(f"The real log: the worst of {len(seeds)} seeds", header, real_log_rows(scratch, seeds))


if __name__ == "__main__":
    main()
