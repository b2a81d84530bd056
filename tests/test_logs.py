"""From a log to transitions and a model: breaks, resampling, rates, and logs taken under feedback."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from problems import HEATER
from rigs import DISK, DT, GAIN, balancer, disk_log, heater_log, held_noise, thermostat, white_noise

import lmgtorch as lmg


@pytest.fixture(scope="module")
def log_of(tmp_path_factory):
    def read(task, columns, **layout):
        path = tmp_path_factory.mktemp("log") / "log.npz"
        np.savez(path, **columns)
        return lmg.read_log(task, path, **(layout or {"period": task.dt}))

    return read


@torch.no_grad()
def gain_of(model, data, dt):
    return float((model(data.state, data.action + 0.5) - model(data.state, data.action - 0.5))[:, -1].mean()) / dt


@given(st.lists(st.sampled_from(["none"] * 6 + ["missing", "gap", "episode"]), min_size=30, max_size=30))
def test_no_transition_spans_a_break(log_of, breaks):
    """The temperature is the row's number, so each transition shows where it came from."""
    kinds = np.array(["none"] * 40 + breaks)
    columns = {
        "temperature": 5 + np.arange(70) / 4,
        "heat": np.where(kinds == "missing", np.nan, 0.5),
        "t": np.cumsum(1 + (kinds == "gap")),
        "episode": np.cumsum(kinds == "episode") % 2,
    }
    log = log_of(HEATER, columns, time="t")
    data = log.transitions(check=False)
    expected = [row for row in range(69) if kinds[row] != "missing" and kinds[row + 1] == "none"]
    assert (4 * (data.state[:, 0] - 5)).tolist() == expected
    assert (data.next_state - data.state == 0.25).all()
    assert log.source.left_out.get("with a missing value", 0) == breaks.count("missing")
    assert len(log) + sum(log.source.left_out.values()) == log.source.rows == 70


def test_files_are_neither_joined_nor_held_out_whole(tmp_path):
    for number in range(2):
        heat = np.append(np.arange(50) % 2, np.zeros(30 * number))  # the second ends with its heater off
        np.savez(tmp_path / f"{number}.npz", temperature=np.full(len(heat), 10 + 10 * number), heat=heat)
    log = lmg.read_log(HEATER, tmp_path / "*", period=1)
    data, (fitted, held_out) = log.transitions(check=False), log.split()
    assert len(data) == 128
    assert torch.equal(data.state, data.next_state)
    assert (fitted.file.bincount().tolist(), held_out.file.bincount().tolist()) == ([40, 41], [10, 39])


def test_very_short_files_are_held_out_whole(tmp_path):
    for number in range(10):
        np.savez(tmp_path / f"{number}.npz", temperature=np.full(12, 20), heat=np.arange(12) % 2)
    assert lmg.read_log(HEATER, tmp_path / "*", period=1).split()[1].file.tolist() == [8] * 12 + [9] * 12


def test_a_glitch_is_cut_out(log_of):
    columns = heater_log(lambda _, rng: rng.uniform(0, 0.6), 1000)
    columns["temperature"][[100, 500]] = 3276.7, 0
    log = log_of(HEATER, columns)
    assert log.source.left_out == {"where a reading jumps": 4}
    assert (log.transitions().next_state - log.transitions().state).abs().max() < 0.5


def test_no_later_row_reaches_a_resampled_reading(log_of):
    columns = disk_log(white_noise, 200, period=0.02)
    later = {**columns, "th": columns["th"] + 0.1 * (columns["t"] > 2.03)}  # the row at 2.02 stands for 2.025
    before, after = (log_of(DISK, each, time="t").readings for each in (columns, later))
    assert (before == after)[:, 0].tolist() == [DT * (row + 1) < 2.03 for row in range(len(before))]


