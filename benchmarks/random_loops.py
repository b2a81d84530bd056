"""Seeded random process loops, written apart from the package, and the logs that they give."""

import math
from collections import deque
from pathlib import Path

import numpy as np
from scipy.signal import cont2discrete, tf2ss

SUBSTEPS, REST = 4, 50.0


class RandomLoop:
    """One to four lags after a dead time of up to 20 periods. The period is 1 s, and both signals span 0 to 100."""

    def __init__(self, seed: int) -> None:
        self.seed, rng = seed, np.random.default_rng(seed)
        self.order, self.delay = int(rng.integers(1, 5)), int(rng.integers(0, 20 * SUBSTEPS + 1)) / SUBSTEPS
        self.integrates, self.has_valve, has_zero, has_feedback = rng.random(4) < [0.2, 0.25, 0.4, 0.3]
        self.has_feedback = has_feedback or self.integrates
        lags = np.sort(np.exp(rng.uniform(math.log(2), math.log(50), self.order)))[::-1]
        self.zero = float(rng.choice([-1, 1]) * rng.uniform(0.2, 0.7) * lags[0]) if has_zero and self.order > 1 else 0
        self.gain = float(rng.choice([-1, 1, 1]) * np.exp(rng.uniform(math.log(0.7), math.log(1.6))))
        self.bend = float(rng.choice([-1, 1]) * rng.uniform(1, 3)) if self.has_valve else 0
        self.noise = float(np.exp(rng.uniform(math.log(0.02), math.log(0.4))))
        poles = np.array([3 * lags[0], 0.0] if self.integrates else [lags[0], 1.0])
        for lag in lags[1:]:
            poles = np.polymul(poles, [lag, 1])
        self.a, b, c, *_ = cont2discrete(tf2ss(np.trim_zeros([self.zero, 1], "f"), poles), 1 / SUBSTEPS)
        self.b, self.c = np.array(b)[:, 0], self.gain * np.array(c)[0]
        self.dead_time = self.delay + lags[1:].sum() + max(-self.zero, 0) + 1
        # A cautious proportional gain, for a log under feedback.
        self.proportional = min(0.25 * lags[0] * (3 if self.integrates else 1) / self.dead_time, 1.5) / self.gain
        self.time_scale = lags[0] + self.dead_time
        self.reset()

    def __str__(self) -> str:
        kinds = {"integrating": self.integrates, "valve": self.has_valve, "feedback": self.has_feedback}
        kinds |= {"lead": self.zero > 0, "inverse response": self.zero < 0}
        return ", ".join([f"order {self.order}", f"delay {self.delay:g}", *(name for name in kinds if kinds[name])])

    def reset(self) -> None:
        self.x, self.rng = np.zeros(len(self.b)), np.random.default_rng(self.seed + 1)
        self.waiting = deque([0.0] * round(self.delay * SUBSTEPS))

    @property
    def output(self) -> float:
        return REST + float(self.c @ self.x)

    def read(self) -> float:
        return self.output + self.noise * self.rng.standard_normal()

    def step(self, u: float, load: float = 0.0) -> None:
        flow = 50 * math.expm1(self.bend * (u - REST) / 100) / math.sinh(self.bend / 2) if self.bend else u - REST
        for _ in range(SUBSTEPS):
            self.waiting.append(flow + load)
            self.x = self.a @ self.x + self.b * self.waiting.popleft()

    def write_case(self, folder: Path, periods: int = 2500) -> None:
        """As the guide says: random steps over the whole range, or a fifth of it as dither, held 1 to 10 periods."""
        self.reset()
        steps, rows = np.repeat(self.rng.uniform(-1, 1, periods), self.rng.integers(1, 11, periods)), []
        for period, step in enumerate(steps[:periods]):
            y = self.read()
            u = REST + (self.proportional * (REST - y) + 20 * step if self.has_feedback else 50 * step)
            rows.append((period, y, u := min(max(u, 0), 100)))
            self.step(u)
        (folder / "task").mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / "log.csv", rows, "%.6g", ",", header="t,y,u", comments="")
        (folder / "task" / "process.yaml").write_text(
            "name: process\nstate: {y: [0, 100]}\naction: {u: [0, 100]}\ndt: 1\nsetpoint: {y: [42, 58]}\n"
            "cost: {name: quadratic, weight: {y: 1}, target: {y: 50}}\nlog: {time: t}\n"
            "trial: {steps: 1200, episodes: 10, hold: 100, success: {name: near, target: {y: 50}, tolerance: {y: 1}}}\n"
        )
