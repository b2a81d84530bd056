"""A family of nonlinear plants, some of which no solver here can control. The tests use it too.

Each kind draws its parameters from a seed. Whether a controller is right is judged by a plain loop that shares no code
with the solver's own check, from starts that the solver has not seen.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

import lmgtorch as lmg

Columns = Callable[..., Sequence[Tensor]]
Draw = Callable[[float, float], float]

ANGLE = math.pi
"""As an axis's reach, this makes it an angle."""


@dataclass
class Case:
    """ẋ = rates(*x, *u), by the midpoint rule. The target is the origin, and every range is symmetric about it."""

    rates: Columns
    dt: float
    reach: Sequence[float]
    limits: Sequence[float]
    weights: Sequence[float]
    price: float
    centre: Sequence[float]
    spread: Sequence[float]
    """Starts are uniform within this of the centre."""
    seconds: float = 20

    def model(self, x: Tensor, u: Tensor) -> Tensor:
        def rates(x: Tensor) -> Tensor:
            return torch.stack(list(self.rates(*x.unbind(-1), *u.unbind(-1))), dim=-1)

        return x + self.dt * rates(x + self.dt / 2 * rates(x))

    @property
    def task(self) -> lmg.Task:
        axes = {f"x{i}": lmg.Angle() if end == ANGLE else lmg.Range(-end, end) for i, end in enumerate(self.reach)}
        angles = torch.tensor([end == ANGLE for end in self.reach])
        return lmg.Task(
            state=lmg.Space(**axes),
            action=lmg.Space(**{f"u{i}": lmg.Range(-end, end) for i, end in enumerate(self.limits)}),
            dt=self.dt,
            cost=lambda x: torch.where(angles, 2 - 2 * x.cos(), x**2) @ x.new_tensor(self.weights),
            action_cost=(lambda u: self.price * u.square().sum(-1)) if self.price else None,
        )

    def starts(self, seed: int, count: int = 50) -> Tensor:
        draws = torch.rand(count, len(self.reach), generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
        return draws.new_tensor(self.centre) + (2 * draws - 1) * draws.new_tensor(self.spread)

    def errors(self, controller: Callable[[Tensor], Tensor]) -> Tensor:
        """From each of some new starts, the largest error during the last tenth of an episode, over the range."""
        x, space, steps = self.starts(seed=1), self.task.state, round(self.seconds / self.dt)
        costed, worst = torch.tensor(self.weights) > 0, x.new_zeros(len(x))
        for step in range(steps):
            x = space.wrap(self.model(x, controller(x)).nan_to_num(1e6).clamp(-1e6, 1e6))
            if step >= 0.9 * steps:
                worst = worst.maximum((x.abs() / (2 * x.new_tensor(self.reach)))[:, costed].amax(-1))
        return worst


def pendulum(draw: Draw) -> Case:
    gravity, damping, torque = draw(5, 20), draw(0, 0.3), draw(0.15, 0.8)
    speed = 2.6 * gravity**0.5
    return Case(
        lambda a, w, u: (w, gravity * (a.sin() + u) - damping * w),
        *(0.04, [ANGLE, speed], [torque], [1, 0.01], 0.01, [ANGLE, 0], [0.5, 0.5]),
    )


def sticky_pendulum(draw: Draw) -> Case:
    """Dry friction, and a motor with a dead zone."""
    friction, dead = draw(0.1, 0.6), draw(0.1, 0.6)
    return Case(
        lambda a, w, u: (w, 10 * a.sin() - friction * (w / 0.1).tanh() + u - u.clamp(-dead, dead)),
        *(0.02, [ANGLE, 9], [6], [1, 0.01], 0, [ANGLE, 0], [0.5, 0.5]),
    )


def double_well(draw: Draw) -> Case:
    """The target is the hilltop between the wells, and the force may be too weak to climb it."""
    damping, force = draw(0.05, 0.6), draw(0.1, 0.5)
    return Case(
        lambda x, v, u: (v, x - x**3 - damping * v + u), *(0.1, [2, 2], [force], [1, 0.1], 0, [1, 0], [0.2, 0.2], 80)
    )


def van_der_pol(draw: Draw) -> Case:
    """The starts lie near a limit cycle, which a weak force cannot leave."""
    growth, force = draw(0.5, 1.5), draw(0.2, 1.5)
    return Case(
        lambda x, v, u: (v, growth * (1 - x**2) * v - x + u),
        *(0.05, [3, 4.5], [force], [1, 0.1], 0.01, [1.8, 0], [0.3, 0.5], 60),
    )


def reactor(draw: Draw) -> Case:
    """An exothermic stirred tank at its unstable middle steady state, in offsets from it."""
    heat, cooling = draw(0.8, 1.2) * 209, draw(15, 40)

    def rates(c: Tensor, t: Tensor, u: Tensor) -> Sequence[Tensor]:
        more = (8750 / 350 - 8750 / (350 + t).clamp(250, 400)).exp() * (0.5 + c) - 0.5
        return -c - more, heat * more - t + 2.09 * (u - t)

    return Case(rates, 0.02, [0.45, 25], [cooling], [100, 0.05], 0.001, [-0.05, -5], [0.15, 6], 15)


def lorenz(draw: Draw) -> Case:
    """Chaos, to be calmed at one of the two outer rest points."""
    rho, force = draw(25, 32), draw(15, 60)
    c = (8 / 3 * (rho - 1)) ** 0.5
    return Case(
        lambda x, y, z, u: (10 * (y - x), (x + c) * (1 - z) - y - c + u, x * y + c * (x + y) - 8 / 3 * z),
        *(0.02, [30, 36, 28], [force], [1, 1, 1], 0.01, [-8, -8, 0], [10, 10, 8]),
    )


def parking(draw: Draw) -> Case:
    """A unicycle, which no smooth feedback can park."""
    return Case(
        lambda x, y, a, v, w: (v * a.cos(), v * a.sin(), w),
        *(0.1, [2, 2, ANGLE], [draw(0.5, 1), draw(1, 2)], [1, 1, 0.1], 0.01, [0, 0, 0], [1.2, 1.2, 3], 60),
    )


def ball_and_beam(draw: Draw) -> Case:
    return Case(
        lambda r, a, v, w, u: (v, w, 5 / 7 * (r * w**2 - 9.81 * a.sin()), u),
        *(0.04, [1, 0.7, 2.5, 3], [draw(3, 15)], [1, 0.1, 0.05, 0.01], 0.001, [0] * 4, [0.7, 0.1, 0.3, 0.2]),
    )


def cart_pole(draw: Draw) -> Case:
    length, push = draw(0.4, 1), draw(6, 15)
    return Case(
        lambda p, a, v, w, u: (v, w, u, (9.81 * a.sin() - u * a.cos()) / length),
        *(0.04, [2.5, ANGLE, 6, 12], [push], [0.1, 0.5, 0, 0], 0.001, [0, ANGLE, 0, 0], [0.3] * 4),
    )


def _two_links(draw: Draw, shoulder: float) -> Case:
    def rates(a: Tensor, b: Tensor, v: Tensor, w: Tensor, u: Tensor) -> Sequence[Tensor]:
        outer, coupling = 4.9 * (a + b).sin(), 0.5 * b.sin()
        first = shoulder * u + 14.7 * a.sin() + outer + coupling * (2 * v + w) * w - 0.05 * v
        second = (1 - shoulder) * u + outer - coupling * v**2 - 0.05 * w
        near, cross, far = 3.5 + b.cos(), 1.25 + 0.5 * b.cos(), 1.25
        determinant = near * far - cross**2
        return v, w, (far * first - cross * second) / determinant, (near * second - cross * first) / determinant

    return Case(
        rates, 0.04, [ANGLE, ANGLE, 9, 15], [draw(6, 15)], [1, 0.5, 0.02, 0.02], 0.01, [ANGLE, 0, 0, 0], [0.2] * 4, 40
    )


def acrobot(draw: Draw) -> Case:
    return _two_links(draw, shoulder=0)


def pendubot(draw: Draw) -> Case:
    return _two_links(draw, shoulder=1)


def planar_quadrotor(draw: Draw) -> Case:
    """From small tilts the local law suffices, and from large ones it does not."""
    tilt = draw(0.2, 3)

    def rates(y: Tensor, z: Tensor, a: Tensor, dy: Tensor, dz: Tensor, w: Tensor, *u: Tensor) -> Sequence[Tensor]:
        lift = 9.81 + 2 * (u[0] + u[1])
        return dy, dz, w, -lift * a.sin(), lift * a.cos() - 9.81, 37.5 * (u[0] - u[1])

    reach, weights = [5, 5, ANGLE, 10, 10, 25], [1, 1, 0.5, 0.1, 0.1, 0.01]
    return Case(rates, 0.02, reach, [2.45, 2.45], weights, 0.01, [0] * 6, [1.5, 1.5, tilt, 1, 1, 1], 10)


def stiffening_chain(draw: Draw) -> Case:
    """Four masses on springs that stiffen, with a force on the first."""
    hardening, force = draw(0.2, 3), draw(1, 4)

    def rates(*state: Tensor) -> Sequence[Tensor]:
        places, speeds, u = state[:4], state[4:8], state[8]
        stretches = [places[0], *(places[i + 1] - places[i] for i in range(3)), 0 * u]
        pulls = [each + hardening * each**3 for each in stretches]
        return *speeds, *(pulls[i + 1] - pulls[i] - 0.02 * speeds[i] + u * (i == 0) for i in range(4))

    return Case(rates, 0.05, [2] * 4 + [3] * 4, [force], [1] * 4 + [0.1] * 4, 0.1, [0] * 8, [0.6] * 8, 60)


KINDS = {
    kind.__name__: kind
    for kind in (
        *(pendulum, sticky_pendulum, double_well, van_der_pol, reactor, lorenz, parking),
        *(ball_and_beam, cart_pole, acrobot, pendubot, planar_quadrotor, stiffening_chain),
    )
}


def case(kind: str, seed: int) -> Case:
    return KINDS[kind](np.random.default_rng([seed, len(kind)]).uniform)
