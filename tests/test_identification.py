"""Order, dead time and the kind of model, found from data."""

import math

import numpy as np
import pytest
import torch
from loops import PERCENT, Rig, follow, law_of, log_of, process_task, random_steps, record
from rigs import heater_log, thermostat
from scipy.stats import multivariate_normal

import lmgtorch as lmg
from lmgtorch.identification.description import figures
from lmgtorch.identification.equations import Equations, Noise

TASK = process_task()


def identified(rig, actions, folder, **options):
    return lmg.identify(TASK, log_of(TASK, record(rig, actions), folder), **options)


def test_the_banded_likelihood_is_that_of_the_dense_covariance():
    """Two coupled readings in two stretches. The dense matrix is built from the noises one by one."""
    rng, steps = np.random.default_rng(0), 14
    polynomial = np.stack([np.eye(2), *rng.normal(size=(2, 2, 2))])
    rows = np.r_[3:8, 9:13]
    equations = Equations(rng.normal(size=(steps, 2)), rng.normal(size=(steps, 1)), rows, 2, 2)
    noise = Noise(polynomial, np.array([0.5, 2.0]), 0.3, 0.1)
    v, w, d = np.split(np.eye(6 * steps).reshape(3 * steps, 2, -1) * noise.sensor[:, None], 3)
    error = {t: sum(polynomial[k] @ v[t - k] for k in range(3)) + 0.3**0.5 * w[t] for t in range(2, steps)}
    root = np.vstack([error[t] - error[t - 1] + 0.1**0.5 * d[t] for t in rows])
    same_stretch = np.repeat(rows < 8, 2)[:, None] == np.repeat(rows < 8, 2)
    dense = multivariate_normal(cov=root @ root.T * same_stretch)
    white = equations.whitened(noise, np.eye(2 * len(rows)))
    ours = np.linalg.slogdet(white[:, :-1])[1] - white[:, -1] @ white[:, -1] / 2 - len(rows) * math.log(math.tau)
    assert ours == pytest.approx(dense.logpdf(equations.target.ravel()))


