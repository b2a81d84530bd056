"""What a solver returns."""

from dataclasses import dataclass

from lmgtorch.game import Game
from lmgtorch.policies.base import Policy
from lmgtorch.solvers.local.target import VerifiedLaw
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
    is_global: bool = True
    """Whether v claims to predict the cost from every state in the ranges."""
    is_fine: bool = False
    """Whether v is accurate enough to be believed where it finds no way to the target."""
    residual: float | None = None
    cut_at: int | None = None
    """The horizon in steps that was used in place of an endless one."""
    local_law: VerifiedLaw | None = None
    """The law that the policy follows near the target. The policy must then bring the state into that law's region."""
    advice: str = "Try another solver"
    """What to change if the answer fails the check although the problem has a solution."""
    remedies: tuple[str, ...] = ()
