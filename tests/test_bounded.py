"""Actions with limits: ranges and choices."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from problems import HEATER, WEAK_PENDULUM, closed_loop, heater_model, weak_pendulum_model
from scipy.interpolate import RegularGridInterpolator
from scipy.special import logsumexp, softmax

import lmgtorch as lmg

PLANE = lmg.Task(
    state=lmg.Space(x=lmg.Range(-2, 2), y=lmg.Range(-2, 2)),
    action=lmg.Space(vx=lmg.Range(-1, 1), vy=lmg.Range(-1, 1)),
    dt=0.1,
    cost=lambda x: 1 + 0 * x[..., 0],
    goal=lambda x: (x - x.new_tensor([1.5, 0])).norm(dim=-1) < 0.2,
)


def glide(x, u):
    return x + 0.1 * u


@pytest.mark.parametrize("horizon", ["average cost", "first exit", "discounted"])
@pytest.mark.parametrize("alpha", [0, 0.8, 1])
def test_against_plain_value_iteration(horizon, alpha):
    """A random nonlinear system with two actions, solved again with SciPy's interpolation."""
    rng, temperature, count = np.random.default_rng(round(10 * alpha) + len(horizon)), 0.05, 21
    drift, gain = (torch.tensor(rng.normal(size=(2, 2))) / 4 for _ in range(2))

    def model(x, u):
        return 0.8 * x + 0.2 * (x @ drift).sin() + 0.3 * (u + u @ gain).tanh()

    task = dataclasses.replace(
        PLANE,
        cost=lambda x: 0.1 + (x**2).sum(-1),
        action_cost=lambda u: 0.2 * (u**2).sum(-1),
        goal=(lambda x: x.norm(dim=-1) < 0.5) if horizon == "first exit" else None,
        discount=0.9 if horizon == "discounted" else None,
    )
    controller = lmg.solve(
        task, model, alpha, temperature=temperature, resolution=count, action_nodes=3, local_law=False, min_share=0
    )

    line, gamma = np.linspace(-2, 2, count), task.discount or 1
    nodes = torch.cartesian_prod(*[torch.tensor(line)] * 2)
    actions = torch.cartesian_prod(*[torch.tensor([-1, 0, 1.0]).double()] * 2)
    successors, r = model(nodes[:, None], actions), task.action_cost(actions).numpy()
    outside, goes_on = (1 if task.goal is None else (~task.goal(x)).numpy() for x in (nodes, successors))

    def ahead(v):
        return RegularGridInterpolator((line, line), v.reshape(count, count))(successors.clamp(-2, 2).numpy())

    v, rho, exponent = np.zeros(len(nodes)), 0, (alpha - 1) / temperature
    for _ in range(400):
        y = r + gamma * goes_on * ahead(v)
        v = outside * (
            task.cost(nodes).numpy() + (logsumexp(exponent * y, 1, b=1 / 9) / exponent if exponent else y.mean(1))
        )
        if horizon == "average cost":
            rho, v = v.min(), v - v.min()
    np.testing.assert_allclose(controller.value(nodes), v, atol=2e-5 * v.max())
    assert controller.average_cost == pytest.approx(rho, rel=1e-3)
    y = r + gamma * ahead(v)
    controlled, joint = (softmax(rate * y, axis=1) @ actions.numpy() for rate in (-1 / temperature, exponent))
    np.testing.assert_allclose(controller.disturbance(nodes), joint - controlled, atol=0.01)
    assert np.isclose(controller(nodes), controlled, atol=0.01).all(1).mean() > 0.97  # the rest lie between two peaks


@pytest.mark.parametrize("alpha", [0, 0.9, 1])
@pytest.mark.parametrize("target", [12, 21, 33])
def test_the_heater_holds_its_set_point(alpha, target):
    controller = lmg.solve(dataclasses.replace(HEATER, cost=lambda x: (x[..., 0] - target) ** 2), heater_model, alpha)
    assert float(closed_loop(controller, heater_model, [15], 900)[-1]) == pytest.approx(target, abs=0.1)


def test_past_a_ranges_end_the_controller_still_pushes_back():
    assert lmg.solve(HEATER, heater_model)([[-10], [60]])[:, 0].tolist() == pytest.approx([1, 0], abs=0.05)


