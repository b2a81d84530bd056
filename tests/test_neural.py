"""The neural solver, on problems that are small enough for a grid or a closed form to give the answer."""

import dataclasses
import itertools
import math

import numpy as np
import onnxruntime
import pytest
import torch
from c_code import Compiled, assert_fits_a_cortex_m, far_and_near, needs_compiler
from commands import ROOT, assert_succeeded, read_json, train
from problems import HEATER, WEAK_PENDULUM, LinearQuadratic, closed_loop, heater_model, weak_pendulum_model
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lmgtorch as lmg
from lmgtorch.pipeline.results import disagreement_warnings
from lmgtorch.solvers.modelled_task import ModelledTask
from lmgtorch.solvers.neural import schedule
from lmgtorch.solvers.neural.gradients import require_model_gradient
from lmgtorch.solvers.neural.limits import Limits
from lmgtorch.solvers.neural.schedule import Schedule, Standing
from lmgtorch.solvers.solve import controller_for, prepare

SLIDER = lmg.Task(
    state=lmg.Space(x=lmg.Range(-2, 2)),
    action=lmg.Space(u=lmg.Range(-1, 2)),
    dt=0.1,
    cost=lambda x: 3 + x[..., 0] ** 2,
    action_cost=lambda u: 0.2 * u[..., 0] ** 2,
    discount=0.9,
)
SENSED = dataclasses.replace(WEAK_PENDULUM, state=lmg.Space(theta=lmg.Angle(), omega=lmg.Range(-8, 8, rate_of="theta")))
HANGING = [[math.pi, 0.0]]
BRIEF = {"solver": "neural", "attempts": 1, "min_share": 0}


def slider_model(x, u):
    return 0.85 * x + 0.1 * u


@pytest.fixture(scope="module")
def swing_up():
    return lmg.solve(SENSED, weak_pendulum_model, solver="neural", starts=HANGING, max_steps=150)


@pytest.mark.parametrize(("alpha", "tolerance"), [(0, 0.1), (0.9, 0.1), (1, 0.5)])
def test_v_and_the_controller_agree_with_the_grids(alpha, tolerance):
    """At α = 1 the rollouts show little of the controller. Over seeds, its error is then 0.2 to 0.4."""
    options, x = {"alpha": alpha, "temperature": 0.1, "local_law": False}, torch.linspace(-1.7, 1.7, 19)[:, None]
    grid = lmg.solve(SLIDER, slider_model, action_nodes=301, resolution=201, **options)
    network = lmg.solve(SLIDER, slider_model, max_steps=150, **BRIEF, **options)
    torch.testing.assert_close(network.value(x) - 30, grid.value(x) - 30, atol=0.1, rtol=0.03)
    torch.testing.assert_close(network(x), grid(x), atol=tolerance, rtol=0)
    torch.testing.assert_close(network.disturbance(x), grid.disturbance(x), atol=tolerance, rtol=0)


def test_gaussian_actions_give_the_riccati_solution():
    tank = LinearQuadratic([[0.85]], [[1]], [[1.0]], [0.5], 0.1, [3], 0.1, discount=0.9)
    network, x = lmg.solve(tank.task, tank.model, 0.5, solver="neural", max_steps=150), torch.tensor([[-1.5], [1.0]])
    ((p,),), of_noise = tank.riccati(0.5)
    torch.testing.assert_close(network.value(x), 0.5 * p * x[:, 0] ** 2 + of_noise / 0.1, atol=0.05, rtol=0.05)
    # Eq. 8 minimises λ·dt·u²/(2σ²) + γ·v(x′).
    torch.testing.assert_close(network(x), -0.9 * p * 0.1 * 0.85 * x / (0.04 + 0.9 * p * 0.01), atol=0, rtol=0.15)


