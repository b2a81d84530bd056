"""What a controller consists of. A solve makes these, and a controller file holds them."""

from typing import NamedTuple

from lmgtorch.control.estimator import Estimator
from lmgtorch.control.tracking import Tracking
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.game import Game
from lmgtorch.plants.translation import Translation
from lmgtorch.policies.base import Policy
from lmgtorch.task import Horizon, System
from lmgtorch.values.base import ValueFunction


class Diagnostics(NamedTuple):
    """How the solve went, and how the controller did in the check on its own model.

    A file of format 1 holds only the first five, and the others are then None.
    """

    horizon: Horizon
    steps: int
    """The iterations of the solver, over all of its attempts."""
    residual: float | None
    """Between the nodes of a grid, as a fraction of the largest one-step cost. None without a grid."""
    cut_at: int | None = None
    """The horizon in steps that was used in place of an endless one, by a network or if some states are lost."""
    reaches_goal: float | None = None
    """For a task with a goal, the share of the starts from which the controller gets there."""
    solver: str | None = None
    """The name of the solver that gave the answer."""
    starts: str | None = None
    """Where the check's rollouts started, in words."""
    working_share: float | None = None
    """The share of those starts from which the controller reaches its goal, or settles at its target."""
    cost: float | None = None
    """The mean cost of the first `rollout_steps` steps, over the starts from which the controller works."""
    idle_cost: float | None = None
    """The same for doing nothing, which is to keep the action that holds the target, or else the one nearest to 0."""
    rollout_steps: int | None = None
    remedies: tuple[str, ...] = ()
    """What the automatic solver changed after an answer had done poorly in the check."""
    remark: str | None = None
    """Says so if the state with the lowest cost cannot be held."""
    unreachable: tuple[str, ...] = ()
    """The ends of the set-points and measured inputs at which an action reaches its limit short of the target."""
    member_shares: tuple[float, ...] = ()
    """For each member of an uncertain model, the share that works of the starts that work on the members' mean."""
    settling_steps: int | None = None
    """The steps within which the check saw it work from nine tenths of the starts from which it works at all."""


class Contents(NamedTuple):
    system: System
    game: Game
    model: FrozenModel
    value_function: ValueFunction
    policy: Policy
    estimator: Estimator
    average_cost: float
    diagnostics: Diagnostics
    translation: Translation | None = None
    tracking: Tracking | None = None

    @property
    def has_memory(self) -> bool:
        return len(self.model.state) > len(self.system.state)

    @property
    def needs_feedback(self) -> bool:
        return self.has_memory or self.system.needs_feedback
