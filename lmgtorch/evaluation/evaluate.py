"""Judge a controller on its plant, and on variations of that plant."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lmgtorch import checks, seeds
from lmgtorch.control.controller import Controller
from lmgtorch.errors import InputError
from lmgtorch.evaluation.intervals import Estimate, mean_of, rate_of
from lmgtorch.evaluation.trial import Trajectory, Trial, run_trial
from lmgtorch.plants.base import Plant
from lmgtorch.task import Task

# Each metric's name, and its label in tables and plots.
METRICS = {
    "success_rate": "success rate",
    "arrival_time": "arrival time (s)",
    "cost": "cost",
    "control_effort": "control effort",
}


@dataclass(frozen=True)
class Outcome:
    """The result on one plant. Every estimate is a mean over episodes, with a 95% interval."""

    parameters: dict[str, float]
    """Those that were varied."""
    episodes: int
    success_rate: Estimate
    arrival_time: Estimate | None
    """In seconds, over the episodes that succeeded; None if none did."""
    cost: Estimate | None
    """The sum of q over an episode."""
    control_effort: Estimate | None
    """The integral of |u|² over an episode."""
    trajectory: Trajectory = field(repr=False, compare=False)
    """The first episode."""

    def metrics(self) -> dict[str, Estimate | None]:
        return {name: getattr(self, name) for name in METRICS}

    def describe(self) -> dict[str, Any]:
        """The form that JSON holds."""
        estimates = {name: estimate and estimate._asdict() for name, estimate in self.metrics().items()}
        return {"parameters": self.parameters, "episodes": self.episodes, **estimates}


def evaluate(
    controller: Controller,
    task: Task,
    plant: Plant,
    trial: Trial,
    *,
    vary: Mapping[str, float | Iterable[float]] | None = None,
    seed: int = 0,
    callback: Callable[[Outcome], None] | None = None,
) -> list[Outcome]:
    """One outcome for each combination of the values in `vary`, such as `{"mass": [1, 1.5, 2]}`.

    Every plant gets the same starts and the same noise, so that differences between them are not chance.
    """
    if controller.system != task.system:
        raise InputError(f"the controller was solved for {controller.system}, not for the task's {task.system}")
    variations = [(changes, plant.varied(changes)) for changes in combinations(vary)]
    outcomes = []
    for changes, varied in variations:
        episodes = run_trial(controller, task, varied, trial, seeds.stream(seed, "evaluation"))
        outcomes.append(
            Outcome(
                parameters=changes,
                episodes=trial.episodes,
                success_rate=rate_of(episodes.succeeded),
                arrival_time=mean_of(episodes.seconds[episodes.succeeded]),
                cost=mean_of(episodes.cost),
                control_effort=mean_of(episodes.effort),
                trajectory=episodes.first,
            )
        )
        if callback is not None:
            callback(outcomes[-1])
    return outcomes


def combinations(vary: Mapping[str, float | Iterable[float]] | None) -> list[dict[str, float]]:
    if vary is None:
        return [{}]
    if not isinstance(vary, Mapping):
        raise InputError(f"vary maps parameters to their values, such as {{mass: [1, 1.5, 2]}}, not {vary!r}")
    values = []
    for name, given in vary.items():
        listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not listed:
            raise InputError(f"vary lists no value for {name}")
        values.append([checks.finite(f"each value of {name}", value) for value in listed])
    return [dict(zip(vary, combination, strict=True)) for combination in itertools.product(*values)]