@needs_compiler
def test_a_choice_beside_a_range_agrees_with_the_grid_and_is_stored_and_exported(tmp_path):
    def model(x, u):  # it has no gradient with respect to the jet, and no meaning between two jets
        return slider_model(x, x.new_tensor([-2, 0, 2])[u[:, :1].long()] + u[:, 1:])

    action, x = lmg.Space(jet=lmg.Choice(0, 1, 2), u=lmg.Range(-1, 1)), torch.tensor([[-1.6], [-0.1], [0.1], [1.6]])
    task = dataclasses.replace(
        SLIDER, action=action, action_cost=lambda u: 0.4 * (u - u.new_tensor([1, 0])).square().sum(-1)
    )
    grid = lmg.solve(task, model, 0.5, temperature=0.02, action_nodes=101, resolution=201)
    network = lmg.solve(task, model, 0.5, temperature=0.02, max_steps=180, **BRIEF)
    assert network(x)[:, 0].tolist() == grid(x)[:, 0].tolist() == [2, 1, 1, 0]
    torch.testing.assert_close(network.value(x) - 30, grid.value(x) - 30, atol=0.1, rtol=0.03)
    network.save(tmp_path / "controller")
    assert torch.equal(lmg.load(tmp_path / "controller", model=model)(x), network(x))
    lmg.export_c(network, tmp_path, task, lmg.plants.StandIn(task, model, x), lmg.Trial(steps=20, episodes=2))
    compiled = Compiled(tmp_path, task)
    np.testing.assert_allclose([compiled.action(row)[1] for row in x.tolist()], network(x), atol=1e-4)


def test_the_network_goes_round_a_forbidden_region():
    plane = lmg.Space(x=lmg.Range(-2, 2), y=lmg.Range(-2, 2))
    task = lmg.Task(
        state=plane,
        action=lmg.Space(dx=lmg.Range(-1, 1), dy=lmg.Range(-1, 1)),
        dt=0.1,
        cost=lambda x: (x[..., 0] - 1.2) ** 2 + x[..., 1] ** 2,
        forbidden=lambda x: x.norm(dim=-1) < 0.5,
    )
    network = lmg.solve(task, lambda x, u: x + 0.1 * u, solver="neural", starts=[[-1.5, 0.1]], max_steps=120)
    path = closed_loop(network, lambda x, u: x + 0.1 * u, [-1.5, 0.1], 80)
    assert path.norm(dim=-1).min() > 0.5
    assert path[-1].tolist() == pytest.approx([1.2, 0], abs=1e-3)


def test_the_end_of_a_range_is_no_brake_unless_the_model_is_unsound_past_it():
    def held_at(model):
        return float(Limits(ModelledTask(SLIDER, model, torch.device("cpu"))).held(torch.tensor([[-2.5]])))

    assert held_at(slider_model) == -2.5
    assert held_at(lambda x, u: slider_model(x, u) + 0.01 * (x + 2).sqrt()) == -2
    data = lmg.collect(SLIDER, lmg.plants.StandIn(SLIDER, slider_model, [[0.0]]), 100)
    assert held_at(lmg.dynamics.Linear(SLIDER).fit(data)) == -2


def test_rounds_end_once_the_plant_agrees_and_hand_their_network_on():
    plant, brief = lmg.plants.StandIn(SLIDER, slider_model, [[-1.5], [1.0]]), lmg.solvers.Neural(max_steps=10)
    learned = lmg.learn(SLIDER, plant, lmg.dynamics.Linear(SLIDER), 500, rounds=5, solver=brief)
    assert (learned.rounds, len(learned.data), learned.explorer.diagnostics.solver) == (2, 200, "neural")
    noisy = lmg.plants.StandIn(SLIDER, slider_model, [[-1.5], [1.0]], state_noise={"x": 0.05})
    assert lmg.learn(SLIDER, noisy, lmg.dynamics.Linear(SLIDER), 300, rounds=3, solver=brief).rounds == 3


def test_alpha_is_chosen_among_networks_that_train_against_the_set():
    task = dataclasses.replace(SLIDER, action=lmg.Space(u=lmg.Range(-1, 1)), action_cost=None)
    options = {"alphas": [0, 0.9], "vary": {"actuator_gain": 5}, "max_steps": 50, "local_law": False, **BRIEF}
    controller = lmg.choose_alpha(task, lambda x, u: x + u, trial=lmg.Trial(steps=20, episodes=5), **options).controller
    assert 0.1 < (controller([-0.3])[0] - controller([0.3])[0]) / 0.6 < 0.8


