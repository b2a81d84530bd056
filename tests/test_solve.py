"""What `solve` accepts, and what it refuses."""

import dataclasses

import numpy as np
import pytest
import torch
from problems import PENDULUM, WEAK_PENDULUM, LinearQuadratic, leaky_tank, linearised_pendulum, pendulum_model, upright
from scipy.special import roots_hermitenorm

import lmgtorch as lmg
from lmgtorch.baselines.gaussian import GaussianBaseline
from lmgtorch.solvers.grid import backup
from lmgtorch.solvers.grid.gmres import gmres

TANK = leaky_tank()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_steps": 2}, "did not converge in 2 steps.*max_steps"),
        ({"resolution": 8}, "does not settle.*too coarse: try a resolution of"),
        ({"resolution": 11, "solver": "rbf"}, "unstable on its own model.*rbf grid may be too coarse"),
        ({"resolution": 21, "solver": "paper"}, "z is not positive on .*solver=spline"),
        ({"alpha": 1, "temperature": 0.01}, "unstable on its own model.*too high"),
        ({"temperature": 10}, "unstable on its own model.*too low"),
    ],
)
def test_an_answer_that_cannot_be_vouched_for_raises(options, message):
    with pytest.raises(lmg.SolveError, match=message):
        lmg.solve(PENDULUM, pendulum_model, **{"alpha": 0, **options})


def test_eq_12_is_refused_where_the_riccati_gain_says_that_it_overshoots():
    problem = linearised_pendulum()
    gain = 16 / 0.1 * problem.b.T @ problem.riccati(0.99)[0]
    assert np.abs(np.linalg.eigvals(problem.a - 0.01 * problem.b @ gain)).max() > 1
    with pytest.raises(lmg.SolveError, match=r"unstable on its own model.*too high"):
        lmg.solve(problem.task, problem.model, 0.99, resolution=65)


def test_overshoot_is_refused_with_a_goal_too():
    problem = linearised_pendulum(discount=0.99)
    task = dataclasses.replace(problem.task, goal=lambda x: x[..., 0] > 1.8, temperature=0.01)
    with pytest.raises(lmg.SolveError, match=r"unstable on its own model: it overshoots.*too high"):
        lmg.solve(task, problem.model, 1, resolution=49)


@pytest.mark.parametrize("nodes", [3, 9, 257])
def test_quadrature_matches_scipy(nodes):
    points, weights = roots_hermitenorm(nodes)
    successors, log_weights, *_ = GaussianBaseline(TANK.task, nodes).successors(TANK.model, torch.zeros(1, 1).double())
    np.testing.assert_allclose(successors.flatten(), 0.5 * 0.05**0.5 * points, atol=1e-10)
    np.testing.assert_allclose(log_weights, np.log(weights / weights.sum()), atol=1e-8)


def test_a_goal_that_the_grid_cannot_resolve_is_refused():
    with pytest.raises(lmg.SolveError, match=r"does not reach the goal.*too coarse"):
        lmg.solve(dataclasses.replace(PENDULUM, goal=upright), pendulum_model, 1, resolution=(24, 25))


def test_an_unreachable_goal_is_refused():
    task = dataclasses.replace(TANK.task, cost=lambda x: 1 + 0 * x[..., 0], goal=lambda x: x[..., 0] > 2)
    with pytest.raises(lmg.SolveError, match="goal can be reached"):
        lmg.solve(task, lambda x, u: 0.5 * x + 0 * u, 0.5, resolution=33)


@pytest.mark.parametrize(
    ("changes", "model", "message"),
    [
        ({}, lambda x, u: x[..., 0], r"the model returned shape \(7,\).*expected \(7, 1\)"),
        ({}, lambda x, u: (x + 2.99).log(), "the model returned a non-finite number"),
        ({}, lambda x, u: x[..., 3], "the model failed on a batch"),
        ({}, lmg.dynamics.NRBF(TANK.task), "not fitted"),
        ({}, "nrbf", "must be a torch module or a function"),
        ({"cost": lambda x: x**2}, TANK.model, "the cost returned shape"),
        ({"cost": lambda x: x[..., 0].sqrt()}, TANK.model, "the cost returned a non-finite number"),
        ({"cost": lambda x: 0 * x[..., 0]}, TANK.model, "same in every state"),
        ({"goal": lambda x: x[..., 0] > 9}, TANK.model, "the goal is unreachable"),
        ({"goal": lambda x: x[..., 0] > 2, "cost": lambda x: x[..., 0]}, TANK.model, "must not be negative"),
    ],
)
def test_a_bad_model_or_cost_is_named(changes, model, message):
    with pytest.raises(lmg.InputError, match=message):
        lmg.solve(dataclasses.replace(TANK.task, **changes), model)


@pytest.mark.parametrize("solver", ["spline", "rbf", "paper"])
def test_a_problem_too_large_is_refused_before_the_model_is_called(solver):
    with pytest.raises(lmg.TooLargeError, match=r"GB is free for it; a resolution of .* would fit"):
        lmg.solve(PENDULUM, lambda x, u: pytest.fail("called"), resolution=(10**5, 10**5), solver=solver)


def test_the_papers_solver_refuses_a_discount():
    with pytest.raises(lmg.InputError, match="not linear in z"):
        lmg.solve(dataclasses.replace(TANK.task, discount=0.9), TANK.model, solver="paper")


