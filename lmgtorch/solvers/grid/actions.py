"""All that a solver on a grid does differently for the two kinds of action."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch

from lmgtorch.baselines.base import Baseline
from lmgtorch.baselines.bounded import BoundedBaseline
from lmgtorch.baselines.gaussian import GaussianBaseline
from lmgtorch.baselines.joint_cost import JointCost
from lmgtorch.basis.base import Basis
from lmgtorch.errors import InputError
from lmgtorch.policies.action_nodes import ActionNodePolicy
from lmgtorch.policies.base import Policy
from lmgtorch.policies.gradient import GradientPolicy
from lmgtorch.regions import RegionMap
from lmgtorch.solvers.problem import Problem
from lmgtorch.task import Task
from lmgtorch.values.grid import GridValue

FINE_GRID_AXES = 3
"""Over more state axes than this, a grid that can be solved in seconds is coarse."""
# Nodes along each action range, by the number of action axes.
_NODES, _NODES_ON_COARSE_GRIDS, _FEWEST_NODES = {1: 11, 2: 5}, {1: 5}, 3
_MOST_CELLS = 10  # in one lookahead along the fastest axis, or features would be jumped over
_LONGEST_LOOKAHEAD = 10


class Actions(ABC):
    description: ClassVar[str]
    bases: ClassVar[tuple[str, ...]]
    """The names of those that suit it, with the default first."""
    may_have_no_way_back: ClassVar[bool]
    """Whether v can be infinite at some states without a discount."""

    def __init__(self, task: Task, nodes: int | None, lookahead: int | None) -> None:
        self.task, self.nodes, self.lookahead = task, nodes, lookahead

    @abstractmethod
    def plain_baseline(self) -> Baseline:
        """The baseline before the model is known, which is enough to tell the memory that a solve needs."""

    def baseline(self, problem: Problem, basis: Basis) -> Baseline:
        return self.plain_baseline()

    @abstractmethod
    def policy(self, problem: Problem, value: GridValue, baseline: Baseline) -> Policy: ...


class GaussianActions(Actions):
    description = "Gaussian actions"
    bases = ("spline", "rbf", "paper")  # Eq. 12 needs a smooth gradient
    may_have_no_way_back = False

    def plain_baseline(self) -> GaussianBaseline:
        if self.lookahead is not None:
            raise InputError("lookahead does not apply to Gaussian actions")
        return GaussianBaseline(self.task.system, self.nodes, even=self.task.goal is not None)

    def policy(self, problem: Problem, value: GridValue, baseline: Baseline) -> Policy:
        assert isinstance(baseline, GaussianBaseline)
        return GradientPolicy(problem.game, problem.modelled.model, value, baseline)


class LimitedActions(Actions):
    description = "actions with limits"
    bases = ("multilinear", "spline", "rbf")
    may_have_no_way_back = True

    def plain_baseline(self) -> BoundedBaseline:
        defaults = _NODES if len(self.task.state) <= FINE_GRID_AXES else _NODES_ON_COARSE_GRIDS
        nodes = defaults.get(len(self.task.action), _FEWEST_NODES) if self.nodes is None else self.nodes
        return BoundedBaseline(self.task.system, nodes)

    def baseline(self, problem: Problem, basis: Basis) -> BoundedBaseline:
        task, costs, plain, rest = self.task, problem.modelled.costs, self.plain_baseline(), problem.target.rest
        lookahead = self.lookahead or self._default_lookahead(problem, basis)
        nodes = plain.grid(problem.modelled.sample_states).actions
        return BoundedBaseline(
            task.system,
            plain.nodes,
            # A uniform π⁰ drifts toward the middle action. The game prices any other action as effort, and more so as α
            # grows, so the controller would settle off its target.
            tilt=None if rest is None else plain.tilt_toward(rest.action),
            costs=None
            if task.has_joint_cost
            else costs.of_actions(costs.cheapest.expand(len(nodes), -1), nodes).tolist(),
            joint_cost=JointCost.of(costs.of_actions, task.state, nodes) if task.has_joint_cost else None,
            lookahead=lookahead,
            forbidden=None if task.forbidden is None else task.forbidden_region(problem.modelled.sample_states).map,
            penalty=problem.penalty * lookahead * costs.scale,
        )

    def policy(self, problem: Problem, value: GridValue, baseline: Baseline) -> Policy:
        assert isinstance(baseline, BoundedBaseline)
        goal = self._goal_map(problem, value.basis, baseline.lookahead)
        return ActionNodePolicy(problem.game, problem.modelled.model, value, baseline, goal)

    def _default_lookahead(self, problem: Problem, basis: Basis) -> int:
        """Each interpolation spreads a state over its cell.

        On a coarse grid a step is a fraction of a cell, so that spread outgrows the motion, and the solver plans for
        noise that is not there. Holding an action until the state has moved a cell along its slowest axis takes the
        same path with fewer interpolations.
        """
        if len(self.task.state) <= FINE_GRID_AXES:
            return 1
        moves = self._largest_moves(problem)
        cells = (moves / moves.new_tensor(basis.space.spacing(basis.node_counts))).clamp(min=1e-9)
        return min(math.ceil(1 / cells.min()), max(int(_MOST_CELLS / cells.max()), 1), _LONGEST_LOOKAHEAD)

    def _goal_map(self, problem: Problem, basis: Basis, lookahead: int) -> RegionMap | None:
        """None if v alone shows the goal to the policy, because no lookahead can carry the state past it."""
        if self.task.goal is None:
            return None
        moves = lookahead * self._largest_moves(problem).cpu()
        needed = moves.maximum(2 * moves.new_tensor(basis.space.spacing(basis.node_counts)))
        goal = self.task.goal_region(problem.modelled.sample_states)
        return goal.map if (goal.thickness < needed).any() else None

    def _largest_moves(self, problem: Problem) -> torch.Tensor:
        """Along each axis, the median over states of the largest step that an action node takes."""
        space = self.task.state
        x = space.scatter(1024, problem.modelled.device)
        ahead = self.plain_baseline().successors(problem.modelled.checked_model, x).states
        return space.wrap(ahead - x[:, None]).abs().amax(1).median(0).values


def actions_of(task: Task, nodes: int | None = None, lookahead: int | None = None) -> Actions:
    return (LimitedActions if task.bounded else GaussianActions)(task, nodes, lookahead)