def test_the_way_to_a_goal_costs_about_what_it_does_on_the_grid():
    task = dataclasses.replace(SLIDER, cost=lambda x: 1 + 0 * x[..., 0], goal=lambda x: x[..., 0] > 1, discount=None)
    options = {"temperature": 0.05, "starts": [[-1.5]]}
    grid = lmg.solve(task, lambda x, u: x + 0.1 * u, action_nodes=101, **options)
    network = lmg.solve(task, lambda x, u: x + 0.1 * u, solver="neural", max_steps=150, **options)
    assert network.value([-1.5]) == pytest.approx(grid.value([-1.5]), rel=0.08)
    assert network.diagnostics.cost == pytest.approx(grid.diagnostics.cost, rel=0.05)


def test_the_pendulum_swings_up_at_about_the_grids_cost(swing_up):
    grid = lmg.solve(SENSED, weak_pendulum_model, starts=HANGING)
    assert closed_loop(swing_up, weak_pendulum_model, HANGING[0], 300)[-1].abs().max() < 1e-6
    assert swing_up.diagnostics.cost < 1.2 * grid.diagnostics.cost
    x = SENSED.state.scatter(5)
    nudge = torch.tensor([0, 1e-6], dtype=torch.float64)
    slope = (swing_up.value(x + nudge) - swing_up.value(x - nudge)) / 2e-6
    torch.testing.assert_close(swing_up.value_function.gradient(x)[:, 1], slope, atol=1e-4, rtol=1e-4)


def test_a_stored_network_and_its_onnx_act_as_the_controller(swing_up, tmp_path):
    x = SENSED.state.scatter(300)
    swing_up.save(tmp_path / "controller")
    loaded = lmg.load(tmp_path / "controller", model=weak_pendulum_model)
    assert torch.equal(loaded(x), swing_up(x))
    assert torch.equal(loaded.value(x), swing_up.value(x))
    lmg.export_onnx(swing_up, tmp_path / "controller.onnx")
    (actions,) = onnxruntime.InferenceSession(tmp_path / "controller.onnx").run(None, {"state": x.float().numpy()})
    np.testing.assert_allclose(actions, swing_up(x), atol=2e-3)


@needs_compiler
def test_the_c_code_holds_the_network_and_swings_up_from_the_angle_alone(swing_up, tmp_path):
    plant = lmg.plants.StandIn(SENSED, weak_pendulum_model, HANGING)
    made = lmg.export_c(swing_up, tmp_path, SENSED, plant, lmg.Trial(steps=200, episodes=2))
    assert made.resolution == ()
    assert "int16_t" not in (tmp_path / "controller.c").read_text()
    compiled, x = Compiled(tmp_path, SENSED), far_and_near(SENSED.state)
    np.testing.assert_allclose([compiled.action(row)[1] for row in x.tolist()], swing_up(x), atol=2e-3)
    assert -2 <= compiled.action([0, 3e38])[1][0] <= 2
    state = torch.tensor(HANGING)
    for _ in range(250):
        state = weak_pendulum_model(state, torch.tensor([compiled.step([float(state[0, 0])])[1]]))
    assert SENSED.state.wrap(state).abs().max() < 0.01
    assert_fits_a_cortex_m(swing_up, tmp_path)


def test_a_solve_that_starts_from_a_controller_keeps_what_that_has_learned(swing_up):
    options = {"solver": "neural", "starts": HANGING, "max_steps": 2, "attempts": 1}
    with pytest.raises(lmg.SolveError, match=r"works from 0% of the given starts.*try more max_steps"):
        lmg.solve(SENSED, weak_pendulum_model, **options)
    assert lmg.solve(SENSED, weak_pendulum_model, init=swing_up, **options).diagnostics.working_share == 1


