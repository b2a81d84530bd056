"""Choose α for a finite game. Every cost is exact."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from lmgtorch import alpha_search
from lmgtorch.errors import InputError, SolveError
from lmgtorch.tabular.evaluate import evaluate
from lmgtorch.tabular.problem import Matrix, pose
from lmgtorch.tabular.solution import Solution
from lmgtorch.tabular.solve import solve

# An exact solve stays sound much nearer to 1 than a grid's.
ALPHAS = (*alpha_search.ALPHAS, 0.995, 0.9975, 0.999)
_SLIP = 0.2


def choose_alpha(
    transitions: Iterable[Any],
    cost: ArrayLike,
    terminal: ArrayLike | None = None,
    plausible: Mapping[str, Iterable[Any]] | None = None,
    *,
    start: int | ArrayLike | None = None,
    alphas: Sequence[float] = ALPHAS,
    temperature: float = 1.0,
    discount: float | None = None,
    baseline: ArrayLike | None = None,
    callback: Callable[[alpha_search.AlphaResult], None] | None = None,
) -> alpha_search.AlphaChoice[Solution]:
    """The α whose policy has the lowest worst-case cost from `start`, over `transitions` and the plausible ones.

    Args:
        plausible: Other transitions, by name. By default, a fifth of the actions slip to one of the baseline's.
    """
    if not isinstance(plausible, Mapping | None) or alpha_search.NOMINAL in (plausible or {}):
        raise InputError(f"plausible must map names, other than {alpha_search.NOMINAL!r}, to transitions")
    problem = pose(transitions, cost, terminal, baseline, discount, "the baseline")
    others = {f"slip = {_SLIP:g}": mixed(problem.transitions, problem.chain, _SLIP)} if plausible is None else plausible
    plants = {alpha_search.NOMINAL: problem.transitions} | {
        name: pose(given, cost, terminal, baseline, discount, "the baseline").transitions
        for name, given in others.items()
    }

    def solved(alpha: float, _: Solution | None) -> Solution:
        options: dict[str, Any] = {"temperature": temperature, "discount": discount, "baseline": baseline}
        return solve(problem.transitions, cost, terminal, alpha, **options)

    def cost_on(plant: list[Matrix], solution: Solution) -> float:
        try:
            return evaluate(plant, cost, terminal, solution.policy, start, discount=discount).cost_from_start
        except SolveError:  # it takes too long for floating point to count
            return math.inf

    return alpha_search.search(
        alphas, solved, lambda solution: {name: cost_on(plant, solution) for name, plant in plants.items()}, callback
    )


def mixed(transitions: Iterable[Matrix], chain: Matrix, share: float) -> list[Matrix]:
    """The transitions if this share of the steps follow `chain`, whatever the action."""
    return [(1 - share) * matrix + share * chain for matrix in transitions]
