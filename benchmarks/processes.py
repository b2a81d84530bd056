"""Process loops from their logs alone: five beside the best PID, sixty random ones, TCLab and a rotary pendulum."""

import argparse
import ctypes
import importlib
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import rotary
import torch
from measure import SHARED, Run, command, in_processes, print_machine, print_table
from random_loops import RandomLoop

import lmgtorch as lmg

TOOLS = SHARED.parent / "tools"
PARTS = ("pid", "random", "tclab", "rotary")
Law = Callable[[float, float], float]
C_LAW = """
#include "controller.h"
static lmg_feedback feedback;
void start(void) { lmg_start(&feedback); }
float step(float y, float target) {
    float action;
    feedback.setpoint[0] = target;
    lmg_step(&feedback, &y, &action);
    return action;
}
"""


def train(scratch: Path, write_case: Callable[[Path], None], *overrides: str) -> Run:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    write_case(folder)
    return command(
        "train.py", scratch, f"--config-dir={folder}", "task=process", f"data.path={folder / 'log.csv'}", *overrides
    )


def python_law(controller: lmg.Controller) -> Law:
    feedback = controller.start()
    return lambda y, target: float(feedback([y], setpoint=[target])[0])


def c_law(folder: Path) -> Law:
    if not (folder / "law.so").exists():
        (folder / "law.c").write_text(C_LAW)
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "law.c", "controller.c", "-o", "law.so"], cwd=folder, check=True
        )
    library = ctypes.CDLL(str(folder / "law.so"))
    library.step.argtypes, library.step.restype = [ctypes.c_float] * 2, ctypes.c_float
    library.start()
    return lambda y, target: float(library.step(y, target))


def pid_row(name: str, scratch: Path) -> list[object]:
    sys.path.append(str(TOOLS))
    tool = importlib.import_module("process_score")
    run = train(scratch, lambda folder: tool.write_case(tool.PROCESSES[name], folder), "export=[c]")
    controller = run.controller()
    scores = [
        tool.score(tool.PROCESSES[name], start) for start in (lambda: python_law(controller), lambda: c_law(run.folder))
    ]
    return [
        name,
        *(f"{each:.2f}" for each in scores[0].values()),
        f"{max(abs(scores[1][key] - scores[0][key]) for key in scores[0]):.3f}",
        f"{run.seconds:.0f}",
    ]


def final_error(loop: RandomLoop, law: Law) -> float:
    """The largest error over the last fifth of each phase: a step up, a load, a step down, and the load's end."""
    loop.reset()
    steps, worst = max(round(20 * loop.time_scale), 400), 0.0
    for target, load in ((55, 0), (55, -3), (46, -3), (46, 0)):
        for step in range(steps):
            loop.step(law(loop.read(), target), load)
            worst = max(worst, abs(loop.output - target) * (step >= 0.8 * steps))
    return worst


def random_row(seed: int, scratch: Path) -> list[object]:
    loop = RandomLoop(seed)
    try:
        run = train(scratch, loop.write_case, "pictures=false")
    except RuntimeError as refusal:
        return [seed, loop, "refused", str(refusal).strip().splitlines()[-1][:200]]
    (predicted,) = run.metrics["evaluation"] or [None]
    prediction = (
        "no prediction"
        if predicted is None
        else "predicted to " + ("work" if predicted["success_rate"]["mean"] >= 0.9 else "fail")
    )
    error = final_error(loop, python_law(run.controller()))
    return [seed, loop, f"{prediction}, {'works' if error <= 1 else 'fails'}", f"{error:.2f}", f"{run.seconds:.0f}"]


def tclab_row(seed: int, scratch: Path) -> list[object]:
    """Each pair of set-points is held for 20 minutes, and the error is of the true temperatures over the last 10."""
    run, errors = command("train.py", scratch, "task=tclab", f"seed={seed}"), []
    for room in (21, 13):
        plant, feedback, worst = lmg.plants.TCLab(room=room), run.controller().start(), 0.0
        x = plant.reset(1, seed)
        for targets in ([40, 30], [50, 40], [45, 40], [35, 30]):
            for step in range(240):
                x = plant.step(feedback(plant.measure(x), setpoint=targets), torch.ones(1, dtype=torch.bool)).state
                worst = max(worst, float(np.abs(x[0].numpy() - targets).max()) * (step >= 120))
        errors.append(f"{worst:.2f}")
    return [seed, *errors, f"{run.seconds:.0f}"]


def rotary_row(seed: int, scratch: Path) -> list[object]:
    """From a tilt, under twice the log's load. The errors are those of the 10 s after the first 5."""
    run = train(scratch, lambda folder: rotary.write_case(folder, seed), "pictures=false")
    feedback, path = run.controller().start(), [np.array([0.1, 0.05, 0, 0])]
    for _ in range(750):
        path.append(rotary.step(path[-1], feedback(rotary.encoders(path[-1]))[0] + 0.2))
    return [seed, *(f"{each:.4f}" for each in np.abs(path[250:]).max(0)[:2]), f"{run.seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", type=int, default=60)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, each on its share of the cores")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        scratch, jobs = Path(folder), arguments.jobs
        if "pid" in arguments.parts and TOOLS.exists():
            header = ["loop", "error over PID's", "in the worst case", "movement", "offset", "C differs by", "run (s)"]
            names = ("dead_time", "inverse_response", "dryer", "heater", "belt")
            print_table("Beside the best PID", header, in_processes(pid_row, [(name, scratch) for name in names], jobs))
        if "tclab" in arguments.parts:
            header = ["seed", "largest error (K)", "with the room 8 K colder", "run (s)"]
            print_table("TCLab", header, in_processes(tclab_row, [(seed, scratch) for seed in range(3)], jobs))
        if "rotary" in arguments.parts:
            header = ["seed", "largest error of the arm (rad)", "of the pole", "run (s)"]
            print_table(
                "Rotary pendulum", header, in_processes(rotary_row, [(seed, scratch) for seed in range(3)], jobs)
            )
        if "random" in arguments.parts:
            rows = list(in_processes(random_row, [(seed, scratch) for seed in range(arguments.loops)], jobs))
            print_table("Random loops", ["seed", "loop", "outcome", "largest final error", "run (s)"], rows)
            print_table("Their tally", ["outcome", "loops"], Counter(row[2] for row in rows).items())


if __name__ == "__main__":
    main()