def test_networks_that_run_away_on_the_new_model_are_not_taken_over():
    task, x = dataclasses.replace(SLIDER, action=lmg.Space(u=lmg.Range(-2, 2))), SLIDER.state.scatter(5)

    def solved(gain, steps, init=None):
        solver = lmg.solvers.Neural(max_steps=steps, attempts=1, local_law=False)
        problem, _ = prepare(task, lambda x, u: 1.1 * x + gain * u, 0.5, init=init)
        return controller_for(problem, solver, may_fail=lambda answer: True)

    backward = solved(-0.5, 30)
    assert torch.equal(solved(0.5, 2, backward).value(x), solved(0.5, 2).value(x))
    assert not torch.equal(solved(-0.5, 2, backward).value(x), solved(-0.5, 2).value(x))


def test_a_seed_fixes_a_solve_and_a_resumed_one_ends_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "CHECK_EVERY", 5)
    options = {**BRIEF, "max_steps": 12, "checkpoint_seconds": 0, "vary": {"action_delay": 1}}

    def interrupt(step):
        if step.step == 7:
            raise KeyboardInterrupt

    whole, other = (lmg.solve(SLIDER, slider_model, seed=seed, **options) for seed in (3, 4))
    with pytest.raises(KeyboardInterrupt):
        lmg.solve(SLIDER, slider_model, seed=3, checkpoint=tmp_path, callback=interrupt, **options)
    resumed, x = lmg.solve(SLIDER, slider_model, seed=3, checkpoint=tmp_path, **options), SLIDER.state.scatter(9)
    assert resumed.diagnostics.steps == 7
    assert torch.equal(resumed.value(x), whole.value(x))
    assert not torch.equal(other.value(x), whole.value(x))
    changed = lmg.solve(SLIDER, lambda x, u: slider_model(x, 2 * u), seed=3, checkpoint=tmp_path, **options)
    assert changed.diagnostics.steps == 12


@pytest.mark.parametrize("vary", [{"action_delay": 2}, {"actuator_gain": 5}, {"sensor_noise": 0.2}])
def test_an_uncertainty_set_lowers_a_gain_that_it_would_punish(vary):
    """With free actions, the best gain on the model itself is the deadbeat one, which is 1."""
    task = dataclasses.replace(SLIDER, action=lmg.Space(u=lmg.Range(-1, 1)), action_cost=None)
    controller = lmg.solve(task, lambda x, u: x + u, vary=vary, max_steps=90, local_law=False, **BRIEF)
    assert 0.1 < (controller([-0.3])[0] - controller([0.3])[0]) / 0.6 < 0.8


def test_the_local_law_that_takes_over_bears_the_uncertainty_set_too():
    task = dataclasses.replace(SLIDER, action=lmg.Space(u=lmg.Range(-1, 1)), discount=None)
    controller = lmg.solve(task, lambda x, u: x + u, vary={"action_delay": 3}, max_steps=60, **BRIEF)
    plant, trial = lmg.plants.StandIn(task, lambda x, u: x + u, [[1.0]]), lmg.Trial(steps=200, episodes=1)
    (delayed,) = lmg.evaluate(controller, task, plant, trial, vary={"action_delay": [3]})
    assert delayed.steady_state_error["x"].mean < 0.02


def test_the_search_ends_once_the_checks_stop_improving():
    plan, costs = Schedule.of_at_most(3000), itertools.chain([100, 50, 40], itertools.repeat(39.9))
    while plan.step < plan.end:
        plan.step += 1
        if plan.is_time_to_check:
            plan.standings.append(Standing(passes=True, share=1, cost=next(costs)))
            plan.end_search_if_stalled()
    assert (plan.settles_from, plan.end, plan.rate) == (500, 700, 0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x, u: heater_model(x.numpy(), u.numpy()), "cannot differentiate the model"),
        (lambda x, u: heater_model(x, u.detach()), "depends on the action"),
        (lambda x, u: heater_model(x, u.round()), "depends on the action"),
        (lambda x, u: x + (10 - x.detach() + 40 * u) / 120, "depends on the state"),
        (lambda x, u: heater_model(x, u) + torch.where(x > 20, (x - 20).sqrt(), -(20 - x).sqrt()), "is not finite"),
    ],
)
def test_a_model_without_a_useful_gradient_is_named(model, message):
    with pytest.raises(lmg.SolveError, match=message):
        lmg.solve(HEATER, model, solver="neural")


