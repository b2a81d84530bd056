import math

import numpy as np
import pytest
import torch
from problems import DT, PENDULUM, PENDULUM_TABLE, SIGMA, SWING_UP, WEAK_PENDULUM, pendulum_model

import lmgtorch as lmg
from lmgtorch.dynamics import MLP, NRBF, Linear
from lmgtorch.dynamics.learned import learnable_part

PLANE = lmg.Task(
    state=lmg.Space(theta=lmg.Angle(), y=lmg.Range(-2, 2)),
    action=lmg.Space(u=lmg.Gaussian(1)),
    dt=0.1,
    cost=lambda x: x[..., 1] ** 2,
)


def observe(truth, rows, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    x, u = torch.tensor(rng.uniform([-math.pi, -2], [math.pi, 2], (rows, 2))), torch.tensor(rng.normal(size=(rows, 1)))
    return lmg.Transitions(x, u, PLANE.state.wrap(truth(x, u) + noise * torch.tensor(rng.normal(size=(rows, 2)))))


def rmse(model, data):
    with torch.no_grad():
        return PLANE.state.wrap(model(data.state, data.action) - data.next_state).square().mean(0).sqrt()


def additive(x, u):
    return x + 0.1 * torch.stack([x[:, 1] + (2 * x[:, 0]).sin(), (2 * x[:, 1]).tanh() * x[:, 0].cos() + u[:, 0]], -1)


def varying_gain(x, u):
    return x + 0.1 * torch.stack([x[:, 1] + u[:, 0], x[:, 0].cos() * u[:, 0]], -1)


def test_linear_is_least_squares_on_the_wrapped_change():
    data = observe(additive, 300, noise=0.1)
    design = np.column_stack([data.state, data.action, np.ones(300)])
    change = np.angle(np.exp(1j * (data.next_state - data.state).numpy()))
    expected = lmg.Transitions(
        data.state, data.action, data.state.numpy() + design @ np.linalg.lstsq(design, change)[0]
    )
    assert rmse(Linear(PLANE).fit(data), expected).max() < 1e-9


@pytest.mark.parametrize("kind", [NRBF, MLP])
def test_a_nonlinearity_is_learned_below_the_noise(kind):
    data, truth = observe(additive, 4000, noise=0.01), observe(additive, 1000, seed=1)
    assert rmse(kind(PLANE).fit(data), truth).max() < 0.004 < rmse(Linear(PLANE).fit(data), truth).min() / 10


@pytest.mark.parametrize("kind", [Linear, NRBF, MLP])
def test_held_out_error_foretells_the_error_on_new_data(kind):
    model = kind(PLANE).fit(observe(additive, 1500, noise=0.02))
    assert list(model.held_out_error) == ["theta", "y"]
    assert list(model.held_out_error.values()) == pytest.approx(
        rmse(model, observe(additive, 5000, 0.02, seed=1)).tolist(), rel=0.12
    )


def test_nrbf_finds_a_narrow_bump_and_keeps_its_rows():
    def bumpy(x, u):
        bump = 10 * torch.exp(-(((x[:, 0] - 1) / 0.25) ** 2) - x[:, 1] ** 2)
        return x + 0.05 * torch.stack([x[:, 1], 15 * x[:, 0].sin() + 3 * u[:, 0] + bump], dim=-1)

    generator = torch.Generator().manual_seed(0)
    x, u = (
        torch.tensor(most) * (2 * torch.rand(5000, len(most), generator=generator, dtype=torch.float64) - 1)
        for most in ([3.14, 8], [2])
    )
    noise = 1e-3 * torch.randn(x.shape, generator=generator)
    model = lmg.dynamics.NRBF(WEAK_PENDULUM).fit(lmg.Transitions(x, u, bumpy(x, u) + noise))
    assert model.rows_used == len(x)
    assert (model(x, u) - bumpy(x, u))[:, 1].square().mean().sqrt() < 0.015  # the bump itself has 0.03


@pytest.mark.parametrize("kind", [Linear, NRBF])
def test_periodic_pulses_in_a_long_log_keep_their_effect(kind):
    x, step = WEAK_PENDULUM.state.scatter(120_000) / 2, torch.arange(120_000)[:, None] % 50
    u = 2.0 * (step == 3) - 2.0 * (step == 28)
    model = kind(WEAK_PENDULUM).fit(lmg.Transitions(x, u, 0.9 * x + 0.15 * u))
    assert model(0 * x[:1], u[3:4].double()).tolist() == [pytest.approx([0.3, 0.3], abs=0.01)]


def test_nrbf_lets_the_gain_vary_only_where_it_does():
    model = NRBF(PLANE).fit(observe(varying_gain, 2000, noise=0.01))
    assert model.has_state_dependent_gain == {"theta": False, "y": True}
    assert rmse(model, observe(varying_gain, 1000, seed=1)).max() < 0.003
    assert not any(NRBF(PLANE).fit(observe(additive, 2000, noise=0.01)).has_state_dependent_gain.values())


@pytest.mark.parametrize("name", ["linear", "nrbf", "mlp"])
def test_models_are_periodic(pendulum_models, name):
    model, x, u = pendulum_models(name), PENDULUM.state.scatter(50), torch.ones(50, 1)
    torch.testing.assert_close(model(x + x.new_tensor([-2 * math.pi, 0]), u), model(x, u))
    if name != "linear":
        sides = model(x.new_tensor([[math.pi - 1e-9, 3], [1e-9 - math.pi, 3]]), u[:2])
        torch.testing.assert_close(sides[0], sides[1])


@pytest.mark.parametrize("name", ["nrbf", "mlp"])
@pytest.mark.parametrize("alpha", [0, 0.75, 1])
def test_a_learned_pendulum_swings_up_on_time(pendulum_models, name, alpha):
    controller = lmg.solve(PENDULUM, pendulum_models(name), alpha)
    (outcome,) = lmg.evaluate(controller, PENDULUM, lmg.plants.PaperPendulum(), SWING_UP)
    assert outcome.success_rate.mean == 1
    assert outcome.arrival_time.mean == pytest.approx(PENDULUM_TABLE[alpha][-1], rel=0.1)


@pytest.mark.parametrize("make", [NRBF, lambda task: MLP(task, steps=100)])
def test_the_seed_alone_fixes_a_fit(make):
    data, before = observe(additive, 400), torch.get_rng_state()
    first, again, other = (make(PLANE).fit(data, seed=seed)(data.state, data.action) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("make", [Linear, NRBF, lambda task: MLP(task, steps=50)])
def test_a_constant_state_column_is_harmless(make):
    data = observe(lambda x, u: x + 0.1 * u, 200)
    data.state[:, 1] = data.next_state[:, 1] = 0.7
    assert rmse(make(PLANE).fit(data), data).max() < 1e-3


@pytest.mark.parametrize("kind", [Linear, NRBF, MLP])
def test_unusable_data_are_named(kind):
    data = observe(additive, 100)
    with pytest.raises(lmg.InputError, match=r"too little data: 10 transitions.*at least 25"):
        kind(PLANE).fit(data[:10])
    with pytest.raises(lmg.InputError, match=r"needs \(n, 1\) for u"):
        kind(PLANE).fit(lmg.Transitions(data.state, data.state, data.next_state))
    with pytest.raises(lmg.InputError, match="'u' never varies"):
        kind(PLANE).fit(lmg.Transitions(data.state, 0 * data.action, data.next_state))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((np.ones((5, 2)), np.ones(5), np.ones((5, 2))), r"action needs shape \(n, dim\)"),
        ((np.ones((5, 2)), np.ones((4, 1)), np.ones((5, 2))), "need shapes"),
        (([[1], [2]], [[1], [2]], [[1], [math.nan]]), "next_state holds a non-finite number in row 1"),
        (([[1], [2]], [[1], [2]], [[1], [2]], [0]), "episode needs"),
    ],
)
def test_malformed_transitions_are_named(arrays, message):
    with pytest.raises(lmg.InputError, match=message):
        lmg.Transitions(*arrays)


