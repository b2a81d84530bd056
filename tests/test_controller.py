import math
import pickle

import numpy as np
import pytest
import torch
from problems import DT, PENDULUM, SIGMA, leaky_tank

import lmgtorch as lmg


def test_output_follows_the_inputs_kind_and_shape(exact_controller):
    controller, x = exact_controller(0.75), PENDULUM.state.scatter(6).reshape(2, 3, 2)
    expected = controller(x)
    assert (expected.shape, controller.value(x).shape) == ((2, 3, 1), (2, 3))
    assert (controller(x[0, 0]).shape, controller(x[:0]).shape) == ((1,), (0, 3, 1))
    torch.testing.assert_close(controller(x.float()), expected.float(), atol=1e-3, rtol=0)
    reversed_view = controller(x.numpy()[::-1])
    assert isinstance(reversed_view, np.ndarray)
    np.testing.assert_allclose(reversed_view, expected.flip(0))
    assert float(controller(torch.tensor([1, 0]))) == pytest.approx(controller([1, 0])[0])


def test_a_full_turn_changes_nothing(exact_controller):
    controller, x = exact_controller(0.75), PENDULUM.state.scatter(100)
    torch.testing.assert_close(controller(x + x.new_tensor([4 * math.pi, 0])), controller(x))


@pytest.mark.parametrize("alpha", [0, 0.75, 1])
def test_action_and_disturbance_are_the_means_of_the_two_tilts(exact_controller, alpha):
    """Eq. 8 and Eq. 9 by brute force, over a step short enough for Eq. 12."""
    controller, x, dt = exact_controller(alpha), np.array([1.0, -3.0]), DT / 1e4
    noise = np.linspace(-8, 8, 801)
    u = SIGMA / math.sqrt(dt) * noise
    v = controller.value(x + np.outer(u * dt, [0, 1]))
    controlled, joint = (np.average(u, weights=np.exp(-(noise**2) / 2 + rate * v / 0.1)) for rate in (-1, alpha - 1))
    assert controller(x)[0] == pytest.approx(controlled, rel=1e-3)
    assert controller.disturbance(x)[0] == pytest.approx(joint - controlled, rel=1e-3, abs=1e-9)
    assert controller.desirability(x) == pytest.approx(np.exp((alpha - 1) * controller.value(x) / 0.1))


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ([0, math.nan], "non-finite"),
        ([math.inf, 0], "non-finite"),
        ([1, 2, 3], "theta, omega"),
        (1, "shape"),
        ("up", "numbers"),
    ],
)
def test_a_bad_state_never_becomes_an_action(exact_controller, state, message):
    with pytest.raises(lmg.InputError, match=message):
        exact_controller(0.75)(state)


def test_refitting_a_model_leaves_its_controller_alone():
    tank, generator = leaky_tank(), torch.Generator().manual_seed(0)
    x, u = torch.randn(2, 100, 1, generator=generator, dtype=torch.float64)
    model = lmg.dynamics.Linear(tank.task).fit(lmg.Transitions(x, u, tank.model(x, u)))
    controller = lmg.solve(tank.task, model)
    before = controller(x)
    model.fit(lmg.Transitions(x, -u, tank.model(x, u)))
    assert torch.equal(controller(x), before)
    assert torch.equal(pickle.loads(pickle.dumps(controller))(x), before)  # as when sent to a worker process
