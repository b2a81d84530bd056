"""The tabular solver, against a slow one in 80 digits, closed forms and a general QP solver."""

import numpy as np
import pytest
import torch
from finite_games import first_exit_value, passive, polished_value, random_game
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import logsumexp

import lmgtorch as lmg
from lmgtorch import tabular

SEEDS = range(120)


def line(size, forward=0.5):
    """Two actions that step toward state 0 and away from it, and the baseline that mixes them."""
    here = np.arange(size)
    moves = [
        sparse.csr_array((np.ones(size), (here, (here + step).clip(0, size - 1))), (size, size)) for step in (-1, 1)
    ]
    return {"transitions": moves, "cost": 1.0 * (here > 0), "terminal": here == 0, "baseline": [forward, 1 - forward]}


def test_first_exit_values_and_chains():
    infinite = 0
    for seed in SEEDS:
        game = random_game(np.random.default_rng(seed), "first exit", connected=seed % 2)
        solution, truth = tabular.solve(**game), first_exit_value(game)
        np.testing.assert_allclose(solution.value, truth, rtol=1e-11, atol=1e-18, err_msg=f"seed {seed}")
        assert solution.residual < 1e-12
        infinite += np.isinf(truth).any()
        chain, live = np.array(passive(game), dtype=float), np.isfinite(truth) & ~game["terminal"]
        for got, sharpness in ((solution.control_chain, 1), (solution.joint_chain, 1 - game["alpha"])):
            with np.errstate(divide="ignore"):
                logs = np.log(chain[live]) - (sharpness / game["temperature"] * truth if sharpness else 0)
            np.testing.assert_allclose(got.toarray()[live], np.exp(logs - logsumexp(logs, 1, keepdims=True)), atol=1e-5)
            np.testing.assert_allclose(got.sum(1), 1)
    assert infinite > 5


@pytest.mark.parametrize("horizon", ["discounted", "average cost"])
def test_the_other_horizons(horizon):
    for seed in SEEDS[:80]:
        game = random_game(np.random.default_rng(seed), horizon)
        solution = tabular.solve(**game)
        value, average = polished_value(game, solution.value)
        np.testing.assert_allclose(
            solution.value, value, rtol=1e-10, atol=1e-12 * average + 1e-18, err_msg=f"seed {seed}"
        )
        assert solution.average_cost == pytest.approx(average, rel=1e-11)


def test_the_policy_solves_eq_10():
    for seed in SEEDS[:40]:
        game = random_game(np.random.default_rng(seed), "discounted", costs=(-1, 1))
        solution = tabular.solve(**game)
        assert (solution.policy >= 0).all()
        assert not solution.policy[game["baseline"] == 0].any()
        np.testing.assert_allclose(solution.policy.sum(1), 1)
        for state in np.flatnonzero(~game["terminal"]):
            allowed = game["baseline"][state] > 0
            effects, target = game["transitions"][allowed, state], solution.control_chain[[state]].toarray()[0]
            general = minimize(
                lambda mixture, a=effects, b=target: ((mixture @ a - b) @ (mixture @ a - b), 2 * a @ (mixture @ a - b)),
                game["baseline"][state, allowed],
                jac=True,
                method="SLSQP",
                bounds=[(0, 1)] * allowed.sum(),
                constraints={"type": "eq", "fun": lambda mixture: mixture.sum() - 1},
                options={"ftol": 1e-16, "maxiter": 500},
            )
            ours = solution.policy[state, allowed] @ effects
            assert (ours - target) @ (ours - target) <= general.fun + 1e-12
            np.testing.assert_allclose(ours, general.x @ effects, atol=1e-4)  # SLSQP's own accuracy
            assert ((effects - ours) @ (ours - target)).min() > -1e-12


@pytest.mark.parametrize("difference", [0, 1e-15, 1e-9, 1e-6])
def test_actions_with_one_effect_share_it(difference):
    stay, leave = np.eye(2), np.array([[0, 1], [0, 1]])
    nearly = (1 - difference) * leave + difference * stay
    solution = tabular.solve([stay, leave, nearly], [1, 0], [False, True], 0, baseline=[0.4, 0.2, 0.4])
    reached = solution.policy[0] @ [0, 1, 1 - difference]
    assert reached == pytest.approx(1 - 0.4 / np.e, abs=1e-6)
    assert reached == pytest.approx(solution.control_chain[0, 1], abs=1e-12)
    assert difference or solution.policy[0, 2] == pytest.approx(2 * solution.policy[0, 1])


