"""Games with finitely many states and actions, solved exactly on sparse matrices."""

from lmgtorch.tabular.choice import choose_alpha
from lmgtorch.tabular.compose import compose
from lmgtorch.tabular.controller import TabularController
from lmgtorch.tabular.counts import estimate
from lmgtorch.tabular.evaluate import Evaluation, evaluate
from lmgtorch.tabular.frozen_lake import frozen_lake
from lmgtorch.tabular.gridworld import GridWorld
from lmgtorch.tabular.solution import Solution
from lmgtorch.tabular.solve import solve

__all__ = [
    "Evaluation",
    "GridWorld",
    "Solution",
    "TabularController",
    "choose_alpha",
    "compose",
    "estimate",
    "evaluate",
    "frozen_lake",
    "solve",
]
