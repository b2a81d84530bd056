"""From a log: the real disk over seeds, and reading and fitting as logs grow."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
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


def main() -> None:
    seeds = seeds_asked_for(__doc__)
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        header = ["rows", "read and fit (s)", "peak GB", "peer: genfromtxt alone (s)", "peak GB"]
        print_table("A CSV log and NRBF", header, growth_rows(scratch))
        if not REAL_LOG.exists():
            print(f"\nThe real log is not at {REAL_LOG}, so its table is left out.")
            return
        header = ["model", "success", "at inertia 1.3", "of the C table", "next-angle RMSE (rad)", "run (s)"]
        print_table(f"The real log: the worst of {len(seeds)} seeds", header, real_log_rows(scratch, seeds))


if __name__ == "__main__":
    main()