@pytest.mark.parametrize(
    ("lags", "delay", "zero", "gain"), [([12], 7, 0, 1), ([20, 5], 0, -8, -0.7), ([30, 9, 4], 15, 0, 1)]
)
def test_order_dead_time_gain_and_time_constants_are_found(tmp_path, lags, delay, zero, gain):
    found = figures(identified(Rig(lags, delay, zero, gain, noise=0.02), random_steps(1500), tmp_path).model)
    assert found["order"] == len(lags)
    assert found["dead_time"]["u"]["y"] == pytest.approx(delay, abs=len(lags) // 3)
    assert found["gain"]["u"]["y"] == pytest.approx(gain, rel=0.01)
    assert found["time_constants"] == pytest.approx(lags, rel=0.1)


def test_the_forecast_after_a_long_dead_time_is_as_good_as_the_sensor(tmp_path):
    found = identified(Rig([12], 17, noise=0.08), random_steps(1500), tmp_path)
    assert float(found.chosen.prediction.rmse.max()) == pytest.approx(0.08, rel=0.15)


def test_a_gaussian_action_gets_memory_too(tmp_path):
    task = process_task(action=lmg.Space(u=lmg.Gaussian(30)), setpoint=None)
    found = lmg.identify(task, log_of(task, record(Rig([12], 2), random_steps(500)), tmp_path))
    assert (found.model.memory.lags, found.surrogate().model.memory.lags) == ([2], [4])


def test_stretches_too_short_for_any_memory_are_named(tmp_path):
    columns = record(Rig([12]), random_steps(1200)) | {"episode": np.arange(1200) // 4}
    with pytest.raises(lmg.InputError, match="stretches of 6 or more"):
        lmg.identify(TASK, log_of(TASK, columns, tmp_path))


def test_a_valve_is_found_and_inverted(tmp_path):
    def rig():
        return Rig([15], 5, valve=lambda u: 100 * math.expm1(u / 40) / math.expm1(2.5), gain=0.7)

    model = identified(rig(), random_steps(1500), tmp_path).model
    u = torch.linspace(5, 95, 10).double()[:, None]
    np.testing.assert_allclose(model.valve.opening(u), 100 * (u / 40).expm1() / math.expm1(2.5), atol=1.5)
    y, _ = follow(law_of(lmg.solve(TASK, model)), rig(), np.repeat([36, 68], 120))
    assert np.abs(y[[119, 239]] - [36, 68]).max() < 0.15


@pytest.mark.parametrize(
    "actions",
    [np.repeat([40.0, 70], [6, 130]), np.repeat([40.0, 70, 20, 60], 150), random_steps(100)],
    ids=["one step", "slow stairs", "a hundred periods"],
)
def test_step_tests_and_short_logs_identify_the_plant(tmp_path, actions):
    found = figures(identified(Rig([28, 4], 1, noise=0.1), actions, tmp_path).model)
    assert found["gain"]["u"]["y"] == pytest.approx(1, rel=0.06)
    assert found["time_constants"][0] == pytest.approx(28, rel=0.15)


def test_a_log_too_short_for_its_dead_time_says_how_much_to_record(tmp_path):
    with pytest.raises(lmg.InputError, match=r"dead time.*record"):
        identified(Rig([5], 22), random_steps(70), tmp_path)


def test_a_slow_disturbance_that_feedback_cancels_does_not_shrink_the_gain(tmp_path):
    task = lmg.Task(
        state=lmg.Space(temperature=lmg.Range(5, 35)),
        action=lmg.Space(heat=lmg.Range(0, 1)),
        dt=1,
        cost=lambda x: (x[..., 0] - 21) ** 2,
    )
    log = log_of(task, heater_log(thermostat(0.04, 0.8, 0.01, hold=2), 3000, noise=0.01, gust=6), tmp_path)
    data = log.transitions(check=False)
    plain = lmg.dynamics.Linear(task).fit(data)
    assert float((plain(data.state, data.action + 1) - plain(data.state, data.action)).mean()) < 1 / 3 / 2
    with pytest.raises(lmg.InputError, match=r"lmg\.identify"):
        log.transitions()
    found = lmg.identify(task, log)
    (effect,) = found.effects
    truth = 40 * (1 - (119 / 120) ** np.array(effect.steps))
    assert (np.abs(effect.response - truth) < 4 * np.array(effect.error)).all()
    assert float(found.model.matrices[1][0, 0]) == pytest.approx(1 / 3, rel=0.2)


def test_without_memory_a_log_with_dead_time_is_refused(tmp_path):
    with pytest.raises(lmg.InputError, match=r"with memory gets it right.*dead time \(delay\) is 9 s"):
        identified(Rig([12], 9), random_steps(800), tmp_path, model=lmg.dynamics.Linear(TASK), memory=False)


def test_a_curved_rig_with_dead_time_gets_a_curved_model_with_memory(tmp_path):
    """A tank whose outflow is the root of its level, and whose cross-section grows with it."""

    def advance(level, u):
        return level + (u - 10 * math.sqrt(max(level, 0))) / (1 + level / 10)

    actions, levels = random_steps(1200, 10, 100), [25.0] * 5
    for u in actions[:-5]:
        levels.append(advance(levels[-1], u))
    model = lmg.identify(TASK, log_of(TASK, {"y": np.array(levels), "u": actions}, tmp_path)).model
    assert (model.name, model.delays) == ("nonlinear_process", [4])
    lmg.solve(TASK, model).save(tmp_path / "file")
    law, level, waiting = law_of(lmg.load(tmp_path / "file")), 25.0, [50.0] * 4
    for target in (32, 68):
        for _ in range(200):
            waiting.append(law(level, target))
            level = advance(level, waiting.pop(0) - 4)
        assert level == pytest.approx(target, abs=0.1)


def test_a_plant_that_hides_its_heaters_is_given_memory():
    state, action = lmg.Space(T1=PERCENT, T2=PERCENT), lmg.Space(Q1=PERCENT, Q2=PERCENT)
    task = lmg.Task(state=state, action=action, dt=5, cost=lambda x: (x - x.new_tensor([45, 38])).square().sum(-1))
    learned = lmg.learn(task, lmg.plants.TCLab(), lmg.dynamics.NRBF(task), 1080, episode_steps=1080)
    gains = figures(learned.model)["gain"]
    # From the rest of the heaters' equations: (0.06, −0.01; −0.01, 0.06)·H = (200·Q₁, 100·Q₂)/5720.
    truth = np.linalg.solve([[0.06, -0.01], [-0.01, 0.06]], np.diag([200, 100]) / 5720)
    np.testing.assert_allclose([[gains[q][t] for q in action.names] for t in state.names], truth, atol=0.005)
    trial = lmg.Trial(steps=300, episodes=3, hold=100)
    (cold,) = lmg.evaluate(lmg.solve(task, learned.model), task, lmg.plants.TCLab(), trial, vary={"room": [13]})
    assert max(error.mean for error in cold.steady_state_error.values()) < 0.3