def test_a_relay_switches_at_the_set_point():
    controller = lmg.solve(dataclasses.replace(HEATER, action=lmg.Space(heat=lmg.Choice(1, 0))), heater_model, 0.9)
    states = closed_loop(controller, heater_model, [15], 300)
    assert set(controller(states).flatten().tolist()) == {0, 1}
    assert float(states[100:].mean()) == pytest.approx(21, abs=0.1)


def test_a_set_point_is_held_where_the_cost_ignores_the_other_tank():
    def tanks(x, u):
        upper, lower = (x.clamp(min=0).sqrt() * x.new_tensor([0.06, 0.05])).unbind(-1)
        return x + 0.5 * torch.stack([0.1 * u[..., 0] - upper, upper - lower], dim=-1)

    levels = lmg.Space(upper=lmg.Range(0, 2), lower=lmg.Range(0, 2))
    task = dataclasses.replace(HEATER, state=levels, cost=lambda x: (x[..., 1] - 0.4) ** 2)
    end = closed_loop(lmg.solve(task, tanks, 0.95), tanks, [0.1, 1.5], 600)[-1]
    assert end.tolist() == pytest.approx([0.4 * (5 / 6) ** 2, 0.4], abs=0.01)


@pytest.mark.parametrize("axis", [lmg.Range(-2, 2), lmg.Choice(-2, 0, 2)])
@pytest.mark.parametrize("alpha", [0, 0.9])
def test_a_noise_free_pendulum_leaves_the_bottom_at_once(axis, alpha):
    task = dataclasses.replace(WEAK_PENDULUM, action=lmg.Space(torque=axis))
    controller = lmg.solve(task, weak_pendulum_model, alpha, resolution=(64, 65))
    assert abs(controller([math.pi, 0])[0]) > 1
    assert closed_loop(controller, weak_pendulum_model, [math.pi, 0], 150)[100:, 0].abs().max() < 0.1


@pytest.mark.parametrize(
    "forbidden",
    [lambda x: x.norm(dim=-1) < 0.6, lambda x: ((x[..., 0] - 0.015).abs() < 0.01) & (x[..., 1].abs() < 1)],
    ids=["disc", "thin wall"],
)
def test_an_obstacle_dead_ahead_is_passed(forbidden):
    task = dataclasses.replace(PLANE, forbidden=forbidden)
    path = closed_loop(
        lmg.solve(task, lambda x, u: x + 0.05 * u, 0, resolution=65), lambda x, u: x + 0.05 * u, [-1.5, 0], 100
    )
    assert task.goal(path).any()
    assert not forbidden(path).any()
    assert path[:, 1].abs().max() > 0.6


def test_states_with_no_way_back_do_not_spoil_the_others():
    def falls(x, u):
        return x + 0.02 * torch.stack([x[..., 1], 9.8 * x[..., 0].sin() + 1.5 * u[..., 0]], dim=-1)

    task = dataclasses.replace(WEAK_PENDULUM, state=lmg.Space(theta=lmg.Range(-1, 1), omega=lmg.Range(-3, 3)))
    controller = lmg.solve(task, falls, 0.5)
    assert controller.diagnostics.cut_at == 10_000
    assert closed_loop(controller, falls, [0.27, 0], 400)[-1].abs().max() < 0.01  # the limit is 0.31


def test_a_limit_cycle_that_cannot_be_left_does_not_stall_the_solve():
    def van_der_pol(x, u):
        speed = x[..., 1] + 0.05 * ((1 - x[..., 0] ** 2) * x[..., 1] - x[..., 0] + 0.15 * u[..., 0])
        return torch.stack([x[..., 0] + 0.05 * speed, speed], dim=-1)

    task = dataclasses.replace(WEAK_PENDULUM, state=lmg.Space(x=lmg.Range(-3, 3), speed=lmg.Range(-4, 4)))
    controller = lmg.solve(task, van_der_pol, resolution=81)
    assert controller.diagnostics.steps < 40
    assert closed_loop(controller, van_der_pol, [0.1, 0], 600)[-1].abs().max() < 6 / 80  # one cell


def test_a_process_that_runs_one_way_is_solved_where_it_can_be():
    task = dataclasses.replace(HEATER, cost=lambda x: 1 + 0 * x[..., 0], goal=lambda x: (x[..., 0] - 14).abs() < 0.5)
    controller = lmg.solve(task, lambda x, u: x + 0.3 * u, 0)
    assert controller.diagnostics.reaches_goal == pytest.approx(8.5 / 29, abs=0.02)
    assert controller.value([5.0]) == pytest.approx(8.5 / 0.3, rel=0.05)


