"""Models that give members, a variance or a distribution."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from problems import closed_loop
from scipy.linalg import solve_discrete_are
from scipy.special import logsumexp
from torch import nn

import lmgtorch as lmg
from lmgtorch.game import Game

LINE = lmg.Task(
    state=lmg.Space(x=lmg.Range(-2, 2)),
    action=lmg.Space(u=lmg.Range(-1, 1)),
    dt=1,
    cost=lambda x: x[..., 0] ** 2,
    discount=0.9,
)
GAINS, NODES, TEMPERATURE = (0.1, 0.2, 0.35, 0.5), 41, 0.05


def with_gain(gain):
    return lambda x, u: 0.9 * x + gain * u


def stacked(x, u):
    return torch.stack([with_gain(gain)(x, u) for gain in GAINS])


def plain_values(alpha, deviation=0.0, cost=lambda x, u: x**2 + 0 * u, gains=GAINS):
    x, u = np.linspace(-2, 2, NODES)[:, None], np.linspace(-1, 1, 5)
    v, counted = np.zeros(NODES), max((1 - alpha) * len(gains), 1)
    for _ in range(300):
        members = [
            np.mean([np.interp(0.9 * x + gain * u + noise, x[:, 0], v) for noise in (-deviation, deviation)], 0)
            for gain in gains
        ]
        ranked = np.sort(members, 0)[::-1]
        worst = (ranked[: int(counted)].sum(0) + counted % 1 * ranked[min(int(counted), len(gains) - 1)]) / counted
        outcomes, exponent = cost(x, u) + 0.9 * worst, (alpha - 1) / TEMPERATURE
        v = (logsumexp(exponent * outcomes, 1) - math.log(5)) / exponent if exponent else outcomes.mean(1)
    return v


def values(model, alpha, solver="newton", task=LINE):
    options = {"resolution": NODES, "action_nodes": 5, "tolerance": 1e-7, "min_share": 0, "local_law": False}
    controller = lmg.solve(task, model, alpha, temperature=TEMPERATURE, solver=solver, **options)
    return controller.value(task.state.grid([NODES]).numpy())


@pytest.mark.parametrize("solver", ["newton", "value_iteration"])
@pytest.mark.parametrize("alpha", [0, 0.4, 0.9])
def test_v_is_that_of_the_worst_members_and_of_their_mean_noise(solver, alpha):
    for model in ([*map(with_gain, GAINS)], stacked):
        assert values(model, alpha, solver) == pytest.approx(plain_values(alpha), abs=2e-3)
    noisy = values(lambda x, u: (stacked(x, u), x.new_tensor(0.09).log()), alpha, solver)
    assert noisy == pytest.approx(plain_values(alpha, 0.3), abs=2e-3)


def test_a_distribution_is_solved_as_its_mean_and_variance():
    found = values(lambda x, u: torch.distributions.Normal(with_gain(0.2)(x, u), 0.3), 0.5)
    assert found == pytest.approx(plain_values(0.5, 0.3, gains=[0.2]), abs=2e-3)


def test_the_weights_of_the_worst_are_the_derivative_of_their_mean():
    costs = torch.rand(20, 7, generator=torch.Generator().manual_seed(0), dtype=torch.float64, requires_grad=True)
    for game in map(Game, (0, 0.3, 0.8, 0.9, 1)):
        torch.testing.assert_close(
            torch.autograd.grad(game.mean_of_worst(costs).sum(), costs)[0], game.weights_of_worst(costs)
        )


def joint_cost(x, u):
    return x**2 + 0.3 * (1 + x) ** 2 * u**2


@pytest.mark.parametrize("solver", ["newton", "value_iteration"])
def test_a_cost_of_state_and_action_is_solved_and_stored(tmp_path, solver):
    task = dataclasses.replace(LINE, cost=lambda x, u: joint_cost(x[..., 0], u[..., 0]))
    assert values(with_gain(0.2), 0.5, solver, task) == pytest.approx(plain_values(0.5, 0, joint_cost, [0.2]), abs=2e-3)
    controller = lmg.solve(task, with_gain(0.2), local_law=False, solver=solver)
    controller.save(tmp_path / "file")
    cheap, dear = lmg.load(tmp_path / "file", model=with_gain(0.2))([[-1.0], [1.0]])[:, 0]
    assert [cheap, dear] == controller([[-1.0], [1.0]])[:, 0].tolist()
    assert cheap > 0.8 > -dear > 0


@pytest.mark.parametrize(
    "solver", ["riccati", lmg.solvers.Neural(max_steps=80, local_law=False, attempts=1)], ids=["riccati", "network"]
)
def test_a_cross_term_gives_the_gain_of_the_riccati_equation(solver):
    task = dataclasses.replace(LINE, cost=lambda x, u: (x**2 + 1.6 * x * u + u**2)[..., 0], discount=None)
    matrix = solve_discrete_are([[0.9]], [[0.2]], [[1]], [[1]], s=[[0.8]]).item()
    gain = (0.9 * 0.2 * matrix + 0.8) / (1 + 0.04 * matrix)
    controller = lmg.solve(task, with_gain(0.2), 0, solver=solver, min_share=0)
    assert -np.diff(controller([[-0.5], [0.5]])[:, 0]).item() == pytest.approx(gain, rel=0.15)


FIELD = lmg.Task(
    state=lmg.Space(a=lmg.Range(-1, 1), b=lmg.Range(-1, 1)),
    action=lmg.Space(da=lmg.Range(-1, 1), db=lmg.Range(-1, 1)),
    dt=0.05,
    cost=lambda x: 1 + 0 * x[..., 0],
    goal=lambda x: (x - x.new_tensor([0.75, 0])).norm(dim=-1) < 0.15,
)
START = [-0.75, 0.02]


def with_wind(strength):
    """It blows along the way to the goal, and only in a patch that lies on that way."""
    return lambda x, u: (
        x + 0.05 * (u + x.new_tensor([strength, 0]) * ((0.3 - x.norm(dim=-1, keepdim=True)) * 30).sigmoid())
    )


WINDS = [with_wind(strength) for strength in (-1.5, 0.5, 1, 1.5)]


@pytest.mark.parametrize(
    ("alpha", "options"),
    [(0.9, {"resolution": 33, "action_nodes": 3}), (0.9, {"solver": lmg.solvers.Neural(max_steps=200, attempts=1)})],
    ids=["grid", "network"],
)
def test_a_robust_controller_goes_round_where_the_members_disagree(alpha, options):
    controller = lmg.solve(FIELD, WINDS, alpha, starts=[START], **options)
    assert controller.diagnostics.member_shares == (1, 1, 1, 1)
    for member in WINDS:
        path = closed_loop(controller, member, START, 80)
        assert FIELD.goal(path).any()
        assert path[: FIELD.goal(path).int().argmax()].norm(dim=-1).min() > 0.3


def test_the_mean_of_the_members_goes_through_and_is_reported_to_fail_on_one():
    controller = lmg.solve(FIELD, lambda x, u: torch.stack([each(x, u) for each in WINDS]).mean(0), 0.9, resolution=33)
    assert closed_loop(controller, WINDS[-1], START, 40).norm(dim=-1).min() < 0.1
    members = [with_gain(0.3), with_gain(0.5), lambda x, u: 1.1 * x + 0.01 * u]
    controller = lmg.solve(LINE, members, 0, starts=[[1.5]], resolution=65)
    assert controller.diagnostics.member_shares == (1, 1, 0)
    trial = lmg.Trial(steps=50, episodes=1, success=lambda x: x[..., 0].abs() < 0.1, hold=10)
    outcomes = lmg.evaluate_on_members(controller, LINE, trial, torch.tensor([[1.5]]))
    assert [each.success_rate.mean for each in outcomes] == [1, 1, 0]
    choice = lmg.choose_alpha(LINE, members, trial=lmg.Trial(steps=5, episodes=5), alphas=[0], vary={}, resolution=65)
    assert choice.chosen.worst_plant == "member 3"


def test_a_controller_for_the_mean_of_members_that_it_fits_none_of_is_refused():
    members = [lambda x, u, load=load: with_gain(0.1)(x, u) + load for load in (-0.3, 0.3)]
    with pytest.raises(lmg.SolveError, match="fails on most of them"):
        lmg.solve(LINE, members, 0, starts=[[1.0]], resolution=65)


def noisy_data(count, seed):
    generator = torch.Generator().manual_seed(seed)
    x, u = 2 * torch.rand(2, count, 1, generator=generator, dtype=torch.float64) - 1
    noise = (0.06 + 0.04 * x) * torch.randn(count, 1, generator=generator)
    return lmg.Transitions(x, u, x + 0.3 * u - 0.2 * (3 * x).sin() + noise)


def test_an_ensemble_knows_its_noise_and_where_it_has_no_data(tmp_path):
    fitted = lmg.dynamics.fit(lmg.dynamics.Ensemble(LINE, hidden=[24, 24], steps=300), LINE, noisy_data(2500, 0))
    means, deviations = fitted.model.predict(torch.tensor([[-0.75], [0.75], [2.0]]), torch.zeros(3, 1))
    assert deviations.mean(0)[:2, 0].tolist() == pytest.approx([0.03, 0.09], rel=0.2)
    assert means[:, 2].std() > 4 * means[:, 0].std()
    for found in (fitted, lmg.dynamics.assess(fitted.model, LINE, noisy_data(3000, 1))):
        assert found.calibration.coverage["x"] == pytest.approx([0.1, 0.3, 0.5, 0.7, 0.9, 0.99], abs=0.07)
    controller = lmg.solve(LINE, [fitted.model, lmg.dynamics.Linear(LINE).fit(noisy_data(99, 2))], resolution=65)
    controller.save(tmp_path / "file")
    assert (loaded := lmg.load(tmp_path / "file")).model.members == 6
    assert loaded([0.7]) == controller([0.7])


class Own(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form, self.weights = form, nn.Parameter(torch.zeros(3 if form == "members" else 1, 4, 2))

    def forward(self, x, u):
        change, log_variance = (torch.cat([x, u, (3 * x).sin(), x**0], -1) @ self.weights).chunk(2, -1)
        if self.form == "distribution":
            return torch.distributions.Normal(x + change[0], (log_variance[0] / 2 - 2).exp())
        return x + change if self.form == "members" else (x + change[0], log_variance[0] - 4)


@pytest.mark.parametrize("form", ["members", "variance", "distribution"])
def test_a_users_module_is_trained_by_its_likelihood(form):
    fitted = lmg.dynamics.fit(Own(form), LINE, noisy_data(2000, 0), descent=lmg.dynamics.Descent(100))
    assert fitted.model.weights[:, :, 0].mean(0).tolist() == pytest.approx([0, 0.3, -0.2, 0], abs=0.02)
    # Members without a variance know nothing of the noise, and the calibration must show that.
    assert fitted.calibration.within(0.9)["x"] == pytest.approx(0.05 if form == "members" else 0.9, abs=0.08)
    assert (fitted.model.weights.std(0).max() > 1e-4) if form == "members" else fitted.model.weights[0, 0, 1] > 0.8


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ([], "list of models is empty"),
        ([with_gain(1), lambda x, u: torch.cat([x, u], -1)], r"member 2 of 2 .* shape \(7, 2\)"),
        (lambda x, u: [x, torch.cat([x, u], -1), x], "members must have one shape"),
        (lambda x, u: torch.stack([x, x + u], 1), r"shape \(7, 2, 1\).*\(members, n, state\)"),
        (lambda x, u: (x + u, torch.zeros(len(x), 3)), "variances do not have the shape"),
        (lambda x, u: (x + u, x / 0), "variance that is not finite"),
    ],
)
def test_members_that_do_not_fit_are_named(model, message):
    with pytest.raises(lmg.InputError, match=message):
        lmg.solve(LINE, model)


def test_a_module_list_is_a_list_unless_it_is_a_network(tmp_path):
    class Chain(nn.ModuleList):
        def forward(self, x, u):
            return 0.9 * x + 0.2 * u + 0 * self[0](x)

    members = nn.ModuleList(Chain([nn.Linear(1, 1)]) for _ in range(2))
    assert lmg.solve(LINE, members[0], solver="riccati").model.members == 1
    lmg.solve(LINE, members, solver="riccati").save(tmp_path / "file")
    assert lmg.load(tmp_path / "file", model=members).model.members == 2


def test_an_exact_fit_in_float32_is_kept():
    class Gain(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.tensor(0.1))

        def forward(self, x, u):
            return x + self.gain * u

    x, u = LINE.state.scatter(300), LINE.action.scatter(300).flip(0)
    assert lmg.dynamics.fit(Gain(), LINE, lmg.Transitions(x, u, x + 0.3 * u)).model.gain.item() == pytest.approx(0.3)


def test_a_joint_cost_holds_outside_the_ranges():
    task, x, u = (
        dataclasses.replace(LINE, cost=lambda x, u: joint_cost(x, u)[..., 0]),
        *torch.tensor([[[5.0]], [[1.0]]]),
    )
    assert float(task.cost_anywhere(x) + task.step_action_cost(x, u)) == pytest.approx(35.8)
