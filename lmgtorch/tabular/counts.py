"""Transition matrices from logged transitions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from lmgtorch import checks, hardware
from lmgtorch.errors import InputError
from lmgtorch.tabular.problem import Array, Indices, Matrix, first, numbers, scale_rows, tidy, vector


class Estimate(NamedTuple):
    transitions: list[Matrix]
    """Relative frequencies. An action that was never tried in a state stays there."""
    baseline: Array
    """Uniform over the actions that were tried in each state, so that a solve relies on no other."""
    tries: Array
    """(states, actions)."""


def estimate(
    state: ArrayLike,
    action: ArrayLike,
    next_state: ArrayLike,
    count: ArrayLike | None = None,
    *,
    states: int | None = None,
    actions: int | None = None,
) -> Estimate:
    """Args:
    state, action, next_state: One whole number, from 0, for each logged transition.
    count: How often each was seen. The default is once.
    states, actions: How many there are. The default is one more than the largest seen.
    """
    rows = numbers("state", state).size
    if not rows:
        raise InputError("too little data: there are no transitions")
    origins, ends = _labels("state", state, rows, states), _labels("next_state", next_state, rows, states)
    taken = _labels("action", action, rows, actions)
    seen = np.ones(rows) if count is None else vector("count", count, rows)
    if (row := first(~(np.isfinite(seen) & (seen >= 0)))) is not None:
        raise InputError(f"count is {seen[row]:g} in row {row}; it must be finite, and not negative")
    size, kinds = int(states or max(origins.max(), ends.max()) + 1), int(actions or taken.max() + 1)
    hardware.require_memory(60 * size * kinds, f"{size:,} states with {kinds:,} actions", "number them from 0")

    transitions, tries = [], np.zeros((size, kinds))
    for kind in range(kinds):
        mine = taken == kind
        counts = sparse.csr_array((seen[mine], (origins[mine], ends[mine])), (size, size))
        tries[:, kind] = totals = counts.sum(1)
        stays = sparse.diags_array((totals == 0).astype(np.float64), format="csr")
        transitions.append(tidy(scale_rows(counts, 1 / np.where(totals > 0, totals, 1)) + stays))
    allowed = (tries > 0) | (tries.sum(1, keepdims=True) == 0)
    return Estimate(transitions, allowed / allowed.sum(1, keepdims=True), tries)


def _labels(name: str, values: ArrayLike, rows: int, limit: int | None) -> Indices:
    labels = vector(name, values, rows)
    most = 2**53 if limit is None else checks.whole(f"the number of {name}s", limit, least=1)
    if (row := first(~((labels >= 0) & (labels < most) & (labels == np.floor(labels))))) is not None:
        below = "" if limit is None else f" to {most - 1}"
        raise InputError(f"{name} is {labels[row]:g} in row {row}; it must be a whole number from 0{below}")
    return labels.astype(np.intp)