def test_collected_data_follow_the_plant_and_the_baseline(pendulum_data):
    data = pendulum_data
    noise = PENDULUM.state.wrap(data.next_state - pendulum_model(data.state, data.action))
    assert noise.std(0).tolist() == pytest.approx([0, SIGMA * math.sqrt(DT)], rel=0.01, abs=1e-12)
    assert float(data.action.std()) == pytest.approx(SIGMA / math.sqrt(DT), rel=0.01)
    assert abs(np.corrcoef(noise[:, 1], data.action[:, 0])[0, 1]) < 0.01
    same_episode = data.episode.diff() == 0
    assert torch.equal(data.next_state[:-1][same_episode], data.state[1:][same_episode])
    assert (len(data), int(data.episode.bincount().max())) == (100_000, 500)


@pytest.mark.parametrize("kind", [Linear, NRBF, MLP])
def test_glitches_and_far_off_rows_are_left_out(kind):
    data, truth = observe(lambda x, u: x + 0.1 * u, 600), observe(lambda x, u: x + 0.1 * u, 200, seed=1)
    data.next_state[[7, 300], 1] += 2
    data.state[400:, 1] += 1000
    model = kind(PLANE).fit(data)
    assert int(model.rows_used) == 398
    assert rmse(model, truth).max() < 1e-5
    with pytest.raises(lmg.InputError, match="too little data near the declared ranges: 0 of 200"):
        kind(PLANE).fit(data[400:])


