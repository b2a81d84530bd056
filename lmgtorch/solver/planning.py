"""Choose the method, the bases and the baseline, and refuse at once what would not fit in memory."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from lmgtorch import checks
from lmgtorch.basis.base import Basis
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.basis.paper import PaperBasis
from lmgtorch.control.baseline import Baseline
from lmgtorch.control.file import BASES
from lmgtorch.errors import InputError, TooLargeError
from lmgtorch.solver import newton, paper, sweeps
from lmgtorch.solver.posing import plain_baseline
from lmgtorch.solver.solution import Problem, Resources, Solution, ValueFunction
from lmgtorch.task import Task

# By the number of state axes. Newton's method gains more digits, but past this it takes too long.
_MOST_NODES_FOR_NEWTON = {1: 400_000, 2: 400_000, 3: 70_000}


class Method(NamedTuple):
    solve: Callable[[Problem, Basis, Baseline, ValueFunction | None, int, Callable[[float], None]], Solution]
    memory: Callable[[Basis, Baseline, torch.device], int]


class Plan:
    def __init__(
        self,
        task: Task,
        solver: str,
        resolution: int | Sequence[int] | None,
        action_nodes: int | None,
        lookahead: int | None,
        resources: Resources,
    ) -> None:
        # Eq. 12 needs a smooth gradient, and the paper's least squares know only its own baseline.
        suitable = ["multilinear", "spline", "rbf"] if task.bounded else ["spline", "rbf", "paper"]
        if solver not in ("auto", *suitable):
            kind = "actions with limits" if task.bounded else "Gaussian actions"
            raise InputError(f"solver {solver!r} does not apply to {kind}; choose from auto, {', '.join(suitable)}")
        if lookahead is not None and not task.bounded:
            raise InputError("lookahead does not apply to Gaussian actions")
        self.lookahead = None if lookahead is None else checks.whole("lookahead", lookahead, least=1)
        kind_of_basis = BASES[suitable[0] if solver == "auto" else solver]
        resolutions = kind_of_basis.default_resolutions(task.state) if resolution is None else [resolution]
        self.bases = [kind_of_basis(task.state, counts) for counts in resolutions]
        self.baseline, self._resources, self._sweeps = plain_baseline(task, action_nodes), resources, sweeps.Sweeps()
        self.require_memory(self.bases[0], self.baseline)

    def method(self, basis: Basis) -> Method:
        if isinstance(basis, PaperBasis):
            return Method(paper.solve, paper.memory)
        if isinstance(basis, Multilinear) and basis.node_count > _MOST_NODES_FOR_NEWTON.get(len(basis.space), 0):
            return Method(self._sweeps, sweeps.memory)
        return Method(newton.solve, newton.memory)

    def require_memory(self, basis: Basis, baseline: Baseline) -> None:
        def needed(candidate: Basis) -> int:
            return self.method(candidate).memory(candidate, baseline, self._resources.device)

        free = self._resources.free_bytes()
        if needed(basis) > free:
            smaller = (basis.scaled(0.97**shrinks) for shrinks in range(1, 1000))
            fitting = next((candidate for candidate in smaller if needed(candidate) <= free), None)
            advice = (
                "no resolution fits" if fitting is None else f"a resolution of {list(fitting.resolution)} would fit"
            )
            raise TooLargeError(
                f"a solve on a {basis} basis needs about {needed(basis) / 1e9:,.3g} GB, "
                f"and {free / 1e9:,.3g} GB is free for it; {advice}"
            )