def test_limits_and_choices_hold_in_any_precision_and_after_loading(tmp_path):
    action = lmg.Space(gear=lmg.Choice(0.3, -0.1, 0.1), push=lmg.Range(-0.1, 0.3))  # float32 rounds both ends outward
    task = dataclasses.replace(
        PLANE, action=action, goal=None, cost=lambda x: (x**2).sum(-1), action_cost=lambda u: 0.01 * u[..., 1] ** 2
    )
    controller = lmg.solve(task, glide, temperature=1e-4, resolution=33)
    controller.save(tmp_path / "controller")
    loaded, x = lmg.load(tmp_path / "controller", model=glide), 1.5 * task.state.scatter(2000)
    assert torch.equal(loaded(x), controller(x))
    for states in (x, x.float(), 1e30 * x):
        gear, push = loaded(states).T
        assert set(gear.tolist()) <= set(gear.new_tensor([0.3, -0.1, 0.1]).tolist())
        assert -0.1 <= float(push.min()) <= float(push.max()) <= 0.3
    assert loaded([[-1, -1], [1, 1]]).tolist() == [[0.3, pytest.approx(0.3)], [-0.1, pytest.approx(-0.1)]]


@pytest.mark.parametrize("axis", [lmg.Range(0, 1), lmg.Choice(0, 1)])
def test_a_model_that_fails_in_use_gives_no_command(axis):
    task = dataclasses.replace(HEATER, action=lmg.Space(heat=axis))
    fault = torch.zeros(())
    controller = lmg.solve(task, lambda x, u: heater_model(x, u) + fault.where(u > 0.9, 0), local_law=False)
    fault.fill_(math.nan)
    with pytest.raises(lmg.SolveError, match="no finite answer"):
        controller([20])


def test_the_default_temperature_is_a_hundredth_of_the_largest_cost_without_penalties():
    task = dataclasses.replace(HEATER, action_cost=lambda u: 44 * u[..., 0], forbidden=lambda x: x[..., 0] > 30)
    assert lmg.solve(task, heater_model).game.temperature == pytest.approx(0.01 * (16**2 + 44), rel=1e-3)


@pytest.mark.parametrize("solver", ["spline", "rbf"])
def test_smooth_bases_serve_limits_too(solver):
    smooth, default = (lmg.solve(HEATER, heater_model, 0.5, solver=name) for name in (solver, "auto"))
    x = [[15], [20.5], [21], [25]]
    np.testing.assert_allclose(smooth(x), default(x), atol=0.02)


@pytest.mark.parametrize(
    ("changes", "options", "error", "message"),
    [
        ({"goal": lambda x: x[..., 0] < 8}, {}, lmg.SolveError, "the goal is unreachable"),
        (
            {"goal": lambda x: x[..., 0] > 30, "forbidden": lambda x: x[..., 0] > 29},
            {},
            lmg.InputError,
            "goal is unreachable",
        ),
        ({"goal": lambda x: x[..., 0] < 8, "discount": 0.99}, {}, lmg.SolveError, "the goal is unreachable"),
        ({"action_cost": lambda u: u}, {}, lmg.InputError, "the action cost returned shape"),
        ({"action_cost": lambda u: u[..., 0].log()}, {}, lmg.InputError, "the action cost returned a non-finite"),
        ({"forbidden": lambda x: x > 30}, {}, lmg.InputError, "forbidden returned shape"),
        ({}, {"solver": "paper"}, lmg.InputError, "does not apply to actions with limits"),
        ({}, {"action_nodes": 10**6}, lmg.InputError, "lower action_nodes"),
        ({"action": lmg.Space(a=lmg.Gaussian(1), b=lmg.Range(0, 1))}, {}, lmg.InputError, "or all be Gaussian"),
        (
            {"action": lmg.Space(a=lmg.Gaussian(1))},
            {"solver": "multilinear"},
            lmg.InputError,
            "does not apply to Gaussian",
        ),
    ],
)
def test_what_cannot_work_is_named(changes, options, error, message):
    with pytest.raises(error, match=message):
        lmg.solve(dataclasses.replace(HEATER, **changes), heater_model, **options)


def test_a_motor_too_weak_is_refused():
    with pytest.raises(lmg.SolveError, match=r"the state runs away.*No state within the ranges can be held"):
        lmg.solve(HEATER, lambda x, u: 1.1 * x + u)
