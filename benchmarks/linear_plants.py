"""Plants whose best controller near the target is the linear-quadratic regulator. The tests use them too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import expm, solve_discrete_are
from torch import Tensor

import lmgtorch as lmg

Matrix = NDArray[np.float64]
Function = Callable[[Tensor], Tensor]


@dataclass
class Regulated:
    """x′ = A·x + B·u near the origin, with the cost Σ q·x² + Σ r·u² and ranges that are symmetric about it."""

    a: Matrix
    b: Matrix
    q: ArrayLike
    r: ArrayLike
    dt: float
    reach: Sequence[float]
    limits: Sequence[float] | None = None
    """The default is the absolute row sums of the gain, so that the regulator never clips within the ranges."""
    nonlinear: Callable[[Tensor, Tensor], Tensor] | None = None

    @cached_property
    def riccati(self) -> tuple[Matrix, Matrix]:
        """P and K."""
        a, b, r = self.a, self.b, np.diag(np.asarray(self.r, dtype=float))
        p = solve_discrete_are(a, b, np.diag(np.asarray(self.q, dtype=float)), r)
        return p, np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)

    @cached_property
    def task(self) -> lmg.Task:
        limits = np.abs(self.riccati[1]) @ self.reach if self.limits is None else self.limits
        return lmg.Task(
            state=lmg.Space(**{f"x{index}": lmg.Range(-end, end) for index, end in enumerate(self.reach)}),
            action=lmg.Space(**{f"u{index}": lmg.Range(-end, end) for index, end in enumerate(limits)}),
            dt=self.dt,
            cost=lambda x: x.square() @ x.new_tensor(self.q),
            action_cost=lambda u: u.square() @ u.new_tensor(self.r),
        )

    def model(self, x: Tensor, u: Tensor) -> Tensor:
        if self.nonlinear is not None:
            return self.nonlinear(x, u)
        return x @ x.new_tensor(self.a).T + u @ x.new_tensor(self.b).T

    def regulator(self, x: Tensor) -> Tensor:
        return self.task.action.confine(-x @ x.new_tensor(self.riccati[1]).T)

    @cached_property
    def steps(self) -> int:
        """Enough for the regulator's slowest mode to shrink a million times."""
        radius = np.abs(np.linalg.eigvals(self.a - self.b @ self.riccati[1])).max()
        return int(np.clip(np.log(1e-6) / np.log(radius), 100, 20_000))

    def run(self, policy: Function, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each start: the cost, and the largest and the final error as a share of the ranges."""
        states, actions = [x], []
        for _ in range(self.steps):
            actions.append(policy(states[-1]))
            states.append(self.model(states[-1], actions[-1]).nan_to_num().clamp(-1e12, 1e12))
        path, costs = torch.stack(states), torch.stack(actions).square() @ x.new_tensor(self.r)
        errors = (path / x.new_tensor(self.reach)).abs().amax(-1)
        return (self.task.cost(path[:-1]) + costs).sum(0), errors.amax(0), errors[-1] / 2

    def starts(self, count: int = 40, share: float = 0.4) -> Tensor:
        """Random starts, shrunk until the regulator keeps the state within `share` of the ranges."""
        draws = torch.rand(count, len(self.reach), generator=torch.Generator().manual_seed(1), dtype=torch.float64)
        x = share * (2 * draws - 1) * draws.new_tensor(self.reach)
        for _ in range(60):
            if not (leaves := self.run(self.regulator, x)[1] > share).any():
                break
            x[leaves] *= 0.7
        return x

    def against_regulator(self, controller: Function, starts: Tensor | None = None) -> tuple[float, float]:
        """The worst ratio of a controller's cost to the regulator's, and its worst final error."""
        x = self.starts() if starts is None else starts
        cost, _, error = self.run(controller, x)
        return float((cost / self.run(self.regulator, x)[0]).max()), float(error.max())


def sampled(a: ArrayLike, b: ArrayLike, dt: float) -> tuple[Matrix, Matrix]:
    """The exact step of ẋ = A·x + B·u under an action that is held for dt."""
    joint = np.hstack([np.asarray(a, dtype=float), np.asarray(b, dtype=float)])
    step = expm(dt * np.pad(joint, ((0, joint.shape[1] - len(joint)), (0, 0))))[: len(joint)]
    return step[:, : len(joint)], step[:, len(joint) :]


def random_plant(seed: int) -> Regulated:
    """The seed also sets the size: 1 to 8 states, 1 or 2 actions, and whether the plant is stable."""
    rng, states, actions = np.random.default_rng(seed), 1 + seed % 8, 1 + seed // 8 % 2
    a, b = rng.normal(size=(states, states)), rng.normal(size=(states, actions))
    a += ((-0.2 if seed // 16 % 3 == 1 else 0.5) - np.linalg.eigvals(a).real.max()) * np.eye(states)
    return Regulated(*sampled(a, b, 0.05), np.ones(states), np.full(actions, 0.1), 0.05, [1.0] * states)


def linearised_cart_pole() -> Regulated:
    a = np.array([[0, 0, 1, 0], [0, 0, 0, 1], [0, -0.717, 0, 0], [0, 15.78, 0, 0]])
    step = sampled(a, [[0.0], [0.0], [0.976], [-1.463]], 0.02)
    return Regulated(*step, [1, 10, 0.1, 0.1], [0.01], 0.02, [2.4, 0.4, 3, 3], [20])


def magnetic_levitation() -> Regulated:
    """A ball hangs 30 mm under a coil that carries 1 A. The states and the voltage are offsets from that point."""
    gap, gravity, lag, dt = 0.03, 9.81, 0.02, 0.002

    def step(x: Tensor, u: Tensor) -> Tensor:
        fall, speed, current = x.unbind(-1)
        pull = gravity * ((1 + current) * gap / (gap + fall).clamp(min=1e-3)) ** 2
        return x + dt * torch.stack([speed, gravity - pull, (u[..., 0] - current) / lag], dim=-1)

    a = np.eye(3) + dt * np.array([[0, 1, 0], [2 * gravity / gap, 0, -2 * gravity], [0, 0, -1 / lag]])
    return Regulated(a, np.array([[0], [0], [dt / lag]]), [1e4, 1, 0.1], [0.1], dt, [0.015, 0.5, 1], [2], step)


def wide_double_integrator() -> Regulated:
    return Regulated(*sampled([[0, 1], [0, 0]], [[0], [1]], 0.05), [1, 1], [0.1], 0.05, [100, 100], [5])
