"""The local law, alone and joined to a grid, against the Riccati equation and closed forms."""

import dataclasses
import math

import linear_plants
import numpy as np
import pytest
import torch
from commands import assert_succeeded, read_json, train
from problems import HEATER, WEAK_PENDULUM, closed_loop, heater_model, linearised_pendulum, weak_pendulum_model
from scipy.linalg import solve_discrete_are

import lmgtorch as lmg


def gain_of(controller, step=1e-6):
    x = step * np.eye(len(controller.state))
    return (controller(-x) - controller(x)).T / (2 * step)


# Every size from 1 to 8 states, with one and two actions, stable and unstable.
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 7, 9, 11, 13, 14, 17, 19, 22, 31])
def test_the_defaults_match_lqr_on_random_linear_plants(seed):
    plant = linear_plants.random_plant(seed)
    ratio, error = plant.against_regulator(lmg.solve(plant.task, plant.model))
    assert ratio < 1.1
    assert error < 5e-4


@pytest.mark.parametrize(
    ("plant", "share"),
    [
        (linear_plants.linearised_cart_pole(), 0.4),
        (linear_plants.magnetic_levitation(), 0.4),
        (linear_plants.wide_double_integrator(), 0.01),
    ],
    ids=["cart-pole", "levitation", "wide ranges"],
)
def test_the_defaults_match_lqr_on_plants_that_a_grid_serves_badly(plant, share):
    starts = plant.starts(share=share)
    ratio, error = plant.against_regulator(lmg.solve(plant.task, plant.model, starts=starts), starts)
    assert ratio < 1.1
    assert error < 5e-4


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_riccati_gives_the_gain_and_the_value_in_twelve_dimensions(dtype):
    rng = np.random.default_rng(0)
    step = linear_plants.sampled(rng.normal(size=(12, 12)) / 4 - 0.5 * np.eye(12), rng.normal(size=(12, 4)), 0.02)
    plant = linear_plants.Regulated(*step, rng.uniform(0.5, 2, 12), np.ones(4), 0.02, rng.uniform(1, 5, 12).tolist())
    a, b = (torch.tensor(matrix.T, dtype=dtype) for matrix in step)
    controller, x = lmg.solve(plant.task, lambda x, u: x @ a + u @ b, solver="riccati"), plant.starts(5).numpy()
    (p, gain), tolerance = plant.riccati, 1e-5 if dtype == torch.float64 else 1e-2
    np.testing.assert_allclose(gain_of(controller, 1e-3), gain, atol=tolerance * np.abs(gain).max())
    np.testing.assert_allclose(controller.value(x), np.einsum("ni,ij,nj->n", x, p, x), rtol=tolerance)


@pytest.mark.parametrize("discount", [None, 0.99])
def test_a_priced_heater_settles_where_holding_is_best(discount):
    """Holding T takes u = (T − 10)/40. With a discount, a degree gained now counts for (1 − γ·a)/(γ·b) of action."""
    task = dataclasses.replace(HEATER, action_cost=lambda u: 200 * u[..., 0] ** 2, discount=discount)
    gamma = discount or 1
    per_degree = 200 * (1 - gamma * 119 / 120) / (gamma / 3) / 40
    best = (21 + 10 * per_degree) / (1 + per_degree)
    for solver in ("riccati", "auto"):
        controller = lmg.solve(task, heater_model, solver=solver)
        assert float(closed_loop(controller, heater_model, [12], 600)[-1]) == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("discount", [None, 0.995])
def test_riccati_solves_the_gaussian_game_and_keeps_eq_12(discount):
    problem = linearised_pendulum(discount)
    controller, x = lmg.solve(problem.task, problem.model, 0.5, solver="riccati"), problem.inner_states
    p, noise_cost = problem.riccati(0.5)
    origin = controller.value([0, 0])
    np.testing.assert_allclose(controller.value(x) - origin, 0.5 * np.einsum("ni,ij,nj->n", x, p, x), rtol=1e-4)
    assert (origin * (1 - discount) if discount else controller.average_cost) == pytest.approx(noise_cost, rel=1e-4)
    np.testing.assert_allclose(controller(x), -(discount or 1) * 160 * x @ p @ problem.b, rtol=1e-3, atol=1e-3)


def delayed_radius(plant, gain):
    loop = np.block([[plant.a, plant.b], [-gain, np.zeros((1, 1))]])
    return np.abs(np.linalg.eigvals(loop)).max()


@pytest.mark.parametrize("price", [None, 4e-4])
def test_free_or_cheap_actions_do_not_give_a_law_that_one_delay_upsets(price):
    step = linear_plants.sampled([[0, 1], [15, 0]], [[0], [3]], 0.05)
    plant = linear_plants.Regulated(*step, [1, 0.1], [price or 1e-9], 0.05, [1, 8], [50])
    task = plant.task if price else dataclasses.replace(plant.task, action_cost=None)
    controller = lmg.solve(task, plant.model, solver="riccati")
    assert delayed_radius(plant, gain_of(controller)) < 1 < delayed_radius(plant, plant.riccati[1])
    if price:
        assert plant.against_regulator(controller, plant.starts(share=0.1))[0] < 1.061