@pytest.mark.parametrize("alpha", [0, 0.9, 1])
def test_a_long_line_has_its_closed_form(alpha):
    """Far from the wall, z falls by a constant factor. At α = 1, v is a random walk's hitting time."""
    size, here = 20_000, np.arange(10_000)
    value = tabular.solve(**line(size), alpha=alpha).value[here]
    truth = here * (2 * size - 1 - here) if alpha == 1 else here * np.arccosh(np.exp(1 - alpha)) / (1 - alpha)
    np.testing.assert_allclose(value, truth, rtol=1e-11)


def test_a_potential_that_is_too_poor_is_improved():
    game = line(30_000)
    game["cost"] = np.where(np.arange(30_000) < 15_000, 0.01, 3) * game["cost"]
    rises = np.diff(tabular.solve(**game, alpha=0).value)
    assert rises[[5000, 25_000]] == pytest.approx(np.arccosh(np.exp([0.01, 3])), rel=1e-9)


def test_an_answer_against_the_wind_is_right_or_refused():
    outcomes = []
    for size in range(5, 120, 6):
        # The step from state k to k − 1 takes 1/0.3 steps, plus 7/3 times as long as the one above it.
        truth = np.cumsum([0, *(sum((7 / 3) ** j for j in range(size - k)) / 0.3 for k in range(1, size))])
        try:
            np.testing.assert_allclose(tabular.solve(**line(size, 0.3), alpha=1).value, truth, rtol=1e-9)
            outcomes.append("right")
        except lmg.SolveError as error:
            outcomes.append(str(error))
    assert outcomes[:5] == ["right"] * 5
    assert "Lower alpha" in outcomes[-1]


@pytest.mark.parametrize("options", [{"terminal": np.arange(5000) == 0}, {"discount": 0.99}, {}])
def test_a_random_graph_is_solved_without_elimination(options, monkeypatch):
    monkeypatch.setattr("lmgtorch.tabular.resolvent.splu", None)
    rng, size = np.random.default_rng(0), 5000
    successors = np.column_stack([rng.integers(size, size=(size, 5)), np.roll(np.arange(size), 1)])
    moves = [sparse.csr_array((np.ones(size), (np.arange(size), column)), (size, size)) for column in successors.T]
    cost = rng.random(size)
    solution = tabular.solve(moves, cost, alpha=0.5, **options)
    backup = cost - 2 * (logsumexp(-0.5 * options.get("discount", 1) * solution.value[successors], 1) - np.log(6))
    np.testing.assert_allclose((solution.value + solution.average_cost)[1:], backup[1:], rtol=1e-11)


@pytest.mark.parametrize("alpha", [0, 1 - 1e-9, 1])
def test_a_trap_is_infinite_and_spreads_only_at_alpha_1(alpha):
    # 0 leads to the goal 1 or to the trap 2, and 3 to the goal alone.
    to_goal, to_trap = np.eye(4)[[1, 1, 2, 1]], np.eye(4)[[2, 1, 2, 1]]
    solution = tabular.solve([to_goal, to_trap], [1, 0, 0, 5], np.arange(4) == 1, alpha)
    assert solution.value == pytest.approx([1 + np.log(2) / (1 - alpha) if alpha < 1 else np.inf, 0, np.inf, 5])
    assert solution.policy.tolist() == [[1, 0], [0.5, 0.5], [0.5, 0.5], [0.5, 0.5]]
    assert solution.greedy_policy[0].tolist() == [1, 0]
    assert np.isfinite(solution.joint_chain.data).all()


@pytest.mark.parametrize("margin", [-1e-3, 1e-3])
def test_a_negative_cost_is_unbounded_exactly_when_it_outweighs_the_price_of_staying(margin):
    cost = -np.log(2) + margin
    game = ([np.eye(2), [[0, 1], [0, 1]]], [cost, 0], [False, True], 0)
    if margin > 0:
        assert tabular.solve(*game).value[0] == pytest.approx(np.log(2 * np.exp(cost) - 1))
    else:
        with pytest.raises(lmg.InputError, match=r"unbounded.* of state 0"):
            tabular.solve(*game)


