"""What a run from a log does that one from a plant does not: read, validate, and try a surrogate for the plant."""

from collections.abc import Sequence

import torch

from lmgtorch.control.controller import Controller
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.dynamics.processes import Process
from lmgtorch.errors import InputError, SolveError
from lmgtorch.evaluation.coverage import visited_states
from lmgtorch.evaluation.evaluate import Outcome
from lmgtorch.hardware import CPU
from lmgtorch.identification.candidates import Scored
from lmgtorch.identification.choice import Identified
from lmgtorch.identification.description import describe
from lmgtorch.identification.forecast import HORIZON, Forecaster
from lmgtorch.logs.layout import Layout
from lmgtorch.logs.read import Paths, read
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings
from lmgtorch.report.tables import by_name
from lmgtorch.report.validation import predicted_and_measured
from lmgtorch.runs.surrogate_file import Surrogate
from lmgtorch.solvers.check.closed_loop import settle
from lmgtorch.task import Task

# A model whose forecasts keep this share of the error of assuming no change has learned little.
_POOR_FORECAST = 0.7
# Multiples of the solved model's held-out error, up to which the surrogate is as good, and past which it is poor.
_AS_GOOD, _POOR_SURROGATE = 1.1, 2
_SETTLED, _FEWEST_SUCCESSES, _RUNAWAY = 0.02, 0.5, 0.5
_BEYOND_THE_LOG = 0.15  # of the set-points' range
_MOST_STARTS = 1000
RUNS_AWAY = "The model that stands in for the rig runs far outside the declared ranges, where the log says nothing"


