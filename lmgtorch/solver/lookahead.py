"""How many steps to hold an action for when looking ahead.

Each interpolation spreads a state over its cell. On a coarse grid a step is a fraction of a cell, so that spread
outgrows the motion and the solver plans for noise that is not there. Holding an action until the state has moved a cell
along its slowest axis takes the same path with fewer interpolations, and in fewer sweeps.
"""

import math

from lmgtorch.basis.base import Basis
from lmgtorch.control.baseline import Baseline
from lmgtorch.solver.solution import Problem

_MOST_CELLS = 10  # along the fastest axis, or features would be jumped over
_MOST_STEPS = 10


def default_lookahead(problem: Problem, basis: Basis, baseline: Baseline) -> int:
    space = problem.task.state
    if not space.is_large:
        return 1
    x = space.scatter(1024, problem.device)
    moves = space.wrap(baseline.successors(problem.checked_model, x).states - x[:, None]).abs().amax(1)
    cells = (moves.median(0).values / x.new_tensor(space.spacing(basis.node_counts))).clamp(min=1e-9)
    return min(math.ceil(1 / cells.min()), max(int(_MOST_CELLS / cells.max()), 1), _MOST_STEPS)
