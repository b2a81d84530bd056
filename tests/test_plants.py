"""The built-in mechanical plants, against equations of motion that are derived in other ways."""

import pytest
import torch
from scipy.spatial.transform import Rotation

import lmgtorch as lmg
from lmgtorch.plants.imperfect import Imperfect

TINY = 1e-7


def random(count, seed):
    return 2 * torch.rand(count, generator=torch.Generator().manual_seed(seed), dtype=torch.float64) - 1


def rates(plant, x, u):
    return (plant.dynamics(x[None], u[None])[0] - x) / TINY


def lagrange(energy, x, force):
    """The accelerations, from the kinetic less the potential energy as a function of positions and rates."""
    size, slope, curvature = len(force), torch.func.grad(energy)(x), torch.autograd.functional.hessian(energy, x)
    return torch.linalg.solve(curvature[size:, size:], force + slope[:size] - curvature[size:, :size] @ x[size:])


@pytest.mark.parametrize(("kind", "joint"), [(lmg.plants.Pendubot, 0), (lmg.plants.Acrobot, 1)])
def test_the_double_pendulum_obeys_lagranges_equations(kind, joint):
    plant, x, u = kind(dt=TINY, damping1=0.03, damping2=0.07), 3 * random(4, 0), 5 * random(1, 1)

    def energy(x):
        first, second, outer = x[2], x[2] + x[3], x[0] + x[1]
        kinetic = (plant.inertia1 + plant.m2 * plant.l1**2) * first**2 / 2 + plant.inertia2 * second**2 / 2
        kinetic = kinetic + plant.m2 * plant.l1 * plant.r2 * first * second * x[1].cos()
        depth = plant.m1 * plant.r1 * x[0].cos() + plant.m2 * (plant.l1 * x[0].cos() + plant.r2 * outer.cos())
        return kinetic + plant.gravity * depth

    expected = lagrange(energy, x, u * torch.eye(2)[joint] - x.new_tensor([0.03, 0.07]) * x[2:])
    torch.testing.assert_close(rates(plant, x, u), torch.cat([x[2:], expected]), atol=1e-3, rtol=1e-4)


def test_pushes_move_the_rates_once_in_a_hundred_steps():
    state = lmg.Space(x=lmg.Range(-1, 1), speed=lmg.Range(-5, 5, rate_of="x"))
    task = lmg.Task(state=state, action=lmg.Space(u=lmg.Range(-1, 1)), dt=1, cost=lambda x: x[..., 0] ** 2)
    plant = Imperfect(lmg.plants.StandIn(task, lambda x, u: x, [[0, 0]]), task).varied({"push": 0.1})
    plant.reset(200_000, 0)
    x, speed = plant.step(torch.zeros(200_000, 1), torch.ones(200_000, dtype=torch.bool)).state.T
    assert not x.any()
    assert float((speed != 0).double().mean()) == pytest.approx(0.01, rel=0.1)
    assert float(speed[speed != 0].std()) == pytest.approx(1, rel=0.1)


def test_the_double_cart_pole_obeys_lagranges_equations():
    plant, x, u = lmg.plants.DoubleCartPole(m2=0.3, l2=0.7, cart_mass=1.4, dt=TINY), 3 * random(6, 2), 9 * random(1, 3)

    def energy(x):
        lengths, masses = x.new_tensor([plant.l1, plant.l2]), x.new_tensor([plant.m1, plant.m2])
        across = x[3] + (lengths * x[1:3].cos() * x[4:]).cumsum(0)
        upward, height = (lengths * x[1:3].sin() * x[4:]).cumsum(0), (lengths * x[1:3].cos()).cumsum(0)
        return plant.cart_mass * x[3] ** 2 / 2 + masses @ ((across**2 + upward**2) / 2 - plant.gravity * height)

    expected = lagrange(energy, x, u * torch.eye(3)[0])
    torch.testing.assert_close(rates(plant, x, u), torch.cat([x[3:], expected]), atol=1e-3, rtol=1e-4)


def test_the_quadrotor_is_a_rigid_body():
    x, u, inertia = random(12, 4), 1 + random(4, 5), torch.tensor([0.004, 0.004, 0.007], dtype=torch.float64)
    attitude = Rotation.from_euler("ZYX", x[3:6].flip(0).numpy())
    turned = (attitude * Rotation.from_rotvec(TINY * x[9:].numpy())).as_euler("ZYX")[::-1].copy()
    torque = torch.stack([0.15 * (u[1] - u[3]), 0.15 * (u[2] - u[0]), 0.02 * (u[0] - u[1] + u[2] - u[3])])
    expected = [
        x[6:9],
        (torch.from_numpy(turned) - x[3:6]) / TINY,
        torch.from_numpy(attitude.apply([0, 0, float(u.sum()) / 0.5]) - [0, 0, 9.81]),
        (torque - torch.linalg.cross(x[9:], inertia * x[9:])) / inertia,
    ]
    torch.testing.assert_close(rates(lmg.plants.Quadrotor(dt=TINY), x, u), torch.cat(expected), atol=1e-4, rtol=1e-4)


def test_the_planar_quadrotor_moves_as_the_whole_one_does_in_a_plane():
    x, u, plane = random(6, 6), 2 + random(2, 7), [1, 2, 3, 7, 8, 9]
    whole = torch.zeros(12, dtype=torch.float64).index_copy(0, torch.tensor(plane), x)
    thrusts = torch.stack([u.sum() / 4, u[0] - u.sum() / 4, u.sum() / 4, u[1] - u.sum() / 4])
    expected = lmg.plants.Quadrotor().dynamics(whole[None], thrusts[None])[0, plane]
    torch.testing.assert_close(lmg.plants.PlanarQuadrotor().dynamics(x[None], u[None])[0], expected)
