"""Judge a controller on its plant, and on variations of that plant."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lmgtorch import checks, seeds
from lmgtorch.control.estimator import Policy
from lmgtorch.errors import InputError
from lmgtorch.evaluation.episodes import Episodes, Trajectory
from lmgtorch.evaluation.intervals import Estimate, mean_of, rate_of
from lmgtorch.evaluation.steady_state import steady_state_errors
from lmgtorch.evaluation.trial import Trial
from lmgtorch.plants.base import Plant
from lmgtorch.task import Task

# Each metric's name, and its label in tables and plots.
_LABELS = {
    "episode_return": "return",
    "success_rate": "success rate",
    "arrival_time": "arrival time (s)",
    "forbidden_rate": "forbidden rate",
    "cost": "cost",
    "control_effort": "control effort",
}


class Metric(NamedTuple):
    label: str
    estimate: Estimate | None
    is_rate: bool


@dataclass(frozen=True)
class Outcome:
    """The result on one plant. Estimates are means over episodes with 95% intervals, or None if they do not apply."""

    parameters: dict[str, float]
    """Those that were varied."""
    episodes: int
    episode_return: Estimate | None
    """The sum of a Gymnasium environment's own rewards."""
    success_rate: Estimate | None
    arrival_time: Estimate | None
    """In seconds, over the episodes that succeeded."""
    forbidden_rate: Estimate | None
    """The share of episodes that entered a forbidden state."""
    cost: Estimate | None
    """The sum of q and r over an episode."""
    control_effort: Estimate | None
    """The integral of |u|² over an episode."""
    steady_state_error: dict[str, Estimate | None]
    """For each axis that the cost depends on, the distance from the cheapest state at the end of an episode."""
    trajectories: list[Trajectory] = field(repr=False, compare=False)
    """The first few episodes."""

    def metrics(self) -> dict[str, Metric]:
        """Those that apply, by name. Every outcome of one evaluation has the same ones."""
        applying = [name for name in _LABELS if getattr(self, "success_rate" if name == "arrival_time" else name)]
        return {name: Metric(_LABELS[name], getattr(self, name), name.endswith("_rate")) for name in applying} | {
            f"steady_state_error/{axis}": Metric(f"steady-state error of {axis}", estimate, False)
            for axis, estimate in self.steady_state_error.items()
        }

    def describe(self) -> dict[str, Any]:
        """The form that JSON holds."""
        return {
            "parameters": self.parameters,
            "episodes": self.episodes,
            **{name: getattr(self, name) and getattr(self, name)._asdict() for name in _LABELS},
            "steady_state_error": {axis: error and error._asdict() for axis, error in self.steady_state_error.items()},
        }


def evaluate(
    controller: Policy,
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
    outcomes, seed = [], seeds.stream(seed, "evaluation") if trial.seed is None else trial.seed
    for changes, varied in variations:
        episodes = Episodes.run(controller, task, varied, trial, seed)
        succeeded, tail = episodes.succeeded, episodes.tail
        errors = {} if tail is None else steady_state_errors(task, tail)
        outcomes.append(
            Outcome(
                parameters=changes,
                episodes=trial.episodes,
                episode_return=None if episodes.returns is None else mean_of(episodes.returns),
                success_rate=None if succeeded is None else rate_of(succeeded),
                arrival_time=None if succeeded is None else mean_of(episodes.arrival_times[succeeded]),
                forbidden_rate=None if task.forbidden is None else rate_of(episodes.trespassed),
                cost=mean_of(episodes.cost),
                control_effort=mean_of(episodes.effort),
                steady_state_error={axis: mean_of(error) for axis, error in errors.items()},
                trajectories=episodes.trajectories,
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
