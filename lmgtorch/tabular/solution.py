"""From a game's value to all that follows from it."""

import os
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from lmgtorch.game import Game
from lmgtorch.tabular.controller import TabularController
from lmgtorch.tabular.newton import Equation
from lmgtorch.tabular.policy import nearest_policy
from lmgtorch.tabular.problem import Array, Matrix, Problem, first, rows_of, tidy, with_entries
from lmgtorch.tabular.resolvent import BeyondPrecisionError
from lmgtorch.tabular.rows import Rows

# How far the rounding of v may move a probability of Eq. 8.
_MOST_BLUR = 1e-3


@dataclass(frozen=True, eq=False)
class Solution:
    value: Array
    """(states,). Infinite where no terminal state is reached. With an average cost, the lowest is 0."""
    policy: Array
    """(states, actions), by Eq. 10."""
    control_chain: Matrix = field(repr=False)
    """Eq. 8: the transitions that the controller wants."""
    joint_chain: Matrix = field(repr=False)
    """Eq. 9: what the adversary makes of them."""
    average_cost: float
    """ρ; 0 with terminal states or a discount."""
    residual: float
    """The equation's largest error at any state, relative to the size of its terms there."""
    game: Game
    problem: Problem = field(repr=False)

    @cached_property
    def greedy_policy(self) -> Array:
        """(states, actions): the allowed action with the least chance of an infinite v′, then the lowest mean v′.

        Eq. 8 may ask for more than noisy actions can do, and the nearest mixture is then far from the best one.
        """
        endless, allowed = np.isinf(self.value), self.problem.weights > 0
        risks, means = (
            np.column_stack([matrix @ outcome for matrix in self.problem.transitions])
            for outcome in (endless.astype(np.float64), np.where(endless, 0, self.value))
        )
        return np.asarray(np.eye(allowed.shape[1])[np.lexsort((means, risks, ~allowed))[:, 0]])

    def controller(self, *, greedy: bool = False) -> TabularController:
        policy = torch.tensor(self.greedy_policy if greedy else self.policy)
        return TabularController(policy, torch.tensor(self.value), self.game, self.average_cost, self.residual)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the controller, for `lmg.load`."""
        self.controller().save(path)


def complete(problem: Problem, game: Game, value: Array, average_cost: float) -> Solution:
    chain, rows, origins = problem.chain, Rows(problem.chain), rows_of(problem.chain)
    ahead = value[chain.indices]
    best = np.minimum.reduceat(ahead, chain.indptr[:-1])
    # Where every successor is infinite there is nothing to prefer, and the baseline stands.
    hopeless = np.isinf(best)
    best[hopeless] = 0
    outcomes = np.where(hopeless[origins], 0, game.discount * (ahead - best[origins]))
    control = rows.tilt(game.control_tilt, outcomes)
    joint = chain.data.copy() if game.alpha == 1 else rows.tilt(game.joint_tilt, outcomes)

    blur = 2 * np.spacing(np.abs(best)) / game.temperature
    if blur.max() > _MOST_BLUR:
        is_near = outcomes < game.temperature * (blur[origins] - np.log(_MOST_BLUR))
        rivals = np.add.reduceat(is_near.astype(np.intp), chain.indptr[:-1])
        if (state := first((blur > _MOST_BLUR) & (rivals > 1))) is not None:
            raise BeyondPrecisionError(state)

    states = np.flatnonzero(np.isfinite(value) & ~problem.terminal)
    errors = Equation(chain, states, problem.cost, game, iterate=False).residual(value) - average_cost
    sizes = np.abs(value[states]) + np.abs(problem.cost[states]) + abs(average_cost) + np.abs(best[states])
    return Solution(
        value,
        nearest_policy(problem, control),
        tidy(with_entries(chain, control)),
        tidy(with_entries(chain, joint)),
        average_cost,
        float((np.abs(errors) / sizes.clip(min=1e-9 * game.temperature)).max(initial=0)),
        game,
        problem,
    )
