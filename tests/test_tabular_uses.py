"""Evaluation, composition, counts, FrozenLake and the tabular controller."""

import gymnasium
import numpy as np
import pytest
import torch
from finite_games import first_exit_value, random_game

import lmgtorch as lmg
from lmgtorch import tabular


@pytest.mark.parametrize("horizon", ["first exit", "discounted", "average cost"])
def test_evaluation_is_the_sum_over_time(horizon):
    endless = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        game = random_game(rng, horizon, connected=False, costs=(-1, 1))
        moves, cost, terminal, policy = (game[key] for key in ("transitions", "cost", "terminal", "baseline"))
        start, discount = rng.dirichlet(np.ones(len(cost))), game["discount"]
        got = tabular.evaluate(moves, cost, terminal, policy, start, discount=discount)

        step = np.einsum("sa,ast->st", policy, moves) * ~terminal[:, None] * (discount or 1)
        total, earlier = np.eye(len(cost)), None
        for _ in range(32):  # the sum of the first 2³² powers
            total, step, earlier = total + step @ total, step @ step, total
        if horizon == "average cost":
            total /= 2**32
        else:
            total[total > 1.5 * earlier + 1e-9] = np.inf
        endless += np.isinf(total).any()
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(got.cost, np.nansum(total * cost, 1), rtol=1e-4, err_msg=f"seed {seed}")
        np.testing.assert_allclose(got.visits, start @ total, rtol=1e-4, atol=1e-6)
        assert got.cost_from_start == pytest.approx(start @ got.cost)
    assert (endless > 0) == (horizon == "first exit")


def test_composition_gives_what_solving_again_gives():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        game = random_game(rng, "first exit", connected=seed % 2, costs=(-2, 3))
        costs = [np.where(game["terminal"], 1000 * rng.random(len(game["cost"])), game["cost"]) for _ in range(3)]
        parts = [tabular.solve(**{**game, "cost": cost}) for cost in costs]
        weights = rng.dirichlet(np.ones(3)) * (2 if game["alpha"] < 0.9 else 1)
        composed = tabular.compose(parts, weights, offsets=[0, 5, -5])
        game["cost"] = np.where(game["terminal"], composed.value, game["cost"])
        np.testing.assert_allclose(composed.value, first_exit_value(game), rtol=1e-10, err_msg=f"seed {seed}")
        np.testing.assert_allclose(
            composed.control_chain.toarray(), tabular.solve(**game).control_chain.toarray(), atol=1e-5
        )


def two_goals(alpha, *prices):
    world = tabular.GridWorld(["G..S....G"])
    costs = np.tile(world.cost, (len(prices), 1))
    costs[:, world.terminal] = prices
    return [tabular.solve(world.transitions(), cost, world.terminal, alpha) for cost in costs]


@pytest.mark.parametrize(
    ("alpha", "first", "second", "weights", "offsets"),
    [(0.5, (0, np.inf), (np.inf, 0), [1, 1], [3000, 2990]), (1, (3000, 0), (3000, 1000), [-1.99, 2.99], None)],
)
def test_goals_can_be_priced_afterwards(alpha, first, second, weights, offsets):
    *parts, direct = two_goals(alpha, first, second, (3000, 2990))
    composed = tabular.compose(parts, weights, offsets)
    np.testing.assert_allclose(composed.value, direct.value, rtol=1e-12)
    np.testing.assert_allclose(composed.policy, direct.policy, atol=1e-9)


def test_games_that_do_not_compose_are_refused():
    (soft,), (plain,), world = two_goals(0.5, (0, 1)), two_goals(1, (0, 1)), tabular.GridWorld(["G..S....G"])
    apart = tabular.solve(world.transitions(), world.cost, np.arange(9) == 0, 0.5)
    windy = tabular.solve(world.transitions(0.9), world.cost, world.terminal, 0.5)
    for parts, weights, message in (
        ([soft, apart], [1, 1], "every goal must be terminal"),
        ([soft, windy], [1, 1], "transitions"),
        ([soft, plain], [1, 1], "alpha"),
        ([soft, soft], [2, -1], "negative"),
        (two_goals(1, (0, np.inf), (np.inf, 0)), [0.5, 0.5], "every composed terminal cost is infinite"),
        ([plain, plain], [1, 1], "sum to 1"),
    ):
        with pytest.raises(lmg.InputError, match=message):
            tabular.compose(parts, weights)


def test_counts_give_frequencies_and_forbid_what_was_never_tried():
    estimate = tabular.estimate([0, 0, 0, 1], [0, 0, 1, 1], [1, 2, 0, 2], [3, 1, 1, 1], states=4)
    assert estimate.transitions[0].toarray().tolist() == [[0, 0.75, 0.25, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    assert estimate.baseline[:2].tolist() == [[0.5, 0.5], [0, 1]]
    solution = tabular.solve(estimate.transitions, [1, 1, 0, 1], np.arange(4) == 2, 1, baseline=estimate.baseline)
    assert solution.value == pytest.approx([2.75, 1, 0, np.inf])
    for rows, message in ((([0, 1.5], [0, 0], [0, 0]), "state is 1.5 in row 1"), (([0], [0], [4]), "0 to 3")):
        with pytest.raises(lmg.InputError, match=message):
            tabular.estimate(*rows, states=4)


@pytest.mark.parametrize("greedy", [False, True])
def test_frozen_lake_behaves_as_evaluated(greedy):
    environment, rng = gymnasium.make("FrozenLake-v1").unwrapped, np.random.default_rng(0)
    lake = tabular.frozen_lake(environment)
    controller = tabular.solve(lake.transitions, lake.cost, lake.terminal, 0).controller(greedy=greedy)
    visits = tabular.evaluate(lake.transitions, lake.cost, lake.terminal, controller.policy, lake.start).visits
    wins = 0
    for seed in range(400):
        state, done = environment.reset(seed=seed)[0], False
        while not done:
            state, reward, done, _, _ = environment.step(controller.act(state, rng))
        wins += reward
    assert wins / 400 == pytest.approx(visits[lake.goal].sum(), abs=0.06)
    assert (wins > 280) == greedy
    with pytest.raises(lmg.InputError, match="needs a FrozenLake"):
        tabular.frozen_lake(gymnasium.make("Pendulum-v1"))


def test_a_stored_controller_is_the_same_and_takes_only_states(tmp_path):
    solution = two_goals(0.5, (0, np.inf))[0]
    solution.save(tmp_path / "file")
    loaded = lmg.load(tmp_path / "file")
    assert np.array_equal(loaded(np.arange(9)), solution.policy)
    assert torch.equal(loaded.value(torch.arange(9)), torch.from_numpy(solution.value))
    assert loaded.game == solution.game
    for state in (-1, 9, 0.5, np.nan):
        with pytest.raises(lmg.InputError, match="from 0 to 8"):
            loaded(state)
    content = bytearray((tmp_path / "file").read_bytes())
    content[-100] ^= 1
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(lmg.FileError, match="checksum"):
        lmg.load(tmp_path / "file")
