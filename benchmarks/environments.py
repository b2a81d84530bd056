"""Gymnasium environments from their id alone, against a written cost, and an ensemble against a single network."""

import argparse
import statistics
import tempfile
from pathlib import Path

from measure import Run, command, in_processes, print_machine, print_table

STEPS = {
    "Pendulum-v1": 500,
    "CartPole-v1": 1000,
    "InvertedDoublePendulum-v5": 1000,
    "Reacher-v5": 3000,
    "Acrobot-v1": 5000,
    "MountainCar-v0": 3000,
    "MountainCarContinuous-v0": 3000,
    "InvertedPendulum-v5": 1000,
}
CASES = {
    **{name: ("task=gymnasium", f"task.plant.id={name}", f"data.steps={steps}") for name, steps in STEPS.items()},
    "Acrobot-v1, task file": ("task=gym_acrobot",),
    "LunarLander": ("task=lunar_lander",),
}
CASES |= {
    "Pendulum-v1, written cost": (
        *CASES["Pendulum-v1"],
        "task.cost={name:quadratic,weight:{angle_0_1:1,obs_2:0.1}}",
        "task.action_cost={name:quadratic,weight:{action_0:0.001}}",
    ),
    "Reacher-v5, written cost": (
        *CASES["Reacher-v5"],
        f"--config-dir={Path(__file__).parents[1] / 'examples'}",
        "task.cost={_target_:reacher.cost}",
    ),
}
SCARCE = {
    "disk": ("task=disk", "data.steps=60"),
    "mountain_car": ("task=mountain_car", "data.steps=100", "data.rounds=1", "data.episode_steps=100"),
}
CASES |= {
    f"{name}, {model}": (*overrides, f"model={model}", "task.trial.episodes=20")
    for name, overrides in SCARCE.items()
    for model in ("auto", "mlp", "ensemble")
}


def train(name: str, seed: int, scratch: Path, *overrides: str) -> Run | None:
    """None if the run was refused."""
    try:
        return command("train.py", scratch, f"seed={seed}", *overrides, *CASES[name])
    except RuntimeError as error:
        if "Traceback" in str(error):
            raise
        return None


def row(name: str, runs: list[Run | None]) -> list[object]:
    """By the environment's return, or else by the success rate. A refusal counts as the worst result."""
    results = [run and run.metrics["evaluation"][0] for run in runs]
    scores = [(each["episode_return"] or each["success_rate"])["mean"] if each else -float("inf") for each in results]
    seconds = [run.seconds for run in runs if run] or [0]
    listed = ", ".join(f"{score:.5g}" if each else "refused" for score, each in zip(scores, results, strict=True))
    return [name, f"{statistics.median(scores):.5g}", listed, f"{min(seconds):.0f} to {max(seconds):.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="twice as many where the data are scarce")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, each on its share of the cores")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:

        def runs_of(name: str) -> list[Run | None]:
            seeds = range(arguments.seeds * (2 if name.partition(",")[0] in SCARCE else 1))
            return list(in_processes(train, [(name, seed, Path(folder)) for seed in seeds], arguments.jobs))

        rows = (row(name, runs_of(name)) for name in arguments.cases)
        print_table("Environments", ["case", "median", "each seed", "seconds"], rows)


if __name__ == "__main__":
    main()
