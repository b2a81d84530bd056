import math

import pytest
import torch
from commands import QUICK, assert_refused, assert_succeeded, evaluate, read_json, train
from problems import HEATER, WEAK_PENDULUM, Tank, heater_model, leaky_tank

import lmgtorch as lmg
from lmgtorch import alpha_search
from lmgtorch.tuning import uncertainty

TANK = leaky_tank()
TRIAL = lmg.Trial(steps=60, episodes=1, start={"x0": 0.5})
WORLD = lmg.tabular.GridWorld(["." * 12] * 5 + ["..########.."] * 2 + ["S..........G", "..########.."])


def tank_cost(alpha, gain=1, delay=0):
    feedback, path = 0.25 / 0.2 * TANK.riccati(alpha)[0].item(), [0.5]
    for step in range(TRIAL.steps - 1):
        path.append(0.95 * path[-1] - 0.05 * gain * feedback * path[max(step - delay, 0)])
    return 0.05 * sum(x**2 for x in path)


def test_the_choice_is_the_closed_forms_best_worst_case():
    """A weak actuator wants a higher gain, and a strong, late one a lower."""
    alphas, vary = [0, 0.5, 0.9, 0.99], [{"actuator_gain": 0.1}, {"actuator_gain": 9, "action_delay": 2}]
    choice = lmg.choose_alpha(TANK.task, TANK.model, trial=TRIAL, vary=vary, alphas=alphas)
    worst = {alpha: max(tank_cost(alpha), tank_cost(alpha, 0.1), tank_cost(alpha, 9, 2)) for alpha in alphas}
    assert choice.alpha == choice.controller.game.alpha == min(worst, key=worst.get)
    assert choice.chosen.worst == pytest.approx(worst[choice.alpha], rel=0.01)
    assert [rung.nominal for rung in choice.rungs] == pytest.approx(list(map(tank_cost, alphas)), rel=0.01)


def test_an_exact_model_is_varied_in_its_own_parameters():
    choice = lmg.choose_alpha(TANK.task, lmg.dynamics.Exact(Tank()), trial=TRIAL, alphas=[0.5])
    assert {"keep = 0.76", "keep = 1.1875", "action_delay = 1"} <= set(choice.chosen.costs)
    with pytest.raises(lmg.InputError, match=r"no parameter 'keep'.*actuator_gain.*only an exact one"):
        lmg.choose_alpha(TANK.task, TANK.model, vary={"keep": 2})


def test_refits_differ_as_much_as_the_data_leave_open():
    spreads = []
    for rows in (100, 10_000):
        generator = torch.Generator().manual_seed(0)
        x, u, noise = torch.rand(3, rows, 1, generator=generator, dtype=torch.float64)
        data = lmg.Transitions(15 + 10 * x, u, heater_model(15 + 10 * x, u) + 0.1 * (noise - 0.5))
        models = [uncertainty.refitted(HEATER, lmg.dynamics.Linear(HEATER), data, None, seed) for seed in range(40)]
        at_centre = torch.cat([model(torch.tensor([[20.0]]).double(), torch.tensor([[0.5]])) for model in models])
        spreads.append(float(at_centre.std()) / (0.1 / math.sqrt(12 * rows)))  # over the fit's standard error
    assert spreads == pytest.approx([1, 1], abs=0.35)


def test_a_failed_alpha_is_left_out_and_each_starts_from_the_last():
    starts = []

    def solve(alpha, last):
        starts.append(last)
        if alpha == 0.5:
            raise lmg.SolveError("it diverged")
        return alpha

    choice = alpha_search.search([1, 0, 0.5, 0.9], solve, lambda alpha: {"nominal": alpha, "other": 2 - 2 * alpha})
    assert (choice.alpha, starts) == (0.9, [None, 0, 0, 0.9])
    assert "At alpha = 0.5, it diverged" in choice.warnings[0]
    with pytest.raises(lmg.SolveError, match=r"(?s)no alpha gives a controller.*it diverged"):
        alpha_search.search([0.5], solve, dict)


def test_a_plant_that_defeats_every_alpha_does_not_decide():
    choice = alpha_search.search(
        [0, 0.5, 1], lambda alpha, _: alpha, lambda alpha: {"a": math.inf, "b": abs(alpha - 0.5)}
    )
    assert choice.alpha == 0.5
    assert "No alpha has a finite cost" in choice.warnings[0]


def test_the_grid_worlds_choice_beats_the_reference_values():
    winds = {str(certainty): WORLD.transitions(certainty) for certainty in (0.7, 0.9)}
    choice = lmg.tabular.choose_alpha(WORLD.transitions(1), WORLD.cost, WORLD.terminal, winds, start=WORLD.start)
    worst = {rung.alpha: round(rung.worst, 1) for rung in choice.rungs}
    assert (worst[0], worst[0.99], worst[1]) == (985.5, 247.3, 311.5)
    assert 222.5 < choice.chosen.worst < 225
    slipping = lmg.tabular.choose_alpha(WORLD.transitions(1), WORLD.cost, WORLD.terminal, start=WORLD.start)
    assert slipping.alpha > 0.9


