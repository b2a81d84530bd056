"""The disk: its equations, the estimator, validation, and whole runs from a log."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from commands import assert_refused, assert_succeeded, evaluate, read_json, train
from rigs import (
    DISK,
    DT,
    REAL_LOG,
    SWING_UP,
    balancer,
    disk_acceleration,
    disk_log,
    held_noise,
    needs_real_log,
    save,
)
from scipy.integrate import solve_ivp

import lmgtorch as lmg
from lmgtorch.control.estimator import RateFilter

QUICK = ("task=disk", "solver.resolution=[64,65]", "task.trial.episodes=10")


@pytest.fixture(scope="module")
def controller():
    return lmg.solve(DISK, lmg.dynamics.Exact(lmg.plants.Disk()), resolution=(64, 65))


@pytest.fixture(scope="module")
def columns():
    return disk_log(held_noise(4), 3000)


@pytest.mark.parametrize("inertia", [1, 1.3])
def test_the_plant_follows_its_owners_equations(inertia):
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-1, 1, (24, 2)) * [3, 1] * np.repeat([[1, 30], [1, 1], [0.02, 0]], 8, 0), rng.uniform(-3, 3, 24)
    u[-4:] /= 30  # friction holds these
    reached = lmg.plants.Disk(inertia=inertia).dynamics(torch.from_numpy(x), torch.from_numpy(u[:, None]))
    for start, voltage, end in zip(x, u, reached, strict=True):

        def motion(_, y, voltage=voltage):
            return y[1], disk_acceleration(*y, voltage) / inertia

        truth = solve_ivp(motion, (0, DT), start, "LSODA", rtol=1e-9, atol=1e-11).y[:, -1]
        assert (np.abs(end.numpy() - truth) < [2e-4, 4e-3]).all()


@pytest.mark.parametrize("smoothing", [0, 0.6])
def test_the_estimator_is_exact_for_a_known_acceleration_across_the_seam(smoothing):
    estimator = RateFilter(DISK.system, lambda x, u: 7 * DT * u, [smoothing])
    theta, omega, u = 3.0, 9.0, torch.zeros(1, 1, dtype=torch.float64)
    for step in range(30):
        estimate = estimator.update(torch.tensor([[math.remainder(theta, math.tau)]], dtype=torch.float64), u)
        assert estimate[0].tolist() == pytest.approx([math.remainder(theta, math.tau), omega * (step > 0)])
        u = torch.full_like(u, math.sin(step))
        theta, omega = theta + DT * omega + 3.5 * DT**2 * math.sin(step), omega + 7 * DT * math.sin(step)


def test_expected_noise_is_smoothed_and_stored(controller, tmp_path):
    controller.save(tmp_path / "file")
    tuned, readings = lmg.load(tmp_path / "file"), 0.05 * np.random.default_rng(0).normal(size=(40, 200, 1))
    tuned.expect_noise({"th": 0.05})
    tuned.save(tmp_path / "file")
    plain, smooth, loaded = (each.start() for each in (controller, tuned, lmg.load(tmp_path / "file")))
    for reading in readings:
        _, first, second = (feedback(reading, applied=0 * reading) for feedback in (plain, smooth, loaded))
        assert np.array_equal(first, second)
    assert smooth.estimator.state[:, 1].std() < 0.5 * plain.estimator.state[:, 1].std()


def test_a_bad_reading_raises_and_leaves_the_estimate_alone(controller):
    feedback, twin = controller.start(), controller.start()
    assert feedback([0.1]) == twin([0.1])
    for reading, message in (([math.nan], "finite"), ([0.1, 0], r"shape \(\.\.\., 1\) for th"), ([[0], [0]], "rigs")):
        with pytest.raises(lmg.InputError, match=message):
            feedback(reading)
    assert feedback([0.2]) == twin([0.2])


def test_evaluation_gives_the_controller_noisy_positions_and_no_rates(controller):
    class BrokenTachometer(lmg.plants.Disk):
        def add_sensor_noise(self, x, generator):
            return super().add_sensor_noise(x, generator) * x.new_tensor([1, math.nan])

    outcomes = lmg.evaluate(controller, DISK, BrokenTachometer(), SWING_UP, vary={"sensor_noise": [0.001, 1]})
    assert [outcome.success_rate.mean for outcome in outcomes] == [1, 0]


def test_no_later_sample_reaches_a_prediction(controller, columns, tmp_path):
    def predicted(columns):
        return lmg.predict(controller, lmg.read_log(DISK, save(tmp_path / "log.csv", columns), period=DT), horizon=5)

    short = {name: column[:300] for name, column in columns.items()}
    before, after = predicted(short), predicted({**short, "th": short["th"] + 0.1 * (np.arange(300) > 200)})
    past = before.rows <= 200
    assert torch.equal(before.predicted[past], after.predicted[past])
    assert before.predicted[~past][0, 0] != after.predicted[~past][0, 0]
    np.testing.assert_allclose(before.measured[:, 0, 0], short["th"][before.rows + 1], atol=1e-6)
    assert before.rmse[0, 0] < 0.003  # the noise alone gives 0.001·√6


@needs_real_log
@pytest.mark.parametrize("chooses", [True, False])
def test_the_real_log_gives_a_swing_up_and_beats_its_owners_models(chooses):
    log = lmg.read_log(DISK, REAL_LOG, period=DT)
    fitted, held_out = log.split()
    assert (len(fitted), len(held_out)) == (6400, 1600)
    model = lmg.identify(DISK, log).model if chooses else lmg.dynamics.NRBF(DISK).fit(fitted.transitions())
    controller = lmg.solve(DISK, model)
    controller.expect_noise(fitted.sensor_noise())
    assert lmg.predict(controller, held_out).rmse[0, 0] < (0.00382 if chooses else 0.00665)
    for outcome in lmg.evaluate(controller, DISK, lmg.plants.Disk(), SWING_UP, vary={"inertia": [1, 1.3]}):
        assert outcome.success_rate.mean == 1


def test_a_run_from_a_log_without_a_plant_is_called_a_prediction(columns, tmp_path):
    theta = np.where(np.arange(3000) == 77, np.nan, columns["th"])
    path = save(tmp_path / "<b>log.csv", {**columns, "th": theta})
    result = train(tmp_path / "run", *QUICK, f"data.path='{path}'", "task.plant=null")
    assert_succeeded(result)
    page, metrics = (tmp_path / "run/report.html").read_text(), read_json(tmp_path / "run/metrics.json")
    for text in (result.out, page):
        assert "a prediction, not a test" in text
        assert "1 left out with a missing value" in text
    assert "<b>" not in page
    assert metrics["is_prediction"]
    assert metrics["evaluation"][0]["success_rate"]["mean"] == 1

    surrogate = lmg.runs.surrogate_file.read_surrogate(tmp_path / "run/stand_in.safetensors", DISK)
    assert surrogate.model.memory.depth >= 2
    assert len(lmg.Transitions.load(tmp_path / "run/data.npz")) < 2400

    path.unlink()
    assert_succeeded(evaluate(tmp_path / "run", tmp_path / "again", "export=[c]"))
    again = read_json(tmp_path / "again/metrics.json")
    assert (again["evaluation"], again["is_prediction"]) == (metrics["evaluation"], True)
    assert again["export"]["c"]["table"]["success_rate"]["mean"] == 1


def test_without_a_log_the_disk_is_learned_from_its_plant(tmp_path):
    assert_succeeded(train(tmp_path, *QUICK))
    metrics = read_json(tmp_path / "metrics.json")
    assert (metrics["evaluation"][0]["success_rate"]["mean"], metrics["is_prediction"]) == (1, False)


def test_a_refused_log_leaves_no_controller(tmp_path):
    path = save(tmp_path / "log.csv", disk_log(balancer(), 1500, start=math.pi, noise=0.005))
    assert_refused(train(tmp_path / "run", *QUICK, f"data.path={path}"), "dither")
    assert not (tmp_path / "run/controller.safetensors").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["task.plant=null"], "the task has no plant"),
        (["data.path=x.csv", "data.steps=9"], "data.steps does not apply with data.path"),
        (["data.held_out=0.3"], "does not apply without data.path"),
        (["data.path=x.csv", "model=exact"], "nothing to learn"),
        (["data.path=x.csv", "+task.log.dt=1"], "task.log.dt does not apply"),
        (["export=[rust]"], "export must list some of onnx, c"),
        (["table_resolution=9"], "does not apply without export=[c]"),
    ],
)
def test_settings_that_do_not_fit_together(tmp_path, arguments, message):
    assert_refused(train(tmp_path, *QUICK, *arguments), message)


def test_a_log_for_another_task_is_not_predicted(controller, columns, tmp_path):
    other = dataclasses.replace(DISK, dt=2 * DT)
    with pytest.raises(lmg.InputError, match="was solved for"):
        lmg.predict(controller, lmg.read_log(other, save(tmp_path / "log.csv", columns), period=DT))


def test_a_model_from_a_log_is_reused_with_its_surrogate(columns, tmp_path):
    path, task = (
        save(tmp_path / "log.csv", columns),
        (*QUICK, "task.plant=null", "model=nrbf", "model.centres=30", "pictures=false"),
    )
    assert_succeeded(train(tmp_path / "first", *task, f"data.path='{path}'"))
    path.unlink()
    reused = [each for each in task if not each.startswith("model.")]
    assert_succeeded(train(tmp_path / "second", *reused, f"model.from_run={tmp_path / 'first'}"))
    first, second = (read_json(tmp_path / name / "metrics.json") for name in ("first", "second"))
    assert (second["evaluation"], second["is_prediction"]) == (first["evaluation"], True)
    assert_refused(train(tmp_path / "third", *task, f"data.from_run={tmp_path / 'second'}"), "log.csv")