def test_an_unstable_plant_is_sampled_where_it_matters():
    class Runaway(lmg.plants.Simulator):
        def dynamics(self, x, u):
            return torch.stack([x[:, 0], 1.2 * x[:, 1] + 0.1 * u[:, 0]], dim=-1)

        def start(self, episodes, generator):
            return torch.zeros(episodes, 2)

    data = lmg.collect(PLANE, Runaway(), 1234, episode_steps=500)
    assert len(data) == 1234
    assert 2.5 < data.state[:, 1].abs().max() <= 3


def test_a_fit_starts_from_an_earlier_one_and_holds_out_the_given_rows():
    data, model, held_out, losses = observe(additive, 600), MLP(PLANE, steps=200), torch.arange(600) % 7 == 0, []
    data.next_state[held_out, 1] += 0.01
    first = lmg.dynamics.fit(model, PLANE, data, held_out=held_out, callback=losses.append).model
    fresh, losses = losses[0].training_loss, []
    lmg.dynamics.fit(model, PLANE, data, held_out=held_out, earlier=first, callback=losses.append)
    assert losses[0].training_loss < fresh / 100
    offset = (data.next_state - first(data.state, data.action).detach())[held_out, 1].median()
    assert float(offset) == pytest.approx(0.01, rel=0.3)


def test_a_leap_far_out_of_the_ranges_is_left_out():
    data = observe(additive, 300)
    data.next_state[5, 1] = 100
    assert len(learnable_part(PLANE, data)) == 299


def test_the_held_out_blocks_are_not_the_same_part_of_every_episode():
    by_episode = observe(additive, 1000).random_blocks(0.2, seed=0).view(10, 100)
    assert int(by_episode.sum()) == 200
    assert not by_episode.all(0).any()


def test_a_users_module_is_trained_as_a_copy():
    class Shift(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.zeros(2))

        def forward(self, x, u):
            return x + self.gain * u

    module, data = Shift(), observe(lambda x, u: x + u * x.new_tensor([0.3, -0.2]), 500, noise=0.01)
    fitted = lmg.dynamics.fit(module, PLANE, data, descent=lmg.dynamics.Descent(steps=200))
    assert fitted.model.gain.tolist() == pytest.approx([0.3, -0.2], abs=0.002)
    assert list(fitted.held_out_error.values()) == pytest.approx([0.01, 0.01], rel=0.2)
    assert not module.gain.any()
