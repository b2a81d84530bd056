"""Judge a controller on its plant, and on variations of that plant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lmgtorch.control.feedback import Runnable
from lmgtorch.errors import InputError
from lmgtorch.evaluation.episodes import Episodes, Trajectory, run_episodes
from lmgtorch.evaluation.intervals import Estimate, mean_of, rate_of
from lmgtorch.evaluation.scores import Scores
from lmgtorch.evaluation.steady_state import steady_state_errors
from lmgtorch.evaluation.trial import Trial
from lmgtorch.plants.base import Plant
from lmgtorch.plants.imperfect import Imperfect
from lmgtorch.plants.variations import Variation, Vary, combinations, variations_of
from lmgtorch.task import Task

_MOST_EPISODES_AT_ONCE = 2000
_METRICS = ("episode_return", "success_rate", "arrival_time", "forbidden_rate", "cost", "control_effort")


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
    is_timed: bool = field(default=False, repr=False)
    """Whether its trial asks to arrive somewhere."""

    @property
    def scores(self) -> Scores:
        """The metrics that apply. Every outcome of one evaluation has the same ones."""
        applying = [name for name in _METRICS if (self.is_timed if name == "arrival_time" else getattr(self, name))]
        errors = {f"steady_state_error/{axis}": error for axis, error in self.steady_state_error.items()}
        return Scores(self.parameters, {name: getattr(self, name) for name in applying} | errors, self.episodes)

    def describe(self) -> dict[str, Any]:
        """The form that JSON holds."""
        return {
            "parameters": self.parameters,
            "episodes": self.episodes,
            **{name: getattr(self, name) and getattr(self, name)._asdict() for name in _METRICS},
            "steady_state_error": {axis: error and error._asdict() for axis, error in self.steady_state_error.items()},
        }


def evaluate(
    controller: Runnable,
    task: Task,
    plant: Plant,
    trial: Trial,
    *,
    vary: Vary | None = None,
    seed: int = 0,
    callback: Callable[[Outcome], None] | None = None,
) -> list[Outcome]:
    """One outcome for each combination of the values in `vary`, such as `{"mass": [1, 1.5, 2]}`.

    Beside its own parameters, any plant has `actuator_gain`, `action_delay`, `sensor_noise` and `adversary`.
    Every plant gets the same starts and the same noise, so that differences between them are not chance.
    """
    plant = with_imperfections(plant, task, controller)
    return evaluate_on(controller, task, variations_of(plant, combinations(vary)), trial, seed, callback)


def with_imperfections(plant: Plant, task: Task, controller: Runnable) -> Imperfect:
    return Imperfect(plant, task.system, getattr(controller, "disturbance", None))


def evaluate_on(
    controller: Runnable,
    task: Task,
    variations: Sequence[Variation],
    trial: Trial,
    seed: int,
    callback: Callable[[Outcome], None] | None = None,
) -> list[Outcome]:
    if controller.system != task.system:
        raise InputError(f"the controller was solved for {controller.system}, not for the task's {task.system}")
    outcomes, seed = [], trial.evaluation_seed(seed)
    at_once = max(_MOST_EPISODES_AT_ONCE // trial.episodes, 1)
    for first in range(0, len(variations), at_once):
        batch = variations[first : first + at_once]
        plants = [plant.varied(changes) for plant, changes in batch]
        for (_, changes), episodes in zip(batch, run_episodes(controller, task, plants, trial, seed), strict=True):
            outcomes.append(_outcome(task, changes, episodes))
            if callback is not None:
                callback(outcomes[-1])
    return outcomes


def _outcome(task: Task, changes: dict[str, float], episodes: Episodes) -> Outcome:
    succeeded, errors = episodes.succeeded, {} if episodes.tail is None else steady_state_errors(task, episodes.tail)
    return Outcome(
        parameters=changes,
        episodes=len(episodes.cost),
        episode_return=None if episodes.returns is None else mean_of(episodes.returns),
        success_rate=None if succeeded is None else rate_of(succeeded),
        arrival_time=None
        if succeeded is None or episodes.arrival_times is None
        else mean_of(episodes.arrival_times[succeeded]),
        forbidden_rate=None if task.forbidden is None else rate_of(episodes.trespassed),
        cost=mean_of(episodes.cost),
        control_effort=mean_of(episodes.effort),
        steady_state_error={axis: mean_of(error) for axis, error in errors.items()},
        trajectories=episodes.trajectories,
        is_timed=succeeded is not None and episodes.arrival_times is not None,
    )
