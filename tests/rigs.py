"""Simulated rigs and their logs, written out apart from the package's plants."""

import math
from pathlib import Path

import numpy as np
import pytest

import lmgtorch as lmg

REAL_LOG = Path(__file__).parents[2] / "shared" / "data" / "logs" / "unbalanced_disk.csv"
needs_real_log = pytest.mark.skipif(not REAL_LOG.exists(), reason=f"the real rig's log is not at {REAL_LOG}")

DT, GAIN = 0.025, 28.1362
DISK = lmg.Task(
    state=lmg.Space(th=lmg.Angle(), omega=lmg.Range(-35, 35, rate_of="th")),
    action=lmg.Space(u=lmg.Range(-3, 3)),
    dt=DT,
    cost=lambda x: 1 + x[..., 0].cos() + 0.001 * x[..., 1] ** 2,
)
SWING_UP = lmg.Trial(
    steps=240, episodes=20, hold=81, success=lambda x: x[..., 0].abs() > math.pi - 0.25, start={"th": 0, "omega": 0}
)


def disk_acceleration(theta, omega, u):
    return -(11.3398**2) * math.sin(theta) - 1.33283 * omega - 6.06273 * math.tanh(omega / 0.001) + GAIN * u


def disk_log(policy, rows, period=DT, jitter=0.0, noise=0.001, start=0.0, gust=0.0, seed=0):
    """Columns t, u and th. `policy(readings so far, rng)` gives the voltage that is held until the next row."""
    rng = np.random.default_rng(seed)
    times = period * (np.arange(rows + 1) + jitter * rng.uniform(-1, 1, rows + 1))
    theta, omega, wind, readings, actions = start, 0.0, 0.0, [], []
    for span in np.diff(times).tolist():
        readings.append(theta + noise * rng.normal())
        actions.append(min(3, max(-3, policy(readings, rng))))
        wind = 0.9 * wind + 0.44 * gust * rng.normal()
        steps = math.ceil(span / 0.001)
        for _ in range(steps):
            theta += omega * span / steps / 2
            omega += (disk_acceleration(theta, omega, actions[-1]) + wind) * span / steps
            theta += omega * span / steps / 2
    return {"t": times[:-1], "u": np.array(actions), "th": np.array(readings)}


def white_noise(readings, rng):
    return rng.uniform(-3, 3)


def held_noise(rows, size=3.0):
    level = [0.0]

    def policy(readings, rng):
        if (len(readings) - 1) % rows == 0:
            level[0] = rng.uniform(-size, size)
        return level[0]

    return policy


def balancer(dither=0.0, memory=0.0, integral=0.0, hold=1):
    """A PD controller that holds the disk upright, with a filter on its rate and an integrator."""
    rate, total, extra = [0.0], [0.0], held_noise(hold, dither)

    def policy(readings, rng):
        error = readings[-1] - math.pi
        rate[0] = memory * rate[0] + (1 - memory) * (readings[-1] - readings[-2:][0]) / DT
        total[0] += integral * error * DT
        return -10 * error - 0.7 * rate[0] - total[0] + extra(readings, rng)

    return policy


def heater_log(policy, rows, noise=0.05, gust=0.0, seed=0):
    rng = np.random.default_rng(seed)
    temperature, draught, readings, actions = 21.0, 0.0, [], []
    for _ in range(rows):
        readings.append(temperature + noise * rng.normal())
        actions.append(min(1, max(0, policy(readings, rng))))
        draught = 0.98 * draught + 0.2 * gust * rng.normal()
        temperature += (10 + draught - temperature + 40 * actions[-1]) / 120
    return {"heat": np.array(actions), "temperature": np.array(readings)}


def thermostat(dither=0.0, memory=0.0, integral=0.0, gain=0.3, hold=1):
    error, total, extra = [0.0], [0.275], held_noise(hold, dither)

    def policy(readings, rng):
        error[0] = memory * error[0] + (1 - memory) * (21 - readings[-1])
        total[0] += integral * error[0]
        return total[0] + gain * error[0] + extra(readings, rng)

    return policy


def csv_text(columns):
    rows = (",".join(f"{value:.6f}" for value in row) for row in zip(*columns.values(), strict=True))
    return "\n".join([",".join(columns), *rows]) + "\n"


def save(path, columns):
    path.write_text(csv_text(columns))
    return path
