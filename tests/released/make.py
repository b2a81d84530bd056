"""Make the files in `format1/`. Run it with commit 187681a as the working directory and on PYTHONPATH:

python make.py FOLDER
"""

import dataclasses
import json
import math
import subprocess
import sys
from pathlib import Path

import torch

import lmgtorch as lmg

OUT = Path(sys.argv[1]).resolve()
SMALL = ["pictures=false", "task.trial.episodes=3"]
HEATER = ["--config-dir=examples", "task=heater", "solver.resolution=65", "pictures=false"]
RIG = ["--config-dir=examples", "task=rig", "data.path=rig.csv"]
RUNS = {
    "gaussian": ["model=exact", "solver.resolution=[24,25]", *SMALL],
    "gymnasium": ["task=gym_pendulum", "data.steps=100", "solver.resolution=[40,41]", *SMALL],
    "own_code": [*HEATER, "data.steps=60", "model=network", "model.width=4"],
    "log": [*RIG, "solver.resolution=[40,41]", "model.centres=8", "pictures=false", "+task.trial.episodes=3"],
    "gridworld": ["task=gridworld", "pictures=false"],
    "sweep": ["-m", *HEATER, "data.steps=60", "model=linear", "alpha=0,0.9"],
}


def learned(kind, task, model, **options):
    x, u = task.state.scatter(200), task.random_actions(200, torch.Generator().manual_seed(0))
    return kind(task, **options).fit(lmg.Transitions(x, u, model(x, u)))


def controllers():
    tank = lmg.Task(
        state=lmg.Space(x=lmg.Range(-3, 3)),
        action=lmg.Space(u=lmg.Gaussian(0.5)),
        dt=0.05,
        cost=lambda x: 0.05 * x[..., 0] ** 2,
        temperature=2,
    )
    leak = learned(lmg.dynamics.Linear, tank, lambda x, u: 0.95 * x + 0.05 * u)
    yield "rbf", lmg.solve(dataclasses.replace(tank, discount=0.9), leak, solver="rbf")
    yield "paper", lmg.solve(tank, leak, solver="paper")
    yield "gaussian_goal", lmg.solve(dataclasses.replace(tank, goal=lambda x: x[..., 0].abs() < 0.3), leak)
    plane = lmg.Task(
        state=lmg.Space(x=lmg.Range(-2, 2), y=lmg.Range(-2, 2)),
        action=lmg.Space(gear=lmg.Choice(-1, 0, 1), push=lmg.Range(-1, 1)),
        dt=0.1,
        cost=lambda x: 1 + 0 * x[..., 0],
        action_cost=lambda u: 0.1 * u[..., 1] ** 2,
        goal=lambda x: x[..., 0] > 1.5,
        forbidden=lambda x: x.norm(dim=-1) < 0.5,
    )
    glide = learned(lmg.dynamics.MLP, plane, lambda x, u: x + 0.1 * u, hidden=[4], steps=20)
    yield "choice_goal_lookahead", lmg.solve(plane, glide, 0.5, resolution=21, lookahead=2)


def main():
    OUT.mkdir(parents=True)
    subprocess.run([sys.executable, "examples/record.py", "rig.csv"], check=True)
    for name, overrides in RUNS.items():
        subprocess.run([sys.executable, "train.py", *overrides, f"hydra.run.dir={OUT / name}"], check=True)
    for name, controller in controllers():
        controller.save(OUT / f"{name}.safetensors")
    for file in [*OUT.rglob("events.*"), *OUT.rglob("report.html"), *OUT.rglob("multirun.yaml")]:
        file.unlink()  # they are never read back
    for file in OUT.rglob("run.json"):  # as if the run had been moved from another machine
        file.write_text(file.read_text().replace(str(Path.cwd()), "/moved"))

    sys.path.insert(0, "examples")
    from network import Residual  # noqa: PLC0415

    expected = {}
    for file in sorted(OUT.rglob("*.safetensors")):
        if file.name == "stand_in.safetensors" or file.parent.name == "gridworld":
            continue
        heater = lmg.load(OUT / "sweep/0").system
        controller = lmg.load(file, model=Residual(heater, 4) if file.parent.name == "own_code" else None)
        x, feedback = 1.1 * controller.state.scatter(12), controller.start()
        readings = [[0.3 * math.sin(step)] * len(controller.system.measured) for step in range(4)]
        expected[file.relative_to(OUT).as_posix()] = {
            "states": x.tolist(),
            **{name: getattr(controller, name)(x).tolist() for name in ("forward", "value", "disturbance")},
            "readings": readings,
            "feedback": [feedback(each).tolist() for each in readings],
            "average_cost": controller.average_cost,
            "diagnostics": controller.diagnostics._asdict(),
        }
    (OUT / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