def test_only_a_cost_on_a_cycle_is_blamed():
    onward, end = np.eye(3)[[1, 2, 2]], np.arange(3) == 2
    for alpha in (0.5, 1):
        value = tabular.solve([onward], [-1e8, 1e8, 0], end, alpha, temperature=0.01).value
        assert value == pytest.approx([0, 1e8, 0], abs=1e-6)
    with pytest.raises(lmg.InputError, match="the cost -1 of state 0"):
        tabular.solve([onward, np.eye(3)[[0, 2, 2]]], [-1, -50, 0], end, 0)


def test_an_average_cost_with_states_that_are_left_for_good():
    moves = [np.eye(3)[[0, 2, 1]], np.eye(3)[[1, 2, 1]]]
    solution = tabular.solve(moves, [4, 1, 3], alpha=0)
    assert solution.average_cost == pytest.approx(2)
    assert solution.value == pytest.approx([np.log(2 * np.exp(2) - 1), 0, 1])
    with pytest.raises(lmg.InputError, match="linger around state 0"):
        tabular.solve(moves, [0, 1, 3], alpha=0)
    with pytest.raises(lmg.InputError, match="states 0 and 1 cannot reach each other"):
        tabular.solve([np.eye(2)], [1, 2])


def test_any_kind_of_matrix_serves_and_is_left_alone():
    game = random_game(np.random.default_rng(3), "first exit", costs=(-1, 1))
    dense = game.pop("transitions")
    expected = tabular.solve(dense, **game).value
    forms = (
        sparse.coo_matrix,
        sparse.csr_array,
        np.ndarray.tolist,
        torch.tensor,
        lambda m: torch.tensor(m).to_sparse(),
    )
    for form in forms:
        given = [form(matrix * (1 + 1e-7)) for matrix in dense]
        np.testing.assert_allclose(tabular.solve(given, **game).value, expected, rtol=1e-12)
        if sparse.issparse(given[0]):
            assert np.array_equal(given[0].toarray(), dense[0] * (1 + 1e-7))


GOOD = {"transitions": [np.eye(3)[[1, 2, 2]], np.eye(3)], "cost": [1, 1, 0], "terminal": [False, False, True]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": [np.eye(3), np.diag([1, 0.9, 1])]}, "action 1 in state 1 sum to 0.9"),
        ({"transitions": [[[1.5, -0.5, 0], [0, 0, 1], [0, 0, 1]]]}, "from state 0 to state 1 with probability -0.5"),
        ({"transitions": [np.diag([1, np.nan, 1])]}, "from state 1 to state 1 with probability nan"),
        ({"transitions": np.eye(3)}, "one .* matrix for each action"),
        ({"transitions": sparse.eye_array(3)}, "one .* matrix for each action"),
        ({"transitions": [np.eye(3), np.eye(2)]}, r"action 1 has shape \(2, 2\)"),
        ({"transitions": []}, "there are none"),
        ({"cost": [1, np.nan, 0]}, "cost of state 1 is nan"),
        ({"cost": [np.inf, 1, 0]}, "cost of state 0 is inf"),
        ({"cost": [1, 1]}, r"cost must have shape \(3,\)"),
        ({"terminal": [2]}, "boolean mask"),
        ({"baseline": [[1, 0], [0, 0], [1, 0]]}, "sums to 0 in state 1"),
        ({"baseline": [2, -1]}, "negative"),
        ({"baseline": [[1, 0], [1, 0], [np.inf, 0]]}, "non-finite"),
        ({"alpha": 1.1}, r"alpha must lie in \[0, 1\]"),
        ({"discount": 1}, "leave it out"),
        ({"temperature": 0}, "must be positive"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(lmg.InputError, match=message):
        tabular.solve(**{**GOOD, **changes})


def test_rows_that_are_never_used_may_be_empty():
    moves = [np.eye(3)[[1, 2, 2]] * [[1], [1], [0]], np.diag([1, 0, 0])]
    solution = tabular.solve(**{**GOOD, "transitions": moves}, alpha=1, baseline=[[0.5, 0.5], [1, 0], [0, 0]])
    assert solution.value == pytest.approx([3, 1, 0])
