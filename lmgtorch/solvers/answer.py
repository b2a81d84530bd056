"""What a solver returns."""

from dataclasses import dataclass

from lmgtorch.game import Game
from lmgtorch.policies.base import Policy
from lmgtorch.values.base import ValueFunction


@dataclass(frozen=True, eq=False, kw_only=True)
class Answer:
    """A value function and a policy that have yet to pass the check. Costs are those of `problem.modelled.costs`."""

    solver: str
    game: Game
    value: ValueFunction
    policy: Policy
    step_cost: float = 0.0
    """What v predicts a step to cost in the long run: ρ, or (1 − γ)·v at the target. It is 0 with a goal."""
    residual: float | None = None
    cut_at: int | None = None
    """The horizon in steps that was used in place of an endless one."""
    has_local_law: bool = False
    """Whether the policy is the local law near the target. It must then bring the state into that law's region."""
    advice: str = "Try another solver"
    """What to change if the answer fails the check although the problem has a solution."""
    remedies: tuple[str, ...] = ()