class Logged:
    identified: Identified
    _second: Scored

    def __init__(self, path: Paths, layout: Layout, held_out: float, findings: Findings) -> None:
        self.log = log = read(path, layout)
        self._findings, self._is_late = findings, log.late_rows(held_out)
        fitted, late = log.split(held_out)
        self.data, self.noise = fitted.transitions(check=False), fitted.sensor_noise()
        self._unseen = late.transitions(check=False)
        if not len(self._unseen):
            raise InputError("too little data: the held-out end of the log has no transition; raise data.held_out")
        files, rows, left_out, *_ = log.source
        stretches = len(log.stretch.unique_consecutive())
        findings.facts["log"] = (
            f"{rows:,} rows in {files[0] if len(files) == 1 else f'{len(files)} files'}"
            + "".join(f"; {count:,} left out {reason}" for reason, count in left_out.items())
            + f"; {len(log):,} control periods ({len(log) * layout.system.dt:,.0f} s) "
            + f"in {stretches:,} unbroken stretch{'es' * (stretches > 1)}, "
            + f"of which {len(late):,} are held out"
        )
        if units := log.source.units:
            findings.facts["units"] = ", ".join(f"{axis} is logged in {unit}" for axis, unit in units.items())
        self._metrics = findings.metrics["log"] = {
            "files": files,
            "paths": path,
            "rows": rows,
            "left_out": left_out,
            "stretches": stretches,
            "periods": len(log),
            "held_out": len(late),
            "sensor_noise": self.noise,
        }

    def take(self, identified: Identified, task: Task) -> None:
        self._findings.warnings += _beyond_the_log(task, self.data)
        self.identified, self.data = identified, identified.chosen.data or self.data
        if isinstance(model := identified.model, Process):  # its estimate allows for dead time
            self.noise.update(zip(self.log.system.measured.names, model.noise.tolist(), strict=True))

    def validate(self, controller: Controller, board: Board) -> None:
        forecaster, names = Forecaster(controller.model, self.log.as_read, controller.estimator), [*self.noise]
        prediction = forecaster.predict(HORIZON, self._is_late)
        rmse, plain = prediction.rmse, prediction.rmse_of_no_change
        for step, errors in enumerate(rmse.tolist(), start=1):
            board.by_axis("validation/rmse", dict(zip(names, errors, strict=True)), step)

        first, last = (by_name(dict(zip(names, rmse[step].tolist(), strict=True))) for step in (0, -1))
        self._findings.facts["validation"] = (
            f"RMSE on the held-out log, from past readings alone: {first} after 1 step; "
            f"{last} after {len(rmse)}. "
            f"Sensor noise: about {by_name(self.noise)}"
        )
        self._findings.metrics["validation"] = {
            key: dict(zip(names, errors.T.tolist(), strict=True))
            for key, errors in (("rmse", rmse), ("rmse_of_no_change", plain))
        }
        if self._findings.draws:
            self._findings.show("Validation", *predicted_and_measured(self.log, prediction))

    def surrogate(self, task: Task, seed: int) -> Surrogate:
        self._second, chosen = self.identified.surrogate(seed), self.identified.chosen
        starts = self.identified.starts_among(self._unseen.state[:: len(self._unseen) // _MOST_STARTS + 1], task)
        ours, theirs, reason = chosen.prediction.relative_error, self._second.prediction.relative_error, None
        if min(ours, theirs) > _POOR_FORECAST:
            reason = (
                f"No model predicts the held-out end of the log: the best keeps {min(ours, theirs):.0%} of the error "
                "of assuming no change. That end may be too calm, something that is not logged may move the rig, or "
                "noise may hide what changes in one period, which a longer dt cures"
            )
        elif theirs > _POOR_SURROGATE * ours:
            self._findings.warnings.append(
                f"The second model forecasts the held-out log with {theirs / ours:.2g} times the error of the solved "
                "one, so a poor predicted result may be its fault, and not the controller's. A longer log would tell."
            )
        return Surrogate(self._second.model, starts, self.noise, reason, self._cure())

    def _cure(self) -> str | None:
        """If the surrogate is good enough to refuse a controller, what to do then."""
        identified, second = self.identified, self._second
        is_as_good = second.prediction.relative_error <= _AS_GOOD * identified.chosen.prediction.relative_error
        # Where the log never went, a model that predicts it better knows no more.
        if not (is_as_good and identified.covers_target):
            return None
        if isinstance(identified.model, Process):
            return "Record a longer log that stays nearer to where the controller will work, or narrow the set-points"
        linear = describe(identified.candidates.linear.model)  # type: ignore[arg-type]
        return f"The solved model has no memory. A linear one with memory finds this. {linear}"


def judge(
    controller: Controller,
    task: Task,
    surrogate: Surrogate,
    starts: torch.Tensor,
    min_share: float,
    outcomes: Sequence[Outcome],
) -> str | None:
    """Refuse a controller that fails on a model as good as its own. Returns any reason to make no prediction."""
    if surrogate.cure and min_share and (failure := _failure(controller, task, surrogate, starts, min_share, outcomes)):
        raise SolveError(
            "the controller works on its own model, but not on one that sees a longer past and predicts the log at "
            f"least as well. There {failure}. {surrogate.cure}"
        )
    if outcomes and not task.state.contains(visited_states(outcomes[0].trajectories), _RUNAWAY).all():
        return RUNS_AWAY
    return None


def _failure(
    controller: Controller,
    task: Task,
    surrogate: Surrogate,
    starts: torch.Tensor,
    min_share: float,
    outcomes: Sequence[Outcome],
) -> str | None:
    if controller.tracking is not None:
        return settle(controller, task, FrozenModel(surrogate.model, task, CPU), starts, _SETTLED).failure(min_share)
    share = max((each.scores.mean("success_rate", 1) for each in outcomes), default=1)
    return f"it succeeds in {share:.0%} of the episodes" if share < min(_FEWEST_SUCCESSES, min_share) else None


def _beyond_the_log(task: Task, data: Transitions) -> list[str]:
    warnings = []
    for index, axis in zip(task.set_axes, task.setpoint.axes if task.setpoint else (), strict=False):
        low, high = (float(each) for each in data.state[:, index].aminmax())
        if max(low - axis.low, axis.high - high) > _BEYOND_THE_LOG * (axis.high - axis.low):
            warnings.append(
                f"The log shows {task.state.names[index]} only from {low:.3g} to {high:.3g}, and the set-points reach "
                f"from {axis.low:g} to {axis.high:g}. No result here holds outside the log: if the rig's gain differs "
                "there, the loop may oscillate. Record there, or narrow the set-points."
            )
    return warnings