@pytest.mark.parametrize("cost", [lambda x: (x.numpy()[:, 0] - 21) ** 2, lambda x: (x - 21).norm(dim=-1).add_(1)])
def test_a_cost_without_a_gradient_is_named(cost):
    with pytest.raises(lmg.SolveError, match="cannot differentiate the cost"):
        lmg.solve(dataclasses.replace(HEATER, cost=cost), heater_model, solver="neural")


def test_rounding_and_a_root_of_zero_do_not_spoil_a_true_gradient():
    task = dataclasses.replace(
        HEATER, state=lmg.Space(level=lmg.Range(280, 320)), cost=lambda x: (x[..., 0] - 290) ** 2
    )
    weights = torch.tensor([[0.005]])
    require_model_gradient(ModelledTask(task, lambda x, u: x + u @ weights, torch.device("cpu")))
    tank = lmg.solve(task, lambda x, u: x + 2 * u - 0.3 * (x - 280).clamp(min=0).sqrt(), max_steps=40, **BRIEF)
    assert tank([281.0]) > 0.8 > 0.2 > tank([315.0])


def test_nan_that_only_a_rollout_meets_is_named():
    def model(x, u):
        return torch.where(x.requires_grad & (len(x) == 256) & (x > 30), math.nan, heater_model(x, u))

    with pytest.raises(lmg.InputError, match=r"the model returned a non-finite number at \w+ = 3"):
        lmg.solve(HEATER, model, solver="neural")


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"action": lmg.Space(heat=lmg.Choice(*range(200)))}, {"solver": "neural"}, "at most 128, not 200"),
        ({"discount": 0.9}, {"solver": "neural", "horizon": 50}, "horizon does not apply"),
        ({}, {"solver": "neural", "max_steps": 0}, "max_steps must be a whole number"),
        ({}, {"solver": "newton", "vary": {"actuator_gain": 2}}, "vary needs the neural solver"),
        ({}, {"vary": {"mass": 2}}, "no parameter 'mass'"),
    ],
)
def test_a_bad_option_is_named(changes, options, message):
    with pytest.raises(lmg.InputError, match=message):
        lmg.solve(dataclasses.replace(HEATER, **changes), heater_model, **options)


def test_auto_rights_a_quadrotor_that_the_local_law_cannot(tmp_path, monkeypatch):
    monkeypatch.setattr(lmg.solvers.Auto, "_neural", lmg.solvers.Neural(max_steps=150))
    assert_succeeded(
        train(tmp_path, "task=planar_quadrotor", "solver=auto", "task.trial.episodes=50", "pictures=false")
    )
    metrics = read_json(tmp_path / "metrics.json")
    assert metrics["solver"]["solver"] == "neural"
    assert metrics["evaluation"][0]["success_rate"]["mean"] >= 0.98
    assert EventAccumulator(str(tmp_path)).Reload().Scalars("solver/working_share")[-1].value >= 0.9


def test_a_plant_that_fails_where_the_model_works_is_remarked_on(swing_up):
    def remarks(strength):
        plant = lmg.plants.StandIn(SENSED, lambda x, u: weak_pendulum_model(x, strength * u), HANGING)
        trial = lmg.Trial(steps=300, episodes=1, success=lambda x: x[..., 0].abs() < 0.1, hold=20)
        return disagreement_warnings(swing_up, lmg.evaluate(swing_up, SENSED, plant, trial))

    assert not remarks(1)
    assert "works from 100% of the starts on its model, but succeeds in only 0%" in remarks(0.01)[0]


def test_a_learned_model_trains_against_the_part_of_the_tasks_set_that_it_has(tmp_path):
    brief = ["solver.max_steps=2", "solver.attempts=1", "min_share=0", "task.trial.episodes=2", "pictures=false"]
    own = [f"--config-dir={ROOT / 'examples'}", "task=heater", "solver=neural", "+task.plausible={outside:5}"]
    result = train(tmp_path, *own, "data.rounds=2", *brief)
    assert_succeeded(result)
    assert "The model has no outside, so the solver did not vary" in result.out
