"""Eq. 10: in each state, the mixture of actions whose successors come nearest to the controller's chain.

That is the point of a convex hull nearest to the origin, which Wolfe's algorithm finds in finitely many steps.
It adds an action only if that helps, so the ones in use stay independent, also where two have the same effect.
Here it runs on all states at once, with the states along the last axis.
"""

import numpy as np
from scipy import sparse

from lmgtorch.errors import SolveError
from lmgtorch.tabular.problem import Array, Mask, Matrix, Problem, first, rows_of
from lmgtorch.tabular.rows import blocks

_NUMBERS_PER_BLOCK = 2**17
_SAME = 1e-15
# These are relative to the largest squared distance of an action from the target.
_IMPROVEMENT = 1e-14
_RIDGE = 4e-16
_OPTIMAL = 1e-9


def nearest_policy(problem: Problem, target: Array) -> Array:
    """`target` has an entry for each of the baseline chain's. Actions with one effect share it as in the baseline."""
    effects, policy, actions = _effects(problem), problem.weights.copy(), len(problem.transitions)
    for states, places in blocks(problem.chain, _NUMBERS_PER_BLOCK // actions):
        successors = effects[places.ravel()].toarray().reshape(*places.shape, actions)
        misses = np.ascontiguousarray((successors - target[places, None]).T)
        weights = np.ascontiguousarray(problem.weights[states].T)
        gram = np.einsum("aks,bks->abs", misses, misses) * ((weights > 0) & (weights[:, None] > 0))
        gram /= np.einsum("aas->as", gram).max(0).clip(min=1e-300)
        mixture = _nearest_point(gram, weights > 0)
        if (row := first(~(_gaps(gram, mixture, weights > 0).max(0) <= _OPTIMAL))) is not None:
            raise SolveError(f"Eq. 10 has no reliable solution in state {states[row]}; merge its near-equal actions")
        policy[states] = _shared_among_equals(misses, mixture, weights).T
    policy[problem.terminal] = problem.weights[problem.terminal]
    return policy


def _effects(problem: Problem) -> Matrix:
    """(entries of the baseline chain, actions): each action's probability of that transition."""
    size = len(problem.cost)
    keys = rows_of(problem.chain) * size + problem.chain.indices
    wanted = np.concatenate([rows_of(matrix) * size + matrix.indices for matrix in problem.transitions])
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    # A product of two tiny probabilities can be missing from the chain.
    entries = np.concatenate([matrix.data for matrix in problem.transitions]) * (keys[places] == wanted)
    pointers = np.cumsum([0, *(matrix.nnz for matrix in problem.transitions)])
    return sparse.csc_array((entries, places, pointers), (len(keys), len(problem.transitions))).tocsr()


def _nearest_point(gram: Array, allowed: Mask) -> Array:
    actions = np.arange(len(gram))[:, None]
    mixture = (actions == np.where(allowed, np.einsum("aas->as", gram), np.inf).argmin(0)).astype(np.float64)
    result, left = mixture.copy(), np.arange(gram.shape[-1])
    settled = np.ones(len(left), dtype=np.bool_)
    for _ in range(20 + 10 * len(gram)):
        # A mixture that is the best of its actions takes in the one that helps most, or is done.
        gaps = _gaps(gram, mixture, allowed & (mixture == 0))
        support = (mixture > 0) | (settled & (actions == gaps.argmax(0)))
        going = np.flatnonzero(~settled | (gaps.max(0) > _IMPROVEMENT))
        if not len(going):
            break
        gram, allowed, mixture, support, left = (
            np.take(part, going, axis=-1) for part in (gram, allowed, mixture, support, left)
        )
        # It then moves toward the best affine combination, as far as no weight turns negative.
        goal = _affine_minimum(gram, support)
        reach = np.divide(mixture, mixture - goal, out=np.ones_like(goal), where=goal < 0)
        share = reach.min(0)
        mixture = np.where((goal < 0) & (reach == share), 0, (mixture + share * (goal - mixture)).clip(min=0))
        settled = np.asarray((goal >= 0).all(0))
        result[:, left] = mixture = mixture / mixture.sum(0)
    return np.asarray(result)


def _gaps(gram: Array, mixture: Array, candidates: Mask) -> Array:
    """How fast the squared distance falls toward each action."""
    pulls = np.einsum("abs,bs->as", gram, mixture)
    return np.where(candidates, (mixture * pulls).sum(0) - pulls, -np.inf)


def _affine_minimum(gram: Array, support: Mask) -> Array:
    """Solves (G + 11ᵀ)·w ∝ 1 on the support. The matrix is positive definite, so elimination needs no pivoting."""
    system, weights = (gram + 1) * (support & support[:, None]), support.astype(np.float64)
    pivots = np.empty_like(weights)
    for row in range(len(gram)):
        pivots[row] = system[row, row].clip(min=_RIDGE)
        factors = system[row + 1 :, row] / pivots[row]
        system[row + 1 :, row + 1 :] -= factors[:, None] * system[row, row + 1 :]
        weights[row + 1 :] -= factors * weights[row]
    for row in reversed(range(len(gram))):
        weights[row] = (weights[row] - (system[row, row + 1 :] * weights[row + 1 :]).sum(0)) / pivots[row]
    return np.asarray(weights / weights.sum(0))


def _shared_among_equals(effects: Array, mixture: Array, weights: Array) -> Array:
    shares = np.stack([np.abs(effects - effect).max(1) <= _SAME for effect in effects]) * weights
    return np.asarray(np.einsum("as,abs->bs", mixture / shares.sum(1).clip(min=1e-300), shares))