def test_the_command_chooses_without_touching_the_plant(tmp_path, monkeypatch):
    steps, real_step = [], lmg.plants.Gymnasium.step

    def counted(self, action, running):
        steps.append(int(running.sum()))
        return real_step(self, action, running)

    monkeypatch.setattr(lmg.plants.Gymnasium, "step", counted)
    overrides = "task=gym_pendulum", "alpha=auto", "auto.alphas=[0,0.95]", "auto.refits=1", "task.trial.episodes=10"
    assert_succeeded(train(tmp_path, *overrides, "solver.resolution=[64,65]"))
    assert sum(steps) == 200 + 2 * 10 * 200  # the data, the final trial and its baseline
    choice = read_json(tmp_path / "metrics.json")["choice"]
    assert choice["alpha"] == lmg.load(tmp_path).game.alpha == 0.95
    assert list(choice["rungs"][0]["costs"]) == ["nominal", "actuator_gain = 0.5", "actuator_gain = 2", "refit 1"]
    assert "A star marks the choice" in (tmp_path / "report.html").read_text("utf-8")


def test_the_command_chooses_for_the_grid_world(tmp_path):
    assert_succeeded(train(tmp_path / "run", "task=gridworld", "alpha=auto"))
    assert_succeeded(evaluate(tmp_path / "run", tmp_path / "out", "vary={certainty:0.7}"))
    assert read_json(tmp_path / "out/metrics.json")["evaluation"][0]["cost"] < 247.3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["alpha=best"], "or auto"),
        (["auto.refits=2"], "does not apply without alpha=auto"),
        (["alpha=auto", "auto.vary={mass:[2]}"], "it has actuator_gain, action_delay, sensor_noise"),
        (["alpha=auto", "auto.alphas=[]"], "must list"),
        (["alpha=auto", "auto.alphas=[0,2]"], "[0, 1]"),
        (["task=gridworld", "alpha=auto", "auto.vary={mass:[2]}"], "it has certainty"),
        ([*QUICK, "alpha=auto", "auto.alphas=[0,1]", "solver.max_steps=1"], "no alpha gives a controller"),
    ],
)
def test_a_bad_choice_is_refused(tmp_path, overrides, message):
    assert_refused(train(tmp_path, *overrides), message)
    assert not (tmp_path / "controller.safetensors").exists()


def test_a_models_inertia_is_that_of_the_plant():
    state = lmg.Space(theta=lmg.Angle(), omega=lmg.Range(-35, 35, rate_of="theta"))
    task = lmg.Task(state=state, action=lmg.Space(voltage=lmg.Range(-3, 3)), dt=0.025, cost=lambda x: x[..., 0])
    x, u = state.scatter(100) / 4, task.action.scatter(100).flip(0)
    light, heavy = (lmg.plants.Disk(inertia=inertia, friction=0).dynamics(x, u) for inertia in (1, 1.5))
    predicted = (
        lmg.plants.StandIn(task, lmg.plants.Disk(friction=0).dynamics, x).varied({"inertia": 1.5}).dynamics(x, u)
    )
    assert ((predicted - heavy).abs().amax(0) < 0.1 * (light - heavy).abs().amax(0)).all()


def test_a_few_starts_are_spread_only_where_they_differ():
    x = torch.tensor([[-3.1, 0.5], [3.1, 0.5], [3.0, 0.5], [-3.0, 0.5], [3.14, 0.5]]).double()
    starts = uncertainty._starts(WEAK_PENDULUM, lmg.Transitions(x, x[:, :1], x, torch.arange(5)))
    assert (len(starts[:, 0].unique()), starts[:, 1].unique().tolist()) == (100, [0.5])
    assert starts[:, 0].abs().min() > 2.5  # the short way round


def test_a_plant_on_which_every_alpha_diverges_does_not_decide():
    task = lmg.Task(
        state=lmg.Space(x=lmg.Range(-1, 1)), action=lmg.Space(u=lmg.Range(-1, 1)), dt=1, cost=lambda x: x[..., 0] ** 2
    )
    trial = lmg.Trial(steps=60, episodes=1, start={"x": 0.5})
    choice = lmg.choose_alpha(
        task, lambda x, u: 1.2 * x + u, None, trial, vary={"actuator_gain": [0.01]}, alphas=[0, 0.9]
    )
    assert [rung.worst for rung in choice.rungs] == [float("inf")] * len(choice.rungs)
    assert "the state runs away on these plausible plants: actuator_gain = 0.01" in " ".join(choice.warnings)
