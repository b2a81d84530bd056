"""Gymnasium's FrozenLake, from the table of transitions that it publishes."""

from typing import Any, NamedTuple

import numpy as np

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.tabular.counts import estimate
from lmgtorch.tabular.problem import Array, Mask, Matrix


class Lake(NamedTuple):
    transitions: list[Matrix]
    cost: Array
    terminal: Mask
    """The holes and the goal."""
    start: Array
    goal: Mask


def frozen_lake(environment: Any, *, step_cost: float = 0.001, hole_cost: float = 100.0) -> Lake:
    """From what `gymnasium.make("FrozenLake-v1")` returns. States and actions are numbered as they are there."""
    lake = getattr(environment, "unwrapped", environment)
    letters = np.asarray(getattr(lake, "desc", ()), dtype="S1").ravel()
    if (
        not len(letters)
        or len(getattr(lake, "P", ())) != len(letters)
        or not np.isin(letters, [*map(str.encode, "SFHG")]).all()
    ):
        raise InputError(f"frozen_lake needs a FrozenLake environment from gymnasium.make, not {environment!r}")
    state, action, next_state, chance = np.array(
        [
            (state, action, reached, chance)
            for state, by_action in lake.P.items()
            for action, outcomes in by_action.items()
            for chance, reached, *_ in outcomes
        ]
    ).T
    hole, goal, start = (letters == letter for letter in (b"H", b"G", b"S"))
    fall = hole_cost if hole_cost == np.inf else checks.finite("hole_cost", hole_cost)
    cost = np.where(hole, fall, np.where(goal, 0.0, checks.finite("step_cost", step_cost)))
    return Lake(estimate(state, action, next_state, chance).transitions, cost, hole | goal, start / start.sum(), goal)