def chain_of_masses(target):
    """Four masses between two walls, with a force of ±4 on the first and no action cost. The last is to be placed."""
    springs = 2 * np.eye(4) - np.eye(4, k=1) - np.eye(4, k=-1)
    a = np.block([[np.zeros((4, 4)), np.eye(4)], [-2 * springs, -0.2 * np.eye(4)]])
    plant = linear_plants.Regulated(*linear_plants.sampled(a, np.eye(8)[:, 4:5], 0.05), [], [], 0.05, [3] * 8, [4])
    return dataclasses.replace(plant.task, cost=lambda x: (x[..., 3] - target) ** 2, action_cost=None), plant.model


def test_without_an_action_cost_the_gain_is_lowered_until_clipping_does_no_harm():
    (task, model), starts = chain_of_masses(0.2), torch.zeros(1, 8).double()
    with pytest.raises(lmg.SolveError, match="0% of the given starts"):
        lmg.solve(task, model, solver="riccati", gentleness=1, starts=starts)
    controller = lmg.solve(task, model, starts=starts)
    assert float(closed_loop(controller, model, [0] * 8, 1000)[-1, 3]) == pytest.approx(0.2, abs=1e-3)


def test_a_target_that_the_actions_cannot_hold_is_named():
    with pytest.raises(lmg.SolveError, match="takes every action to its limit"):
        lmg.solve(*chain_of_masses(1))  # it would take a force of 10
    weak = lmg.solve(dataclasses.replace(HEATER, action=lmg.Space(heat=lmg.Range(0, 0.1))), heater_model)
    assert weak.diagnostics.remark.endswith("the best state that the model can hold is temperature = 14")
    assert lmg.solve(HEATER, heater_model).diagnostics.remark is None


def test_states_that_the_cost_ignores_or_nothing_moves_do_not_stop_the_law():
    a, b = np.array([[1, 0.1, 0], [0, 1.02, 0], [0, 0, 1]]), np.array([[0], [0.1], [0]])
    task = linear_plants.Regulated(a, b, [0, 1, 0], [1], 0.1, [5, 1, 1], [3])
    controller = lmg.solve(task.task, task.model, solver="riccati")
    (p,) = solve_discrete_are([[1.02]], [[0.1]], [[1]], [[1]])[0]
    assert gain_of(controller)[0] == pytest.approx([0, 0.102 * p / (1 + 0.01 * p), 0], abs=2e-3)


def test_the_joined_policy_is_the_law_near_the_target_and_the_grid_far_from_it():
    joined, grid, law = (
        lmg.solve(WEAK_PENDULUM, weak_pendulum_model, min_share=0, **options)
        for options in ({"resolution": 48}, {"resolution": 48, "local_law": False}, {"solver": "riccati"})
    )
    near, far = [[0.01, -0.02], [math.tau - 0.01, 0]], [[3, 0.5], [-2, 1]]
    np.testing.assert_allclose(joined(near + far), np.vstack([law(near), grid(far)]), atol=1e-9)
    line = np.linspace(0, 0.35, 3000)[:, None] * [1, -3]
    assert np.abs(np.diff(joined(line)[:, 0])).max() < 0.05  # no jump at the handover


def test_a_cycle_that_is_cheaper_than_resting_is_kept():
    task = dataclasses.replace(WEAK_PENDULUM, cost=lambda x: (x[..., 1] - 5) ** 2)

    def wheel(x, u):
        return x + 0.05 * torch.stack([x[..., 1], 2 * x[..., 0].sin() - 0.5 * x[..., 1] + 3 * u[..., 0]], dim=-1)

    controller = lmg.solve(task, wheel, 0, resolution=(24, 49))
    assert float(closed_loop(controller, wheel, [0, 0], 200)[100:, 1].mean()) == pytest.approx(5, abs=0.3)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"cost": lambda x: (x[..., 0] - 20).abs()}, lmg.SolveError, "no local law.*(kink|quadratic)"),
        ({"action": lmg.Space(heat=lmg.Range(0, 0.1))}, lmg.SolveError, "no local law.*to its limit"),
        ({"action": lmg.Space(heat=lmg.Choice(0, 1))}, lmg.InputError, "choices"),
        ({"goal": lambda x: x[..., 0] > 20}, lmg.InputError, "task with a goal"),
    ],
)
def test_a_task_with_no_local_law_keeps_the_grid_alone(changes, error, message):
    task = dataclasses.replace(HEATER, **changes)
    with pytest.raises(error, match=message):
        lmg.solve(task, heater_model, solver="riccati")
    assert "local law" not in lmg.solve(task, heater_model).policy.description


@pytest.mark.parametrize("solver", ["riccati", "auto"])
def test_the_law_survives_saving(tmp_path, solver):
    controller, x = lmg.solve(HEATER, heater_model, solver=solver), HEATER.state.scatter(200)
    controller.save(tmp_path / "file")
    loaded = lmg.load(tmp_path / "file", model=heater_model)
    assert loaded.diagnostics == controller.diagnostics
    for method in ("forward", "value", "disturbance"):
        assert torch.equal(getattr(loaded, method)(x), getattr(controller, method)(x))


def test_three_hundred_steps_balance_the_double_pendulum(tmp_path):
    assert_succeeded(train(tmp_path, "task=inverted_double_pendulum", "seed=17", "task.trial.episodes=4"))
    metrics = read_json(tmp_path / "metrics.json")
    assert (metrics["model"]["steps"], metrics["solver"]["solver"]) == (300, "riccati")
    assert metrics["evaluation"][0]["episode_return"]["mean"] > 9350
