"""Random finite games, and a slow solver for them in 80 digits."""

import mpmath
import numpy as np

ALPHAS = (0, 0.5, 0.99, 1 - 1e-6, 1 - 1e-9, 1)
mp = mpmath.mp.clone()
mp.dps = 80


def random_game(rng, horizon, *, connected=True, costs=(-6, 6)):
    """Keyword arguments for `solve`. Some actions repeat another's effect, and some are forbidden."""
    states, actions = rng.integers(2, 13), rng.integers(1, 7)
    transitions = rng.random((actions, states, states)) ** rng.choice([1, 6])
    transitions *= rng.random(transitions.shape) < rng.choice([0.05, 0.2, 0.6])
    for matrix in transitions:
        empty = matrix.sum(1) == 0
        matrix[empty, rng.integers(states, size=empty.sum())] = 1
    if connected:
        transitions[0] += np.roll(np.eye(states), 1, axis=1)
    transitions /= transitions.sum(2, keepdims=True)
    repeats = rng.random(states) < 0.3
    transitions[-1, repeats] = transitions[0, repeats]
    baseline = (rng.random((states, actions)) + 0.01) * (rng.random((states, actions)) < 0.8)
    baseline[:, 0] += 0.1
    terminal = np.zeros(states, dtype=bool)
    if horizon == "first exit" or (horizon == "discounted" and rng.random() < 0.5):
        terminal[rng.integers(states, size=2)] = True
    low, high = np.sort(rng.uniform(*costs, 2)) if rng.random() < 0.5 else costs
    return {
        "transitions": transitions,
        "cost": 10 ** rng.uniform(low, high, states) * (~terminal | (rng.random(states) < 0.5)),
        "terminal": terminal,
        "alpha": ALPHAS[rng.integers(len(ALPHAS))],
        "temperature": rng.choice([0.1, 1, 1, 30]),
        "discount": rng.choice([0.5, 0.99, 0.99999]) if horizon == "discounted" else None,
        "baseline": baseline / baseline.sum(1, keepdims=True),
    }


def passive(game):
    chain = mp.matrix(np.einsum("sa,ast->st", game["baseline"], game["transitions"]).tolist())
    return [[chain[i, j] / mp.fsum(chain[i, :]) for j in range(chain.cols)] for i in range(chain.rows)]


def first_exit_value(game):
    """Eq. 6 or Eq. 7 as written: raw exponentials, and dense elimination."""
    p, q, terminal, size = passive(game), list(map(mp.mpf, game["cost"])), game["terminal"], len(game["cost"])
    beta = (1 - mp.mpf(game["alpha"])) / game["temperature"]
    edges = (np.array(p) > 0) & ~terminal[:, None]
    reaches = np.linalg.matrix_power(edges | np.eye(size, dtype=bool), size)
    finite = reaches[:, terminal].any(1)
    if not beta:
        finite = ~reaches[:, ~finite].any(1)
    rows = []
    for i in range(size):
        factor, moves = mp.exp(-beta * q[i]), finite[i] and not terminal[i]
        right = (factor if terminal[i] else 0) if beta else q[i]
        rows.append([(i == j) - (factor * p[i][j] if moves else 0) for j in range(size)] + [mp.mpf(right)])
    for i in range(size):
        rows[i] = [entry / rows[i][i] for entry in rows[i]]
        for k in set(range(size)) - {i}:
            rows[k] = [mine - rows[k][i] * theirs for mine, theirs in zip(rows[k], rows[i], strict=True)]
    solved = [row[-1] for row in rows]
    return np.array(
        [float(-mp.log(z) / beta if beta else z) if ok else np.inf for z, ok in zip(solved, finite, strict=True)]
    )


def polished_value(game, start):
    """v and ρ by dense Newton steps, until the equation holds to 40 digits. Its solution is unique."""
    p, q, size = passive(game), game["cost"], len(start)
    beta, gamma = (1 - mp.mpf(game["alpha"])) / game["temperature"], mp.mpf(game["discount"] or 1)
    v, average, is_average = mp.matrix(start.tolist()), mp.mpf(0), game["discount"] is None
    for _ in range(50):
        residual, jacobian = mp.matrix(size + 1, 1), mp.eye(size + 1)
        for i in range(size):
            residual[i] = mp.mpf(q[i]) - v[i] - average
            if not game["terminal"][i]:
                tilted = [p[i][j] * mp.exp(-beta * gamma * v[j]) for j in range(size)]
                total = mp.fsum(tilted)
                residual[i] += -mp.log(total) / beta if beta else gamma * mp.fdot(p[i], v)
                for j in range(size):
                    jacobian[i, j] -= gamma * tilted[j] / total
            jacobian[i, size] = int(is_average)
        if is_average:
            jacobian[size, size], jacobian[size, int(start.argmin())] = 0, 1
        if mp.norm(residual) < 1e-40:
            return np.array(v.tolist(), dtype=float)[:, 0], float(average)
        step = mp.lu_solve(jacobian, residual)
        v, average = v + step[:size, 0], average + step[size]
    raise AssertionError("the slow solver did not converge")
