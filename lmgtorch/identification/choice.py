"""Choose a model's kind and memory by its error over many steps, on data that it was not fitted to."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from lmgtorch import checks, seeds
from lmgtorch.cheapest import cheapest_from
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics import MLP, NRBF, Descent, LearnedModel, Linear, fit
from lmgtorch.dynamics.kinds import can_have_memory, name_of
from lmgtorch.dynamics.learned import FitCallback
from lmgtorch.dynamics.processes import LinearProcess, NonlinearProcess, Process, memory_of
from lmgtorch.errors import InputError
from lmgtorch.identification.candidates import Candidates, Scored
from lmgtorch.identification.description import describe
from lmgtorch.identification.forecast import HORIZON
from lmgtorch.logs.effect import DITHER, Effect, effects
from lmgtorch.logs.log import HELD_OUT, Log
from lmgtorch.logs.series import ROWS_PER_LAG, Series
from lmgtorch.task import Task

# A model takes the place of a simpler one if its held-out error is below this share of that one's.
_CLEARLY_BETTER, _WORTH_MEMORY = 0.7, 0.5
# With an error this small against assuming no change, or this near the noise, nothing more is tried.
_GOOD_ENOUGH, _NEAR_THE_NOISE = 0.02, 1.5
_FAIR_WITHOUT_MEMORY, _POOR_WITHOUT_NETWORK = 0.1, 0.3
_MARGIN_OF_DATA = 0.3  # radians


@dataclass(frozen=True)
class Identified:
    """Pass `model` to `lmg.solve`."""

    candidates: Candidates
    chosen: Scored
    tried: list[Scored]
    covers_target: bool
    """Whether the data come near the target's angles."""

    @property
    def model(self) -> nn.Module:
        return self.chosen.model

    @property
    def effects(self) -> list[Effect]:
        return list(self.candidates.effects)

    @property
    def one_step_error(self) -> dict[str, float]:
        """The held-out RMSE of each state, or for a model with memory, of each reading."""
        if self.chosen.fitted is not None:
            return self.chosen.fitted.held_out_error
        return dict(zip(self.candidates.system.measured.names, self.chosen.prediction.rmse[0].tolist(), strict=True))

    @property
    def errors(self) -> dict[str, float]:
        """For each model that was tried, its held-out error over many steps, as a share of that of no change."""
        return {label_of(each.model): each.prediction.relative_error for each in reversed(self.tried)}

    @property
    def description(self) -> str:
        """The dead times, gains and time constants that were found."""
        linear = self.candidates.linear.model
        assert isinstance(linear, LinearProcess)
        if isinstance(self.model, LinearProcess):
            return describe(self.model)
        if isinstance(self.model, Process):
            return f"The model is not linear. The nearest linear one has these figures. {describe(linear)}"
        if isinstance(self.model, LearnedModel) and self.model.lags:
            return (
                f"An action takes effect one period ({self.candidates.system.dt:g} s) late. The estimator allows for "
                "that delay, and the local law is gentle enough to bear it"
            )
        return "No dead time or hidden state was found that is worth planning for"

    def starts_among(self, states: Tensor, task: Task) -> Tensor:
        """A controller with memory is started on a rig at rest, and on an unstable one only near its target."""
        states = task.state.confine(states)
        if not isinstance(self.model, Process):
            return states
        states[:, task.sensing.rates] = 0
        is_unstable = self.candidates.horizon < HORIZON
        return states[task.step_cost(states).argsort()[: len(states) // 2 + 1]] if is_unstable else states

    def surrogate(self, seed: int = 0) -> Scored:
        """A second model that sees a longer past than the chosen one, so that it does not share its blind spot."""
        candidates, memory = self.candidates, memory_of(self.model)
        options = [candidates.longer_linear()] if self.covers_target else []
        if not (options and _is_at_the_limit(options[0])):
            order, delays, lags = candidates.shapes()[0 if isinstance(self.model, LinearProcess) else -1]
            if isinstance(self.model, NonlinearProcess) and memory is not None:
                order, delays, lags = memory.order, self.model.delays, memory.lags
            longer = order + isinstance(self.model, NonlinearProcess), [max(each - 1, 0) for each in delays]
            shape = (*longer, [each + 1 for each in lags])
            curved = candidates.nonlinear(NRBF(candidates.system), shape, seeds.stream(seed, "surrogate"))
            options += [curved] if curved and (not options or curved.error < _CLEARLY_BETTER * options[0].error) else []
        return options[-1] if options else candidates.longer_linear()


def identify(
    task: Task,
    data: Log | Transitions,
    model: nn.Module | None = None,
    *,
    memory: bool = True,
    held_out: float = HELD_OUT,
    descent: Descent | None = None,
    seed: int = 0,
    callback: FitCallback | None = None,
    nrbf: NRBF | None = None,
) -> Identified:
    """Find the order and the dead time that the data show, and the kind of model that predicts their end best.

    Args:
        data: A log, or transitions in the order of time.
        model: A model of the kind to use. By default the kind is chosen too. Your own module gets no memory.
        memory: False keeps to models that see only the declared state.
        held_out: The share at the end that no model is fitted to.
        nrbf: The NRBF model to try, if the kind is chosen.

    Raises:
        InputError: The data do not show an action's effect, or no allowed model gets that effect right.
    """
    series, late, transitions, open_loop = _parts(task, data, held_out)
    shown = effects(series, len(task.action), open_loop=open_loop)
    may_remember = checks.flag("memory", memory) and (model is None or can_have_memory(model))
    candidates = Candidates(task, series, late, shown, valves=task.regulates)
    _require_length(candidates)
    covers_target = _covers_target(task, series)

    def plain(kind: nn.Module, *, lags: bool = False) -> Scored:
        own = transitions
        if lags and isinstance(data, Log):
            own = data.with_earlier_actions().split(held_out)[0].transitions(check=False)
        fitted = fit(kind, task, own, descent=descent, seed=seed, callback=callback)
        if isinstance(fitted.model, LearnedModel):
            fitted.model.lags = lags
        return candidates.scored(fitted.model)._replace(fitted=fitted, data=own)

    kinds = [model] if model is not None else [Linear(task), nrbf or NRBF(task)]
    contest, last = _Contest(), kinds[-1]
    # A straight line through the data says nothing of an angle at which they never were.
    may_be_linear = may_remember and covers_target and isinstance(kinds[0], Linear)
    if may_be_linear and task.regulates:
        contest.enter(lambda: candidates.linear, 1)
    for kind in kinds:
        if not (isinstance(kind, Linear) and (contest.tried or (model is None and not covers_target))):
            contest.enter(partial(plain, kind), _CLEARLY_BETTER)
    if may_be_linear and not task.regulates:
        contest.enter(lambda: candidates.linear, _WORTH_MEMORY)
    if isinstance(last, LearnedModel) and not isinstance(last, Linear):
        # Each axis of memory makes a global policy slower to find, and the local law bears one period of delay.
        needs_global_policy = bool(task.state.angles) or not task.regulates
        if needs_global_policy and isinstance(data, Log) and candidates.shows_a_lag:
            contest.enter(partial(plain, last, lags=True), _CLEARLY_BETTER)
        if may_remember and not (needs_global_policy and contest.best.error < _FAIR_WITHOUT_MEMORY):
            for shape in candidates.shapes():
                contest.enter(partial(candidates.nonlinear, last, shape, seed, callback), _WORTH_MEMORY)
    if model is None and _POOR_WITHOUT_NETWORK < contest.best.error < math.inf:
        contest.enter(partial(plain, MLP(task)), _CLEARLY_BETTER)
    best = contest.best
    if not best.agrees:
        raise InputError(_wrong_effect(best, candidates, may_remember))
    identified = Identified(candidates, best, contest.tried, covers_target)
    if isinstance(best.model, Process):
        best.model.data_starts = identified.starts_among(transitions.typical_starts(), task)
        best.model.noise = _noise_of_one_reading(best.model.noise, best, data)
        best.model.gain_error.fill_(max(each.relative_error for each in shown))
    return identified


class _Contest:
    """Models enter from the simplest on."""

    best: Scored

    def __init__(self) -> None:
        self.tried: list[Scored] = []

    def enter(self, attempt: Callable[[], Scored | None], margin: float) -> None:
        if (self.tried and _is_at_the_limit(self.best)) or (scored := attempt()) is None:
            return
        if not self.tried or scored.error < margin * self.best.error:
            self.best = scored
        self.tried.append(scored)


def label_of(model: nn.Module) -> str:
    if isinstance(model, LinearProcess):
        return "linear with memory" if model.memory.depth else "linear"
    if isinstance(model, NonlinearProcess):
        return f"{name_of(model.inner)} with memory"
    return (name_of(model) or type(model).__name__) + " with a lag" * (isinstance(model, LearnedModel) and model.lags)


def _parts(task: Task, data: Log | Transitions, share: float) -> tuple[Series, Tensor, Transitions, bool]:
    """The series, its held-out rows, the transitions of the others, and whether the actions ignored the readings."""
    if isinstance(data, Transitions):
        first = round((1 - share) * len(data))
        return Series.of_transitions(task.driven, data), torch.arange(len(data)) >= first, data[:first], True
    if not isinstance(data, Log) or data.system != task.driven:
        raise InputError("identify needs transitions, or a log that was read for this task")
    return data.series, data.late_rows(share), data.split(share)[0].transitions(check=False), data.source.open_loop


def _noise_of_one_reading(fitted: Tensor, scored: Scored, data: Log | Transitions) -> Tensor:
    """A fit may take noise for a disturbance. And a fast log is averaged, while a controller gets single readings."""
    noise = fitted.maximum(scored.prediction.rmse[0] / 2)
    return noise.hypot((data.readings - data.smoothed).std(0)) if isinstance(data, Log) else noise


def _is_at_the_limit(scored: Scored) -> bool:
    model, prediction = scored.model, scored.prediction
    is_noise = isinstance(model, LinearProcess) and bool((prediction.rmse[-1] <= _NEAR_THE_NOISE * model.noise).all())
    return scored.agrees and (scored.error < _GOOD_ENOUGH or is_noise)


def _covers_target(task: Task, series: Series) -> bool:
    if not (angles := task.measured.angles):
        return True
    x = task.state.scatter(4096)
    target = cheapest_from(task, x[task.step_cost(x).argmin()][None], 12)[0]
    # An angle that the cost ignores has no target, and one that turns all the way round has no linear model.
    turned = target + torch.pi / 2 * torch.eye(len(target))[[task.sensing.measured[index] for index in angles]]
    matters = task.step_cost(turned) != task.step_cost(target[None])
    gaps = task.measured.wrap(series.readings - target[task.sensing.measured])[:, angles].abs()
    return bool((gaps * matters).amax(-1).min() < _MARGIN_OF_DATA)


def _require_length(candidates: Candidates) -> None:
    """A dead time at the edge of what the data can show may well be a longer one."""
    rows, dt = len(candidates.series.stretch), candidates.system.dt
    delay = max((each.steps[0] - 1 for each in candidates.effects if each.steps), default=0)
    if (
        rows < (needed := 2 * ROWS_PER_LAG * delay)
        and len(candidates.series.from_rest().stretch) == rows
        and delay >= candidates.fitted.visible_lags - 1
    ):
        raise InputError(
            f"too little data: the response begins only {delay * dt:g} s after the action, and {rows * dt:g} s of log "
            f"are too few for such a dead time; record at least {needed * dt:g} s"
        )


def _wrong_effect(best: Scored, candidates: Candidates, may_remember: bool) -> str:
    found = (
        f"the model gets the action's effect wrong: its response is {best.effect_ratio:.2g} times what the log shows"
    )
    if may_remember or not candidates.linear.agrees:
        return f"{found}. Feedback, or a strong disturbance, does that. {DITHER}"
    linear = candidates.linear.model
    assert isinstance(linear, LinearProcess)
    return (
        f"{found}. A built-in model with memory gets it right. {describe(linear)}. Memory is off with memory=false, "
        "solver.resolution, table_resolution or export=[onnx], and for an ensemble or a model of your own"
    )
