"""A rotary pendulum that shows only its two encoders, written apart from the package, and its log under feedback."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_discrete_are

Vector = NDArray[np.float64]

DT, COUNTS, MOST_VOLTS = 0.02, 2048, 6
ARM_INERTIA, POLE_INERTIA, COUPLING, WEIGHT = 2.3e-4, 1.33e-4, 1.32e-4, 0.0152
TASK = """name: rotary
state: {arm: [-2, 2], pole: angle}
action: {u: [-6, 6]}
dt: 0.02
cost: {name: quadratic, weight: {arm: 1, pole: 1}}
log: {time: t}
"""


def slopes(x: Vector, volts: float) -> Vector:
    """The state is (arm, pole, their rates), and the pole is upright at 0."""
    (arm_rate, pole_rate), sin, cos = x[2:], math.sin(x[1]), math.cos(x[1])
    inertia = [[ARM_INERTIA + POLE_INERTIA * sin**2, -COUPLING * cos], [-COUPLING * cos, POLE_INERTIA]]
    on_arm = (
        0.005 * volts - 7e-4 * arm_rate - (2 * POLE_INERTIA * cos * arm_rate + COUPLING * pole_rate) * sin * pole_rate
    )
    on_pole = (POLE_INERTIA * cos * arm_rate**2 + WEIGHT) * sin - 1e-5 * pole_rate
    return np.concatenate([x[2:], np.linalg.solve(inertia, [on_arm, on_pole])])


def step(x: Vector, volts: float) -> Vector:
    for _ in range(4):
        x = x + DT / 4 * slopes(x + DT / 8 * slopes(x, volts), volts)
    return x


def encoders(x: Vector) -> Vector:
    return np.round(x[:2] * COUNTS / math.tau) * math.tau / COUNTS


def write_case(folder: Path, seed: int, periods: int = 3000) -> None:
    """A regulator holds it up from the encoders' differences, under a dither of 1 V and a load of 0.1 V."""
    a, b = np.array([step(1e-6 * each, 0) for each in np.eye(4)]).T / 1e-6, step(np.zeros(4), 1e-6)[:, None] / 1e-6
    matrix = solve_discrete_are(a, b, np.diag([5.0, 1, 0, 0]), np.eye(1))
    gain, rng = np.linalg.solve(1 + b.T @ matrix @ b, b.T @ matrix @ a)[0], np.random.default_rng(seed)
    x, last, rows = np.zeros(4), np.zeros(2), []
    for period, dither in enumerate(np.repeat(rng.uniform(-1, 1, periods), rng.integers(1, 11, periods))[:periods]):
        angles = encoders(x)
        volts = float(np.clip(dither - gain @ np.concatenate([angles, (angles - last) / DT]), -MOST_VOLTS, MOST_VOLTS))
        rows.append((period * DT, *angles, volts))
        x, last = step(x, volts + 0.1), angles
    (folder / "task").mkdir(parents=True, exist_ok=True)
    np.savetxt(folder / "log.csv", rows, "%.7g", ",", header="t,arm,pole,u", comments="")
    (folder / "task" / "process.yaml").write_text(TASK)
