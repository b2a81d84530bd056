"""Problems with known answers, written out apart from the package's own plants and costs."""

import dataclasses
import math

import numpy as np
import torch
from scipy.linalg import solve_discrete_are

import lmgtorch as lmg

DT, SIGMA = 0.01, 4.0

# α: ρ/Δt, v(π, 0), v(π/2, −2), u(π/2, −2), u(0.2, 0), mean arrival time at m = 1. From an independent prototype.
PENDULUM_TABLE = {
    0: (0.634, 2.010, 1.126, -27.64, -9.40, 1.19),
    0.5: (1.018, 2.183, 1.258, -41.60, -14.49, 1.18),
    0.75: (1.667, 2.122, 1.372, -50.75, -22.75, 1.25),
    0.9: (2.250, 1.443, 1.105, -25.72, -27.61, 1.53),
    1: (2.363, 1.126, 0.912, -16.85, -26.29, 1.84),
}


def pendulum_cost(x):
    return 2.5 * DT * (1 - torch.exp(-((x[..., 0] / (math.pi / 4)) ** 2) - (x[..., 1] / math.pi) ** 2))


def pendulum_model(x, u):
    return x + DT * torch.stack([x[..., 1], 9.8 * x[..., 0].sin() - 0.05 * x[..., 1] + u[..., 0]], dim=-1)


def upright(x):
    return (x[..., 0].abs() < 0.1) & (x[..., 1].abs() < 0.5)


SWING_UP = lmg.Trial(success=upright, steps=10_000, episodes=1000)
PENDULUM = lmg.Task(
    state=lmg.Space(theta=lmg.Angle(), omega=lmg.Range(-4 * math.pi, 4 * math.pi)),
    action=lmg.Space(torque=lmg.Gaussian(sigma=SIGMA)),
    dt=DT,
    cost=pendulum_cost,
    temperature=0.1,
)


class LinearQuadratic:
    """x′ = A·x + B·u·dt with q = ½·xᵀQx, and its Riccati solution."""

    def __init__(self, a, b, q, sigmas, dt, reach, temperature, discount=None):
        self.a, self.b, self.q, self.sigmas = (np.array(part, dtype=float) for part in (a, b, q, sigmas))
        self.task = lmg.Task(
            state=lmg.Space(**{f"x{i}": lmg.Range(-end, end) for i, end in enumerate(reach)}),
            action=lmg.Space(**{f"u{i}": lmg.Gaussian(sigma) for i, sigma in enumerate(sigmas)}),
            dt=dt,
            cost=lambda x: 0.5 * ((x @ x.new_tensor(self.q)) * x).sum(-1),
            temperature=temperature,
            discount=discount,
        )
        self.inner_states = np.random.default_rng(0).uniform(-0.2, 0.2, (50, len(reach))) * reach

    def model(self, x, u):
        return x @ x.new_tensor(self.a).T + u @ x.new_tensor(self.b).T * self.task.dt

    def riccati(self, alpha):
        """P in v = ½·xᵀPx + constant, and the cost that the noise adds to each step."""
        task, root = self.task, math.sqrt(self.task.discount or 1)
        price = np.diag(task.temperature * task.dt / ((1 - alpha) * self.sigmas**2))
        push = root * self.b * task.dt
        p = solve_discrete_are(root * self.a, push, self.q, price)
        spread = np.linalg.det(np.eye(len(price)) + np.linalg.solve(price, push.T @ p @ push))
        return p, task.temperature / (2 * (1 - alpha)) * math.log(spread)


def linearised_pendulum(discount=None):
    q = np.diag([5 * DT / (math.pi / 4) ** 2, 5 * DT / math.pi**2])
    return LinearQuadratic([[1, DT], [9.8 * DT, 1 - 0.05 * DT]], [[0], [1]], q, [SIGMA], DT, [2, 10], 0.1, discount)


def leaky_tank():
    """One state, so that it solves in a moment."""
    return LinearQuadratic([[0.95]], [[1]], [[0.1]], [0.5], 0.05, [3], 0.2)


def weak_pendulum_model(x, u):
    """Pendulum-v1, from its documentation."""
    omega = (x[..., 1] + 0.05 * (15 * x[..., 0].sin() + 3 * u[..., 0])).clamp(-8, 8)
    return torch.stack([x[..., 0] + 0.05 * omega, omega], dim=-1)


WEAK_PENDULUM = lmg.Task(
    state=lmg.Space(theta=lmg.Angle(), omega=lmg.Range(-8, 8)),
    action=lmg.Space(torque=lmg.Range(-2, 2)),
    dt=0.05,
    cost=lambda x: x[..., 0] ** 2 + 0.1 * x[..., 1] ** 2,
    action_cost=lambda u: 0.001 * u[..., 0] ** 2,
)


def heater_model(x, u):
    return x + (10 - x + 40 * u) / 120


HEATER = lmg.Task(
    state=lmg.Space(temperature=lmg.Range(5, 35)),
    action=lmg.Space(heat=lmg.Range(0, 1)),
    dt=1,
    cost=lambda x: (x[..., 0] - 21) ** 2,
)


def closed_loop(controller, model, start, steps):
    """The states of a noise-free episode."""
    states = [torch.tensor(start, dtype=torch.float64)]
    for _ in range(steps):
        states.append(controller.state.wrap(model(states[-1], controller(states[-1]))))
    return torch.stack(states)


CARTPOLE = lmg.Task(
    state=lmg.Space(p=lmg.Range(-2.4, 2.4), theta=lmg.Angle(), dp=lmg.Range(-6, 6), omega=lmg.Range(-12, 12)),
    action=lmg.Space(force=lmg.Range(-10, 10)),
    dt=0.05,
    cost=lambda x: 1 - x[..., 1].cos() + 0.1 * x[..., 0] ** 2 + 10 * (x[..., 0].abs() > 2.2),
    action_cost=lambda u: 0.0001 * u[..., 0] ** 2,
)


@dataclasses.dataclass
class Tank(lmg.plants.Simulator):
    """`leaky_tank` as a plant."""

    keep: float = 0.95

    def dynamics(self, x, u):
        return self.keep * x + 0.05 * u

    def start(self, episodes, generator):
        return torch.ones(episodes, 1)
