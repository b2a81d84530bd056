"""Every solver against answers that were found another way."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from problems import (
    DT,
    PENDULUM,
    PENDULUM_TABLE,
    SIGMA,
    LinearQuadratic,
    leaky_tank,
    linearised_pendulum,
    pendulum_cost,
    pendulum_model,
    upright,
)
from scipy.ndimage import map_coordinates
from scipy.stats import norm

import lmgtorch as lmg


def assert_matches_table(controller, alpha, value_tolerance, action_tolerance):
    rho, *rest, _ = PENDULUM_TABLE[alpha]
    values = controller.value([[math.pi, 0], [math.pi / 2, -2]]) - controller.value([0, 0])
    assert [controller.average_cost / DT, *values] == pytest.approx([rho, *rest[:2]], rel=value_tolerance)
    assert list(controller([[math.pi / 2, -2], [0.2, 0]])[:, 0]) == pytest.approx(rest[2:], rel=action_tolerance)


@pytest.mark.parametrize("alpha", PENDULUM_TABLE)
def test_pendulum_table(exact_controller, alpha):
    assert_matches_table(exact_controller(alpha), alpha, 0.002, 0.002)


@pytest.mark.parametrize(("solver", "alpha"), [("rbf", 1), ("paper", 0.75), ("paper", 1)])
def test_radial_bases_on_the_pendulum(solver, alpha):
    assert_matches_table(lmg.solve(PENDULUM, pendulum_model, alpha, solver=solver), alpha, 0.01, 0.03)


def plain_pendulum_policy(alpha, states):
    """Value iteration on z with SciPy's interpolation and NumPy's quadrature, on a grid that ours does not share."""
    theta, omega = np.linspace(-math.pi, math.pi, 80, endpoint=False), np.linspace(-4 * math.pi, 4 * math.pi, 91)
    grid = torch.from_numpy(np.stack(np.meshgrid(theta, omega, indexing="ij"), axis=-1))
    padding = 12

    def interpolate(v, x):
        rows = (np.mod(x[..., 0] + math.pi, math.tau)) / (theta[1] - theta[0])
        columns = (np.clip(x[..., 1], omega[0], omega[-1]) - omega[0]) / (omega[1] - omega[0]) + padding
        padded = np.pad(v, ((0, 0), (padding, padding)), mode="reflect", reflect_type="odd")
        return map_coordinates(padded, [rows, columns], order=3, mode="grid-wrap")

    noise, weights = np.polynomial.hermite_e.hermegauss(7)
    successors = pendulum_model(grid, torch.zeros(1)).numpy()[:, :, None] + np.outer(noise, [0, SIGMA * math.sqrt(DT)])
    v, cost, exponent = np.zeros(grid.shape[:2]), pendulum_cost(grid).numpy(), (alpha - 1) / 0.1
    for _ in range(700):
        v = cost + np.log(np.exp(exponent * interpolate(v, successors)) @ weights) / exponent
        v -= v.min()
    nudge = np.array([0, 1e-4])
    return -(SIGMA**2) / 0.1 * (interpolate(v, states + nudge) - interpolate(v, states - nudge)) / 2e-4


def test_action_along_swing_ups_matches_a_plain_solver(exact_controller):
    alpha = 0.75
    controller, trial = exact_controller(alpha), lmg.Trial(success=upright, steps=1000, episodes=2)
    runs = [lmg.evaluate(controller, PENDULUM, lmg.plants.PaperPendulum(), trial, seed=seed)[0] for seed in range(5)]
    states = torch.cat([run.trajectories[0].states for run in runs]).numpy()
    # The absolute part, a thousandth of the largest action, is for where u crosses zero.
    np.testing.assert_allclose(controller(states)[:, 0], plain_pendulum_policy(alpha, states), rtol=0.02, atol=0.08)


def assert_matches_riccati(problem, alpha, tolerance, **options):
    controller, task, x = lmg.solve(problem.task, problem.model, alpha, **options), problem.task, problem.inner_states
    p, noise_cost = problem.riccati(alpha)
    origin, quadratic = controller.value(0 * x[0]), 0.5 * np.einsum("ni,ij,nj->n", x, p, x)
    np.testing.assert_allclose(controller.value(x) - origin, quadratic, atol=tolerance * quadratic.max())
    per_step = controller.average_cost if task.discount is None else origin * (1 - task.discount)
    assert per_step == pytest.approx(noise_cost, rel=tolerance)
    action = -(task.discount or 1) * problem.sigmas**2 / task.temperature * (x @ p @ problem.b)
    np.testing.assert_allclose(controller(x), action, atol=tolerance * np.abs(action).max())


@pytest.mark.parametrize("discount", [None, 0.995])
@pytest.mark.parametrize("alpha", [0, 0.5, 0.9])
def test_riccati_on_the_linearised_pendulum(alpha, discount):
    assert_matches_riccati(linearised_pendulum(discount), alpha, 0.002)


@pytest.mark.parametrize("solver", ["spline", "rbf"])
@pytest.mark.parametrize("alpha", [0, 0.9, 1 - 1e-9])
def test_riccati_in_one_dimension(solver, alpha):
    assert_matches_riccati(leaky_tank(), alpha, 0.002, solver=solver)


@pytest.mark.parametrize("seed", range(4))
def test_riccati_on_random_systems_with_two_actions(seed):
    rng = np.random.default_rng(seed)
    a = np.eye(2) + 0.05 * (rng.normal(size=(2, 2)) / 2 - np.eye(2) / 2)
    b, q = np.eye(2) + rng.normal(size=(2, 2)) / 4, np.diag(rng.uniform(0.03, 0.1, 2))
    assert_matches_riccati(
        LinearQuadratic(a, b, q, [0.5, 0.8], 0.05, [4, 4], 0.2), rng.uniform(0, 0.8), 0.005, resolution=33
    )


def test_riccati_in_three_dimensions():
    a = np.eye(3) + 0.1 * np.array([[-1, 1, 0], [0, -1, 1], [0, 0, -1]])
    assert_matches_riccati(
        LinearQuadratic(a, [[0], [0], [1]], np.eye(3) / 10, [0.5], 0.1, [2, 2, 3], 0.2), 0.5, 0.005, resolution=13
    )


@pytest.mark.parametrize("alpha", [0.5, 0.9])
def test_alpha_is_a_rescaling_of_the_cost(exact_controller, alpha):
    """v(α, q) = v(0, (1−α)·q)/(1−α)."""
    rescaled = lmg.solve(
        dataclasses.replace(PENDULUM, cost=lambda x: (1 - alpha) * pendulum_cost(x)), pendulum_model, 0
    )
    robust, x = exact_controller(alpha), PENDULUM.state.scatter(500)
    torch.testing.assert_close(robust.value(x), rescaled.value(x) / (1 - alpha), atol=1e-4, rtol=0)
    torch.testing.assert_close(robust(x), rescaled(x) / (1 - alpha), atol=1e-2, rtol=0)
    assert robust.average_cost == pytest.approx(rescaled.average_cost / (1 - alpha), rel=1e-5)


@pytest.mark.parametrize("discount", [None, 0.99])
@pytest.mark.parametrize("alpha", [0, 0.7, 1])
def test_first_exit_of_a_random_walk(alpha, discount):
    """Against the same equation on 400 cells, with the normal distribution integrated exactly over each."""
    dt, temperature = 0.01, 0.5
    task = lmg.Task(
        state=lmg.Space(x=lmg.Range(-1.5, 1.5)),
        action=lmg.Space(u=lmg.Gaussian(1)),
        dt=dt,
        cost=lambda x: dt * (1 + x[..., 0] ** 2),
        goal=lambda x: x[..., 0].abs() >= 1,
        discount=discount,
    )
    controller = lmg.solve(task, lambda x, u: x + u * dt, alpha, temperature=temperature)

    edges = np.linspace(-1, 1, 401)
    x = (edges[1:] + edges[:-1]) / 2
    stay, v, exponent = np.diff(norm.cdf(edges, x[:, None], math.sqrt(dt))), 0 * x, (alpha - 1) / temperature
    for _ in range(2000):
        ahead = (discount or 1) * v
        v = dt * (1 + x**2) + (np.log1p(stay @ np.expm1(exponent * ahead)) / exponent if exponent else stay @ ahead)
    inner = np.abs(x) < 0.7
    np.testing.assert_allclose(controller.value(x[inner, None]), v[inner], atol=0.015 * v.max())
    np.testing.assert_allclose(controller.value([[-1.3], [1.3]]), 0, atol=1e-6)
    action = -(discount or 1) / temperature * np.gradient(v, x)[inner]
    np.testing.assert_allclose(controller(x[inner, None])[:, 0], action, atol=0.03 * np.abs(action).max())


@pytest.mark.parametrize("alpha", [0, 1])
def test_the_papers_solver_agrees_on_a_first_exit_problem(alpha):
    tank = leaky_tank()
    task = dataclasses.replace(tank.task, goal=lambda x: x[..., 0].abs() < 0.3, temperature=2)
    paper, spline = (lmg.solve(task, tank.model, alpha, solver=solver) for solver in ("paper", "spline"))
    x = [[-2], [1], [2]]
    np.testing.assert_allclose(paper.value(x), spline.value(x), rtol=0.05)