@pytest.mark.parametrize("length", [6, 16])
def test_short_stretches_do_not_hide_feedback(log_of, length):
    columns = heater_log(thermostat(0.03, 0.5), 4000, gust=3)
    log = log_of(HEATER, {**columns, "episode": np.arange(4000) // length})
    data = log.transitions(check=False)
    assert gain_of(lmg.dynamics.Linear(HEATER).fit(data), data, 1) < 0
    with pytest.raises(lmg.InputError, match="does not show the effect"):
        log.transitions()


def test_a_mass_beside_a_lag_is_recovered_exactly(log_of):
    """p″ = 3u and c′ = u, under white noise. Any mismatch of the windows would show in the gains."""
    u = np.random.default_rng(0).uniform(-1, 1, 300)
    w = np.append(0, np.cumsum(0.3 * u))
    columns = {"u": u, "p": np.append(0, np.cumsum(0.05 * (w[1:] + w[:-1])))[:-1], "c": w[:-1] / 3}
    wide = lmg.Range(-99, 99)
    state = lmg.Space(w=lmg.Range(-99, 99, rate_of="p"), p=wide, c=wide)
    data = log_of(lmg.Task(state=state, action=lmg.Space(u=wide), dt=0.1, cost=abs), columns).transitions()
    pushes = data.action * torch.tensor([0.3, 0.015, 0.1], dtype=torch.float64)
    pushes[:, 1] += 0.1 * data.state[:, 0]
    torch.testing.assert_close(data.next_state - data.state, pushes)


@pytest.mark.parametrize(
    ("period", "jitter", "hold"), [(DT, 0, 1), (DT, 0.2, 1), (0.02, 0.2, 1), (0.005, 0.3, 5), (0.001, 0.3, 25)]
)
def test_the_gain_is_learned_from_white_noise(log_of, period, jitter, hold):
    columns = disk_log(held_noise(hold), round(50 / period), period, jitter)
    data = log_of(DISK, columns, time="t").transitions()
    assert len(data) == pytest.approx(50 / DT, abs=8)
    for kind in [lmg.dynamics.NRBF] + [lmg.dynamics.MLP] * (not jitter):
        assert gain_of(kind(DISK).fit(data), data, DT) == pytest.approx(GAIN, rel=0.1)


def test_resampling_has_no_lag_and_keeps_out_what_would_alias(log_of):
    t = np.cumsum(np.random.default_rng(0).uniform(0.0007, 0.0013, 5000))
    t -= t[0]
    hum = 0.05 * np.cos(math.tau * 41 * t)  # sampled every dt, it would pass for a swing of 1 Hz
    log = log_of(DISK, {"t": t, "th": np.sin(3 * t) + hum, "u": np.cos(2 * t)}, time="t")
    data = log.transitions(check=False)
    times = DT * np.arange(2, 2 + len(data))
    np.testing.assert_allclose(data.state[:, 0], np.sin(3 * times), atol=0.004)
    np.testing.assert_allclose(data.state[:, 1], 3 * np.cos(3 * times), atol=0.02)
    np.testing.assert_allclose(data.action[:, 0], np.cos(2 * (times + DT / 2)), atol=0.003)


@pytest.mark.parametrize("noise", [0.001, 0.01])
def test_sensor_noise_is_estimated(log_of, noise):
    assert log_of(DISK, disk_log(white_noise, 2000, noise=noise)).sensor_noise()["th"] == pytest.approx(noise, rel=0.2)


def test_an_action_that_is_logged_a_row_late_is_noticed_and_can_be_put_right(log_of):
    columns = disk_log(white_noise, 2000)
    columns["u"] = np.roll(columns["u"], 1)
    with pytest.raises(lmg.InputError, match=r"before the action.*add -0.025 to task.log.delay"):
        log_of(DISK, columns).transitions()
    data = log_of(DISK, columns, period=DT, delay=-DT).transitions()
    assert gain_of(lmg.dynamics.NRBF(DISK).fit(data), data, DT) == pytest.approx(GAIN, rel=0.1)


@pytest.mark.parametrize(
    ("task", "columns"),
    [
        (HEATER, lambda: heater_log(thermostat(), 3000)),
        (HEATER, lambda: heater_log(thermostat(0, 0.8, 0.01), 3000)),
        (DISK, lambda: disk_log(balancer(), 3000, start=math.pi, noise=0.005)),
        (HEATER, lambda: heater_log(thermostat(0.05, 0, 0.01, hold=3), 4000, noise=0.2)),
        (HEATER, lambda: heater_log(thermostat(0, 0.8, 0.01), 4000, noise=0.02, gust=5)),
    ],
)
def test_a_feedback_log_without_excitation_is_refused(log_of, task, columns):
    with pytest.raises(lmg.InputError, match=r"does not show the effect.*dither"):
        log_of(task, columns()).transitions()


def test_no_accepted_feedback_log_gives_the_wrong_sign(log_of):
    rng, accepted, wrong = np.random.default_rng(0), [], 0
    for seed in range(60):
        policy = thermostat(
            rng.choice([0, 0, 0.02, 0.3]), rng.uniform(0, 0.95), 0.02 * rng.random(), rng.uniform(0.1, 1)
        )
        log = log_of(HEATER, heater_log(policy, 2000, 10 ** rng.uniform(-2.5, -0.5), rng.choice([0, 2, 6]), seed))
        data = log.transitions(check=False)
        gain = gain_of(lmg.dynamics.Linear(HEATER).fit(data), data, 1)
        wrong += gain < 0
        try:
            log.transitions()
        except lmg.InputError:
            continue
        accepted.append(gain)
    assert wrong >= 5
    assert len(accepted) >= 10
    assert min(accepted) > 0


@pytest.mark.parametrize(
    ("task", "gain", "columns"),
    [
        (DISK, GAIN, lambda: disk_log(balancer(1.0, 0.5, 5, hold=2), 3000, start=math.pi)),
        (HEATER, 1 / 3, lambda: heater_log(thermostat(0.2, 0.8, 0.01, hold=3), 3000)),
        (
            DISK,
            GAIN,
            lambda: disk_log(lambda y, _: sum(0.6 * math.sin(w * len(y)) for w in (0.05, 0.13, 0.2, 0.4)), 3000),
        ),
    ],
    ids=["balanced with dither", "thermostat with dither", "four sines"],
)
def test_a_log_with_excitation_is_accepted(log_of, task, gain, columns):
    data = log_of(task, columns()).transitions()
    assert gain_of(lmg.dynamics.NRBF(task).fit(data), data, task.dt) == pytest.approx(gain, rel=0.2)


def test_a_gain_that_averages_to_zero_is_found_and_an_idle_action_is_not(log_of):
    speed, turn, idle = np.random.default_rng(0).uniform(-1, 1, (3, 2000))
    heading = np.cumsum(np.append(0, 0.1 + 0.3 * turn))[:-1]
    x = np.cumsum(np.append(0, 0.1 * speed * np.cos(heading)))[:-1]
    columns, unit = {"x": x, "heading": heading, "speed": speed, "turn": turn, "idle": idle}, lmg.Range(-1, 1)
    state = lmg.Space(x=lmg.Range(-9, 9), heading=lmg.Angle())
    task = lmg.Task(state=state, action=lmg.Space(speed=unit, turn=unit), dt=0.1, cost=abs)
    assert len(log_of(task, columns).transitions()) == 1999
    with pytest.raises(lmg.InputError, match="does not show the effect of 'idle'"):
        log_of(dataclasses.replace(task, action=lmg.Space(speed=unit, idle=unit)), columns).transitions()


def test_a_fast_system_in_open_loop_is_accepted(log_of):
    heat = np.random.default_rng(0).random(500)
    columns = {"heat": heat, "temperature": 10 + 20 * np.roll(heat, 1) + 0.01 * np.sin(np.arange(500) ** 2)}
    assert len(log_of(HEATER, columns).transitions()) == 499


@pytest.mark.parametrize(
    ("rows", "u", "message"), [(30, white_noise, "too little"), (300, lambda *_: 1, "never varies")]
)
def test_a_log_that_cannot_show_anything(log_of, rows, u, message):
    with pytest.raises(lmg.InputError, match=message):
        log_of(DISK, disk_log(u, rows)).transitions()


@pytest.mark.parametrize("of", ["omega", "nothing"])
def test_a_rate_must_be_of_a_measured_state(of):
    with pytest.raises(lmg.InputError, match=r"rate_of must name a measured state .*\(th\)"):
        dataclasses.replace(DISK, state=lmg.Space(th=lmg.Angle(), omega=lmg.Range(-1, 1, rate_of=of)))


@pytest.mark.parametrize("dither", [0, 0.6])
def test_a_relay_log_shows_the_gain_only_with_dither(tmp_path, dither):
    state = lmg.Space(th=lmg.Angle(), w=lmg.Range(-35, 35, rate_of="th"))
    task = lmg.Task(state=state, action=lmg.Space(u=lmg.Range(-3, 3)), dt=0.025, cost=lambda x: x[..., 0].cos())
    x, rows = torch.tensor([[0.5, 0.0]]).double(), []
    for push in np.random.default_rng(0).uniform(-dither, dither, 625).repeat(4):
        rows.append((float(x[0, 0]), push + (0.8 if x[0, 1] >= 0 else -0.8)))
        x = lmg.plants.Disk().dynamics(x, x.new_tensor([rows[-1][1:]]))
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="th,u", comments="")
    log = lmg.read_log(task, tmp_path / "log.csv", period=0.025)
    if not dither:
        with pytest.raises(lmg.InputError, match="a function of the state"):
            log.transitions()
        return
    data = log.transitions()
    model = lmg.dynamics.NRBF(task).fit(data)
    gains = (model(data.state, data.action + 0.1) - model(data.state, data.action))[:, 1] / (0.1 * 0.025)
    assert float(gains.median()) == pytest.approx(28.1, rel=0.15)
