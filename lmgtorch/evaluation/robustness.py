"""How far each parameter can go, alone, before a controller stops working."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from lmgtorch.control.feedback import Runnable
from lmgtorch.errors import InputError
from lmgtorch.evaluation.evaluate import Outcome, evaluate_on, with_imperfections
from lmgtorch.evaluation.scores import Scores
from lmgtorch.evaluation.trial import Trial
from lmgtorch.plants.base import Plant
from lmgtorch.plants.imperfect import ADVERSARY, DELAY, GAIN, NOISE
from lmgtorch.plants.variations import Changes, Vary, one_at_a_time, scaled_parameters, values_of, variations_of
from lmgtorch.task import Task

ADDED_VALUES: dict[str, list[float]] = {
    GAIN: [0.25, 0.35, 0.5, 0.7, 1.4, 2, 2.8, 4],
    DELAY: [1, 2, 3, 5, 8],
    NOISE: [0.001, 0.003, 0.01, 0.03, 0.1],
    ADVERSARY: [0.25, 0.5, 0.75, 1],
}
KEPT_SUCCESS, ALLOWED_COST = 0.9, 2
_FACTORS = (0.5, 0.7, 1.4, 2)


class Tolerance(NamedTuple):
    """One parameter's values in order, its nominal one among them, with the results at each."""

    nominal: float
    values: list[float]
    scores: list[Scores]
    works: tuple[float, float] | None
    """The ends of the unbroken run of values, around the nominal one, at which the controller works."""

    @property
    def has_effect(self) -> bool:
        return any(scores.metrics != self.scores[0].metrics for scores in self.scores)


def robustness(
    controller: Runnable,
    task: Task,
    plant: Plant,
    trial: Trial,
    *,
    vary: Vary | None = None,
    seed: int = 0,
    callback: Callable[[Outcome], None] | None = None,
) -> dict[str, Tolerance]:
    """Vary the plant's parameters, the actuator's gain, the delay, the sensors' noise and the adversary, one at a time.

    Args:
        vary: The values to try. Of the plant's own parameters, only those named are then varied.
    """
    wrapped = with_imperfections(plant, task, controller)
    own = values_of(vary) or scaled_parameters(plant, task, _FACTORS)
    values = own | {name: ADDED_VALUES[name] for name in wrapped.usual() if name not in own}

    def run(changes: Sequence[Changes]) -> list[Scores]:
        outcomes = evaluate_on(controller, task, variations_of(wrapped, changes), trial, seed, callback)
        return [outcome.scores for outcome in outcomes]

    return survey(wrapped.parameters(), values, run)


def survey(
    nominal: Mapping[str, float],
    values: Mapping[str, Sequence[float]],
    run: Callable[[Sequence[Changes]], list[Scores]],
) -> dict[str, Tolerance]:
    if endless := [name for name in values if not math.isfinite(nominal.get(name, 0))]:
        raise InputError(f"{endless[0]} has no finite nominal value to vary around; try it without robustness")
    changes = [each for each in one_at_a_time(values) if not each.items() <= nominal.items()]
    base, *others = run([{}, *changes])
    tolerances = {}
    for name in values:
        by_value = {each.parameters[name]: each for each in others if name in each.parameters}
        by_value[nominal[name]] = base._replace(parameters={name: nominal[name]})
        ordered = sorted(by_value)
        failing = [value for value in ordered if not _works(by_value[value], base)]
        below = max((value for value in failing if value <= nominal[name]), default=-math.inf)
        above = min((value for value in failing if value >= nominal[name]), default=math.inf)
        kept = [value for value in ordered if below < value < above]
        tolerances[name] = Tolerance(
            nominal[name], ordered, [by_value[value] for value in ordered], (kept[0], kept[-1]) if kept else None
        )
    return tolerances


def _works(scores: Scores, nominal: Scores) -> bool:
    if "success_rate" in nominal.metrics:
        return scores.mean("success_rate") >= KEPT_SUCCESS * nominal.mean("success_rate") > 0
    allowed = nominal.mean("cost") + (ALLOWED_COST - 1) * abs(nominal.mean("cost"))
    return scores.mean("cost") <= allowed and not scores.mean("forbidden_rate") > nominal.mean("forbidden_rate") + 0.1
