"""The models that `identify` chooses among, each with its error on the held-out data."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Bool
from torch import Tensor, nn

from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics import LearnedModel, fit
from lmgtorch.dynamics.fitting import Fitted
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.dynamics.kinds import name_of
from lmgtorch.dynamics.learned import FitCallback
from lmgtorch.dynamics.processes import LinearProcess, NonlinearProcess
from lmgtorch.errors import InputError
from lmgtorch.hardware import CPU
from lmgtorch.identification.forecast import HORIZON, Forecaster, Prediction
from lmgtorch.identification.linear import Candidate, LinearSearch
from lmgtorch.logs.effect import Effect
from lmgtorch.logs.series import Series
from lmgtorch.task import System

_MOST_GROWTH = 3  # of an unstable mode over the horizon
_AS_GOOD = 0.05  # in the log of the one-step error's variance, plus that of the held-out one's
_MOST_ROWS_WITH_MEMORY = 20_000


class Scored(NamedTuple):
    model: nn.Module
    prediction: Prediction
    effect_ratio: float
    """Its step response over the data's estimate of it, for the action where the two differ most."""
    agrees: bool
    """Whether the intervals of the effects allow that."""
    fitted: Fitted | None = None
    data: Transitions | None = None
    """These two are for a model without memory."""

    @property
    def error(self) -> float:
        return self.prediction.relative_error if self.agrees else math.inf


class Candidates:
    def __init__(
        self, task: System, series: Series, held_out: Bool[Tensor, " n"], effects: Sequence[Effect], *, valves: bool
    ) -> None:
        self.system, self.series, self.held_out, self.effects = task.system, series, held_out, effects
        self.fitted, self._valves = series.part(~held_out), valves

    @cached_property
    def _search(self) -> LinearSearch:
        return LinearSearch(self.system, self.fitted, valves=self._valves)

    @cached_property
    def _linear(self) -> list[Candidate]:
        return self._search.candidates()

    @cached_property
    def _likeliest(self) -> LinearProcess:
        return min(self._linear, key=lambda each: each.criterion).model

    @cached_property
    def horizon(self) -> int:
        """Shorter for an unstable rig, whose every forecast diverges."""
        rate = math.log(max(growth(self._likeliest), 1 + 1e-9))
        return round(min(max(math.log(_MOST_GROWTH) / rate, 3), HORIZON))

    def scored(self, model: nn.Module) -> Scored:
        forecaster = Forecaster(FrozenModel(model, self.system, CPU), self.series)
        prediction = forecaster.predict(self.horizon, self.held_out, self._likeliest.memory.run_up)
        responses = [
            forecaster.step_response(each.action, max(each.steps, default=1))[:, each.reading].tolist()
            for each in self.effects
        ]
        pairs = [
            (each, [own[step - 1] for step in each.steps]) for each, own in zip(self.effects, responses, strict=True)
        ]
        ratio = max((effect.ratio_of(own) for effect, own in pairs), key=lambda each: abs(each - 1), default=1.0)
        return Scored(model, prediction, ratio, all(effect.allows(own) for effect, own in pairs))

    @cached_property
    def _best_linear(self) -> tuple[Candidate, Scored]:
        """The simplest that is about as good as any, by its likelihood and its held-out error together."""
        lowest = min(each.criterion for each in self._linear)
        pairs = [(each, self.scored(each.model)) for each in self._linear if each.criterion < lowest + 1]
        scores = [each.criterion + 2 * math.log(scored.error) for each, scored in pairs]
        good = [pair for pair, score in zip(pairs, scores, strict=True) if not score > min(scores) + _AS_GOOD]
        return min(good, key=lambda pair: (pair[0].structure.order, pair[0].criterion))

    @property
    def linear(self) -> Scored:
        return self._best_linear[1]

    def longer_linear(self) -> Scored:
        """A further pole that the data do not ask for may be an unstable one, which a zero all but cancels."""
        known, options = self._best_linear[0], []
        for longer in self._search.longer_than(known):
            options.append(longer.model)
            if growth(longer.model) <= max(1.0, growth(known.model) ** 1.5):
                break
        return self.scored(options[-1])

    @property
    def shows_a_lag(self) -> bool:
        """Whether the inputs act later than they would on a rig of the same order with no dead time."""
        return max(self._likeliest.memory.lags) >= self._likeliest.memory.order or min(self.shapes()[0][1]) > 0

    def shapes(self) -> list[tuple[int, list[int], list[int]]]:
        """The order, delays and lags for a curved model: the linear one's, and that of a mass with a slight lag."""
        _, windows, *_ = (structure := self._best_linear[0].structure)
        inputs = range(len(self.system.inputs))
        delays = [min(lags.start for pair, lags in windows.items() if pair[1] == number) for number in inputs]
        own = structure.order, delays, self._best_linear[0].model.memory.lags
        return [own] + [(2, [0] * len(delays), [1] * len(delays))] * (structure.order > 1 and max(delays) < 3)

    def nonlinear(
        self,
        kind: LearnedModel,
        shape: tuple[int, list[int], list[int]],
        seed: int,
        callback: FitCallback | None = None,
    ) -> Scored | None:
        """None if the data are too few for it."""
        series, (order, delays, lags) = self.fitted.at_most(_MOST_ROWS_WITH_MEMORY), shape
        inner = {"name": name_of(kind), "arguments": kind.arguments()}
        model = NonlinearProcess(self.system, {"order": order, "lags": lags, "spans": series.spans}, delays, inner)
        rows = series.rows(-model.memory.depth, 1)
        (x, u), (ahead, _) = (
            model.seen(model.memory.along(series.readings, series.actions, at), series.actions[at])
            for at in (rows, rows + 1)
        )
        try:
            data = Transitions(x, u, ahead, series.stretch[rows])
            inner_fit = fit(model.inner, model.inner.system, data, seed=seed, callback=callback).model
            assert isinstance(inner_fit, LearnedModel)
            model.inner, model.noise = inner_fit.requires_grad_(False), self._likeliest.noise.clone()
            return self.scored(model)
        except InputError:
            return None


def growth(model: LinearProcess) -> float:
    """The factor by which the fastest-growing mode of a linear model grows in a period."""
    return float(torch.linalg.eigvals(model.matrices[0]).abs().max())
