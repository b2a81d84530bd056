"""`alpha=auto` beside fixed values: the worst cost on the true plants, and the time of a whole run."""

import json
import tempfile
from pathlib import Path
from typing import Any

from measure import ROOT, command, print_machine, print_table, python, seeds_asked_for

FIXED = ("0", "0.5", "0.75", "0.9", "0.95", "0.99", "1")
MASSES = "{mass:[1,1.25,1.5,1.75,2,2.25,2.5]}"
# Name, overrides, and the true plants. The choice is told of them only where an override says so.
CASES = [
    ("Paper's pendulum, NRBF", ["task=paper_pendulum"], MASSES),
    ("The same, exact, told the masses", ["task=paper_pendulum", "model=exact", "auto.vary={mass:[1,2.5]}"], MASSES),
    ("Pendulum-v1, 200 steps", ["task=gym_pendulum", "data.steps=200"], "{m:[0.5,0.75,1,1.5,2]}"),
    ("Disk, NRBF", ["task=disk"], "{inertia:[0.7,0.85,1,1.15,1.3,1.5]}"),
    ("Grid world", ["task=gridworld"], "{certainty:[0.7,0.8,0.9,1]}"),
]


def mean(figure: Any) -> float:
    return float(figure["mean"] if isinstance(figure, dict) else figure)


def cost_row(name: str, overrides: list[str], plants: str, seed: int, scratch: Path) -> list[str]:
    sweep = Path(tempfile.mkdtemp(dir=scratch))
    swept = [f"alpha=auto,{','.join(FIXED)}", f"seed={seed}", f"vary={plants}", "pictures=false"]
    python(str(ROOT / "train.py"), "-m", "hydra/launcher=parallel", *overrides, *swept, f"hydra.sweep.dir={sweep}")
    runs = [json.loads((sweep / str(job) / "metrics.json").read_text()) for job in range(1 + len(FIXED))]
    chosen, *fixed = (max(mean(plant["cost"]) for plant in run["evaluation"]) for run in runs)
    best = min(fixed)
    return [
        name,
        str(seed),
        f"{runs[0]['choice']['alpha']:g}",
        *(f"{cost:.4g}" for cost in (chosen, fixed[0], fixed[-1])),
        f"{best:.4g} at {FIXED[fixed.index(best)]}",
        f"{chosen / best - 1:+.1%}",
    ]


def time_row(name: str, overrides: list[str], scratch: Path) -> list[str]:
    plain = [override for override in overrides if not override.startswith("auto.")]
    fixed, auto = (command("train.py", scratch, *given).seconds for given in (plain, [*overrides, "alpha=auto"]))
    return [name, f"{fixed:.1f}", f"{auto:.1f}", f"{auto / fixed:.1f}"]


def main() -> None:
    seeds = seeds_asked_for(__doc__, default=3)
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        print_table(
            "The worst mean cost over the true plants",
            ["case", "seed", "chosen α", "its cost", "α = 0", "α = 1", "best fixed α", "above the best"],
            (
                cost_row(name, overrides, plants, seed, scratch)
                for name, overrides, plants in CASES
                for seed in seeds[: 1 if "task=gridworld" in overrides else None]
            ),
        )
        print_table(
            "Whole runs",
            ["case", "α = 0.75 (s)", "auto (s)", "ratio"],
            (time_row(name, overrides, scratch) for name, overrides, _ in CASES),
        )


if __name__ == "__main__":
    main()
