"""Process loops and their logs, written out apart from the package."""

from collections import deque

import numpy as np
from scipy.signal import cont2discrete, tf2ss

import lmgtorch as lmg

PERCENT = lmg.Range(0, 100)


class Rig:
    """zeros(s)/lags(s) after a dead time, sampled every second. It starts at rest with both signals at 40."""

    def __init__(self, lags, delay=0, zero=0, gain=1, noise=0.05, valve=lambda u: u, seed=0):
        poles = np.poly([-1 / lag for lag in lags]) * np.prod(lags)
        self.a, b, c, *_ = cont2discrete(tf2ss([zero, 1] if zero else [1], poles), 1)
        self.b, self.c, self.x = b[:, 0], gain * c[0], np.zeros(len(b))
        self.waiting, self.noise, self.valve, self.rng = deque([0] * delay), noise, valve, np.random.default_rng(seed)

    @property
    def output(self):
        return 40 + self.c @ self.x

    def read(self):
        return self.output + self.noise * self.rng.normal()

    def step(self, u, load=0):
        self.waiting.append(self.valve(u) - self.valve(40) + load)
        self.x = self.a @ self.x + self.b * self.waiting.popleft()


def random_steps(count, low=0, high=100, seed=1):
    rng = np.random.default_rng(seed)
    return np.repeat(rng.uniform(low, high, count), rng.integers(1, 11, count))[:count]


def record(rig, actions, loads=None):
    readings = []
    for u, load in zip(actions, 0 * actions if loads is None else loads, strict=True):
        readings.append(rig.read())
        rig.step(u, load)
    return {"y": np.array(readings), "u": actions}


def process_task(slew=None, **others):
    return lmg.Task(
        **{
            "state": lmg.Space(y=PERCENT),
            "action": lmg.Space(u=lmg.Range(0, 100, slew=slew)),
            "dt": 1,
            "cost": lambda x: (x[..., 0] - 50) ** 2,
            "setpoint": lmg.Space(y=lmg.Range(30, 70)),
            **others,
        }
    )


def log_of(task, columns, folder):
    np.savez(folder / "log.npz", **columns)
    return lmg.read_log(task, folder / "log.npz", period=task.dt)


def follow(law, rig, targets, loads=0):
    """The true outputs and the actions. `law` maps a reading and a target to the action."""
    path = []
    for target, load in np.broadcast(targets, loads):
        rig.step(u := law(rig.read(), target), load)
        path.append((rig.output, u))
    return np.array(path).T


def law_of(controller):
    feedback = controller.start()
    return lambda y, target: feedback([y], setpoint=[target])[0]
