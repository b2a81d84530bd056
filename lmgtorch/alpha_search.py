"""Choose α by its worst case: solve for a series of values, and try each answer on the same uncertainty set."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from lmgtorch.errors import InputError, SolveError
from lmgtorch.game import Game

AUTO, NOMINAL = "auto", "nominal"
# Spaced in log(1 − α), which is what scales the game.
ALPHAS = (0.0, 0.5, 0.75, 0.9, 0.95, 0.975, 0.99, 1.0)

Answer = TypeVar("Answer")


class AlphaResult(NamedTuple):
    """How one α did."""

    alpha: float
    costs: dict[str, float]
    """On each plausible plant, by its name. Empty if this α failed."""
    error: str | None = None

    @property
    def nominal(self) -> float:
        return self.costs.get(NOMINAL, math.inf)

    @property
    def worst(self) -> float:
        return max(self.costs.values(), default=math.inf)

    @property
    def worst_plant(self) -> str | None:
        return max(self.costs, key=self.costs.__getitem__, default=None)

    def describe(self) -> dict[str, Any]:
        """The form that JSON holds."""
        costs = {name: cost if math.isfinite(cost) else None for name, cost in self.costs.items()}
        return {"alpha": self.alpha, "costs": costs, "error": self.error}


@dataclass(frozen=True)
class AlphaChoice(Generic[Answer]):
    alpha: float
    controller: Answer
    rungs: list[AlphaResult]
    """One for each α that was tried."""
    warnings: list[str]

    @property
    def chosen(self) -> AlphaResult:
        return next(result for result in self.rungs if result.alpha == self.alpha)


def checked_alpha(alpha: object) -> float | None:
    """None for `auto`."""
    if isinstance(alpha, str) and alpha != AUTO:
        raise InputError(f"alpha must be a number from 0 to 1, or {AUTO}, not {alpha!r}")
    return None if alpha == AUTO else Game(alpha).alpha  # type: ignore[arg-type]


def checked_alphas(alphas: object) -> list[float]:
    listed = list(alphas) if isinstance(alphas, Iterable) and not isinstance(alphas, str | Mapping) else []
    if not listed:
        raise InputError(f"alphas must list the values to choose from, such as [0, 0.5, 0.9], not {alphas!r}")
    return sorted({Game(alpha).alpha for alpha in listed})


def search(
    alphas: Sequence[float],
    solve: Callable[[float, Answer | None], Answer],
    costs_of: Callable[[Answer], dict[str, float]],
    callback: Callable[[AlphaResult], None] | None = None,
) -> AlphaChoice[Answer]:
    """`solve` gets the last answer to start from. Equal worst cases are told apart by their next worst."""
    results: list[AlphaResult] = []
    last: Answer | None = None
    best: tuple[list[float], float, Answer] | None = None
    for alpha in checked_alphas(alphas):
        try:
            last = solve(alpha, last)
            results.append(AlphaResult(alpha, costs_of(last)))
        except SolveError as error:
            results.append(AlphaResult(alpha, {}, str(error)))
        else:
            ranking = sorted(results[-1].costs.values(), reverse=True)
            if best is None or ranking < best[0]:
                best = ranking, alpha, last
        if callback is not None:
            callback(results[-1])
    failures = [f"At alpha = {result.alpha:.12g}, {result.error}." for result in results if result.error is not None]
    if best is None:
        raise SolveError("\n".join(["no alpha gives a controller.", *failures]))
    warnings = [f"Left out of the choice of alpha. {failure}" for failure in failures]
    if math.isinf(best[0][0]):
        warnings.append("No alpha has a finite cost on every plausible plant, so the other plants decided.")
    return AlphaChoice(best[1], best[2], results, warnings)
