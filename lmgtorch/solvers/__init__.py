"""Solvers. Each is an object that holds its own options, and turns a problem into a value function and a policy."""

from collections.abc import Callable
from functools import partial

from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.auto import Auto
from lmgtorch.solvers.base import Solver
from lmgtorch.solvers.grid.newton import Newton
from lmgtorch.solvers.grid.paper import Paper
from lmgtorch.solvers.grid.value_iteration import ValueIteration
from lmgtorch.solvers.neural.solver import Neural
from lmgtorch.solvers.problem import Problem
from lmgtorch.solvers.riccati import Riccati

SOLVERS: dict[str, Callable[..., Solver]] = {
    "auto": Auto,
    "riccati": Riccati,
    "neural": Neural,
    "newton": Newton,
    "value_iteration": ValueIteration,
    "paper": Paper,
    "multilinear": partial(Auto, basis="multilinear"),
    "spline": partial(Newton, basis="spline"),
    "rbf": partial(Newton, basis="rbf"),
}

__all__ = ["SOLVERS", "Answer", "Auto", "Neural", "Newton", "Paper", "Problem", "Riccati", "Solver", "ValueIteration"]
