"""The metrics of one plant in a form that is the same for every kind of task, and as it is stored."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from lmgtorch.evaluation.intervals import Estimate, mean_of, rate_of
from lmgtorch.plants.variations import Changes

_LABELS = {
    "episode_return": "return",
    "arrival_time": "arrival time (s)",
    "steady_state_error": "steady-state error",
    "held_out_rmse": "held-out RMSE",
}


class Scores(NamedTuple):
    parameters: Changes
    """Those that were varied."""
    metrics: dict[str, Estimate | None]
    """None where there is no figure: no episode arrived, or an exact cost is infinite."""
    episodes: int = 0
    """0 for exact figures."""

    def mean(self, metric: str, missing: float = math.nan) -> float:
        return missing if (estimate := self.metrics.get(metric)) is None else estimate.mean

    def describe(self) -> dict[str, Any]:
        """The form that JSON holds: an interval with its ends, a plain number if it is exact, or None."""
        known = {name: each for name, each in self.metrics.items() if each and math.isfinite(each.mean)}
        figures = {
            name: each._asdict() if self.episodes or each.low is not None else each.mean for name, each in known.items()
        }
        episodes = {"episodes": self.episodes} if self.episodes else {}
        return {"parameters": self.parameters, **episodes, **dict.fromkeys(self.metrics), **figures}

    @classmethod
    def from_description(cls, entry: Mapping[str, Any]) -> "Scores":
        """From an entry of `evaluation` in `metrics.json`. What does not apply is None too."""
        figures = {name: value for name, value in entry.items() if name not in cls._fields}
        errors = figures.pop("steady_state_error", {})
        figures |= {f"steady_state_error/{axis}": error for axis, error in errors.items()}
        metrics = {name: _estimate(figure) for name, figure in figures.items()}
        return cls(dict(entry["parameters"]), metrics, int(entry.get("episodes", 0)))


def without_unused(results: Sequence[Scores]) -> list[Scores]:
    """A stored trial's results, without the metrics that do not apply to it."""
    used = {name for each in results for name, figure in each.metrics.items() if figure or not each.episodes}
    used |= {"arrival_time"} if "success_rate" in used else set()
    return [
        each._replace(metrics={name: each.metrics[name] for name in each.metrics if name in used}) for each in results
    ]


def over_seeds(results: Sequence[Scores]) -> Scores:
    """Student's interval of the seeds' means. Seeds that agree on a rate are still only so many episodes."""
    if all(each == results[0] for each in results):  # one seed, or seeds that change nothing
        return results[0]
    episodes, metrics = sum(each.episodes for each in results), dict[str, Estimate | None]()
    for name in results[0].metrics:
        figures = [figure for each in results if (figure := each.metrics.get(name))]
        pooled = (
            figures[0]
            if len(figures) == 1
            else mean_of(torch.tensor([each.mean for each in figures], dtype=torch.float64))
        )
        if pooled and pooled.low is not None and pooled.high is not None and is_rate(name):
            _, low, high = rate_of(torch.arange(episodes) < round(pooled.mean * episodes))
            pooled = Estimate(pooled.mean, max(min(pooled.low, low or 0), 0), min(max(pooled.high, high or 0), 1))
        metrics[name] = pooled
    return Scores(results[0].parameters, metrics, episodes)


def label_of_metric(name: str) -> str:
    kind, _, axis = name.partition("/")
    return _LABELS.get(kind, kind.replace("_", " ")) + f" of {axis}" * bool(axis)


def is_rate(name: str) -> bool:
    return name in ("success_rate", "forbidden_rate")


def _estimate(figure: Any) -> Estimate | None:
    if isinstance(figure, Mapping):
        low, high = (None if figure[end] is None else float(figure[end]) for end in ("low", "high"))
        return Estimate(float(figure["mean"]), low, high)
    return None if figure is None else Estimate(float(figure), None, None)