def test_a_warm_start_reaches_the_same_answer_in_fewer_steps(exact_controller):
    steps, cold = [], exact_controller(0)
    warm = lmg.solve(PENDULUM, pendulum_model, 0, init=exact_controller(0.5), callback=steps.append)
    assert len(steps) == warm.diagnostics.steps < cold.diagnostics.steps
    x = PENDULUM.state.scatter(100)
    torch.testing.assert_close(warm.value(x), cold.value(x), atol=1e-4, rtol=0)


def test_an_offset_in_the_cost_moves_only_the_average_cost():
    shifted = dataclasses.replace(TANK.task, cost=lambda x: TANK.task.cost(x) - 1000)
    plain, moved = (lmg.solve(task, TANK.model) for task in (TANK.task, shifted))
    assert moved.average_cost + 1000 == pytest.approx(plain.average_cost, rel=1e-4)
    np.testing.assert_allclose(moved(TANK.inner_states), plain(TANK.inner_states), atol=1e-5)


def test_the_answer_is_the_same_without_prepared_successors(monkeypatch):
    prepared = lmg.solve(TANK.task, TANK.model)
    monkeypatch.setattr(backup, "MOST_PREPARED_ENTRIES", 0)
    torch.testing.assert_close(lmg.solve(TANK.task, TANK.model).value_function.weights, prepared.value_function.weights)


def test_float32_and_in_place_models_give_the_same_controller():
    matrix = torch.tensor([[0.95], [0.05]])
    expected = lmg.solve(TANK.task, TANK.model)(TANK.inner_states)
    for model in (lambda x, u: torch.cat([x, u], -1) @ matrix, lambda x, u: x.mul_(0.95).add_(0.05 * u)):
        np.testing.assert_allclose(lmg.solve(TANK.task, model)(TANK.inner_states), expected, atol=1e-4)


@pytest.mark.parametrize("size", [1, 5, 300])
def test_gmres_matches_a_direct_solve(size):
    generator = torch.Generator().manual_seed(size)
    matrix = torch.eye(size) + torch.randn(size, size, generator=generator, dtype=torch.float64) / (1.2 * size**0.5)
    right_side = torch.randn(size, generator=generator, dtype=torch.float64)
    solution, residual, _ = gmres(matrix.mv, right_side, reduction=1e-11, vectors=200, check_every=20, cycles=5)
    torch.testing.assert_close(residual, right_side - matrix @ solution)
    torch.testing.assert_close(solution, torch.linalg.solve(matrix, right_side))


@pytest.mark.parametrize("half_width", [0.03, 0.06, 0.5])
def test_control_points_at_the_goal_right_up_to_its_edge(half_width):
    task = lmg.Task(
        state=lmg.Space(x=lmg.Range(-5, 5)),
        action=lmg.Space(u=lmg.Gaussian(1)),
        dt=0.01,
        cost=lambda x: 0.01 + 0 * x[..., 0],
        goal=lambda x: x[..., 0].abs() < half_width,
    )
    controller = lmg.solve(task, lambda x, u: x + 0.01 * u, 0.5)
    assert (controller(np.linspace(half_width + 0.01, 1, 300)[:, None]) < 0).all()
    assert controller.value([0.0]) == 0


def test_slow_growth_is_instability_too_when_dt_is_small():
    problem = LinearQuadratic([[1.0009]], [[1]], [[0.002]], [1], 0.001, [5], 100, discount=0.99)
    with pytest.raises(lmg.SolveError, match=r"unstable on its own model.*too low"):
        lmg.solve(problem.task, problem.model, 0)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["plain", "traced", "weight norm"])
def test_float32_modules_of_any_kind_work_far_from_zero(kind):
    class Shifted(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1, bias=False)
            torch.nn.init.constant_(self.layer.weight, 0.05)

        def forward(self, x, u):
            return x + self.layer(u) - 0.05 * (x - 300)

    model = torch.jit.trace(Shifted(), (torch.ones(2, 1),) * 2) if kind == "traced" else Shifted()
    if kind == "weight norm":
        torch.nn.utils.weight_norm(model.layer)
    task = dataclasses.replace(
        TANK.task, state=lmg.Space(x=lmg.Range(297, 303)), cost=lambda x: TANK.task.cost(x - 300)
    )
    assert lmg.solve(task, model)([300.5]) == pytest.approx(lmg.solve(TANK.task, TANK.model)([0.5]), rel=0.03)


def test_a_model_may_use_autograd_and_so_may_the_user_of_its_controller():
    def hamiltonian(x, u):
        with torch.enable_grad():
            angle = x[:, 0].detach().requires_grad_()
            (force,) = torch.autograd.grad(-15 * angle.cos().sum(), angle)
        omega = x[:, 1] + 0.05 * (force + 3 * u[:, 0])
        return torch.stack([x[:, 0] + 0.05 * omega, omega], dim=-1)

    controller = lmg.solve(WEAK_PENDULUM, hamiltonian, resolution=(48, 49))
    feedback, weight = controller.start(), torch.ones((), dtype=torch.float64, requires_grad=True)
    action = feedback(torch.tensor([2.0, 1.0]).double())
    assert action.numpy() == pytest.approx(controller([2.0, 1.0]))
    (weight * feedback.estimator.state * action).sum().backward()
    assert float(weight.grad) == pytest.approx(3 * float(action))
