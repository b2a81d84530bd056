"""The policy for actions with limits (Eq. 8).

It weighs each action node by π⁰(u)·exp(−(r(u) + γ·v(f(x, u)))/λ). A range gets the weighted mean, which cannot leave
it, and a choice gets the best node's value. The model need not be linear in u.
"""

import math
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.baselines.bounded import ActionGrid, BoundedBaseline
from lmgtorch.baselines.uncertain import on_model
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.game import Game
from lmgtorch.policies.base import Policy
from lmgtorch.regions import RegionMap
from lmgtorch.values.base import ValueFunction


class ActionNodePolicy(Policy):
    """Args:
    goal: Where a move ends early. It is needed if v alone cannot show the goal, because the goal is thin or the
        lookahead is long.
    """

    name = "action_nodes"

    def __init__(
        self,
        game: Game,
        model: FrozenModel,
        value: ValueFunction,
        baseline: BoundedBaseline,
        goal: RegionMap | None = None,
    ) -> None:
        super().__init__()
        self.game, self.model, self.value, self.baseline, self.goal = game, model, value, baseline, goal
        self._moves = on_model(baseline, model)
        self.rows_at_once, self.lookahead = value.rows_at_once // self._moves.successor_count + 1, baseline.lookahead

    def forward(self, x: Tensor) -> Tensor:
        grid, outcomes, choices = self.baseline.grid(x), self._outcomes(x), self.baseline.choices
        if choices:
            # π⁰ stays out of this: its tilt is there to centre a mean, and would move a switching point off the target.
            chosen = grid.actions[outcomes.argmin(-1)][:, choices]
            differs = (grid.actions[:, choices] != chosen[:, None]).any(-1)
            outcomes = torch.where(differs & outcomes.isfinite(), math.inf, outcomes)
        shares = self.game.control_tilt(outcomes, grid.log_weights)
        action = (_commit_to_one_side(shares, grid) if self.baseline.ranges else shares) @ grid.actions
        if choices:  # exactly the listed value, unless the model gave NaN
            action[:, choices] = chosen + 0 * action[:, choices]
        return action

    def disturbance(self, x: Tensor) -> Tensor:
        game, grid, outcomes = self.game, self.baseline.grid(x), self._outcomes(x)
        return (
            game.joint_tilt(outcomes, grid.log_weights) - game.control_tilt(outcomes, grid.log_weights)
        ) @ grid.actions

    @property
    def description(self) -> str:
        return f"{self.baseline.successor_count} action nodes" + f" held for {self.lookahead} periods" * (
            self.lookahead > 1
        )

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("game", "model", "value", "baseline", "goal")}

    def _outcomes(self, x: Tensor) -> Float[Tensor, "n k"]:
        # Past a range's end every successor has the same v. From the edge itself, the way back in shows.
        x, goal = self.baseline.system.state.confine(x), self.goal
        model = self.model.each_outcome if self.model.is_uncertain else self.model
        moves = self._moves.successors(model, x, None if goal is None else goal.is_touched)
        ahead = self.value.forward(moves.states.flatten(0, 1)).reshape(moves.states.shape[:2])
        if goal is not None and moves.goes_on is not None:
            # From the map's own pixels every move would seem to arrive, so there v alone decides.
            ahead = ahead * (moves.goes_on | (goal.clearance_at(x) <= 1)[:, None])
        return self._moves.merged(self.game, torch.add(moves.costs, ahead, alpha=self.game.discount**self.lookahead))


def _commit_to_one_side(shares: Float[Tensor, "n k"], grid: ActionGrid) -> Float[Tensor, "n k"]:
    """Where the mean along a range falls in a valley between two peaks, keep only the side of the heaviest node.

    The mean of "left" and "right" is "straight ahead", which can be the worst action of all.
    """
    marginals = shares @ grid.memberships
    lower_peak = _running_max(marginals).minimum(_running_max(marginals.flip(-1)).flip(-1))
    # The margin keeps rounding from making valleys where every action is as good as the next.
    valleys = marginals < lower_peak * (1 - 1e3 * torch.finfo(shares.dtype).eps)
    if not torch.compiler.is_exporting() and not valleys.any():
        return shares
    levels = torch.arange(marginals.shape[-1]).to(shares)
    nearest = (marginals @ levels).nan_to_num().round().long()[..., None]
    in_valley = valleys.gather(-1, nearest)
    side = ((grid.memberships @ levels)[:, None] - nearest).sign()
    heaviest = shares.masked_fill((in_valley & (side == 0)).any(0), 0).argmax(-1)
    other_side = in_valley & (side != side.gather(-1, heaviest[None, :, None].expand_as(nearest)))
    kept = shares.masked_fill(other_side.any(0), 0)
    return kept / kept.sum(-1, keepdim=True)


def _running_max(shares: Tensor) -> Tensor:
    if not torch.compiler.is_exporting():
        return shares.cummax(-1).values
    count = shares.shape[-1]  # ONNX has no cummax
    return (shares[..., None, :] * shares.new_ones(count, count).tril()).amax(-1)
