"""What a run from a log does that one from a plant does not: hold out, validate, and fit a surrogate for the plant."""

from lmgtorch import dynamics, seeds
from lmgtorch.control.controller import Controller
from lmgtorch.control.estimator import RateEstimator
from lmgtorch.dynamics.frozen import FrozenModel, Model
from lmgtorch.errors import InputError
from lmgtorch.evaluation.prediction import HORIZON, predict, predict_with
from lmgtorch.hardware import CPU
from lmgtorch.logs.excitation import action_lag, lag_advice, require_excitation
from lmgtorch.logs.layout import Layout
from lmgtorch.logs.read import Paths, read
from lmgtorch.plants.stand_in import StandIn
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings
from lmgtorch.report.tables import by_name
from lmgtorch.report.validation import predicted_and_measured

# A model whose long forecasts keep this share of the error of assuming no change has learned little.
_POOR_FORECAST = 0.7
_POOR_SURROGATE = 2
_MOST_STARTS = 1000


class Logged:
    def __init__(self, path: Paths, layout: Layout, held_out: float, findings: Findings) -> None:
        log, self._findings = read(path, layout), findings
        self._fitted, self._held_out = log.split(held_out)
        self.data, self.noise = self._fitted.transitions(), self._fitted.sensor_noise()
        self._unseen = self._held_out.transitions(check=False)
        if not len(self._unseen):
            raise InputError("too little data: the held-out end of the log has no transition; raise data.held_out")
        files, rows, left_out, _ = log.source
        stretches = len(log.stretch.unique_consecutive())
        findings.facts["log"] = (
            f"{rows:,} rows in {files[0] if len(files) == 1 else f'{len(files)} files'}"
            + "".join(f"; {count:,} left out {reason}" for reason, count in left_out.items())
            + f"; {len(log):,} control periods ({len(log) * layout.system.dt:,.0f} s) "
            + f"in {stretches:,} unbroken stretch{'es' * (stretches > 1)}, "
            + f"of which {len(self._held_out):,} are held out"
        )
        findings.metrics["log"] = {
            "files": files,
            "rows": rows,
            "left_out": left_out,
            "stretches": stretches,
            "periods": len(log),
            "held_out": len(self._held_out),
            "sensor_noise": self.noise,
        }
        if lag := action_lag(self._fitted.series):
            findings.warnings.append(f"{lag_advice(lag, layout.system.dt)}.")

    def validate(self, controller: Controller, board: Board) -> None:
        prediction, names = predict(controller, self._held_out), controller.system.measured.names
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
            self._findings.show("Validation", *predicted_and_measured(self._held_out, prediction))
        for name, error, of_no_change in zip(names, rmse[-1].tolist(), plain[-1].tolist(), strict=True):
            if error > _POOR_FORECAST * of_no_change > 0:
                self._findings.warnings.append(
                    f"Over {len(rmse)} steps the model predicts {name} little better than assuming no change (RMSE "
                    f"{error:.3g} against {of_no_change:.3g}). A state may be missing. "
                    "Or noise may hide what changes in one period, which a longer dt cures."
                )

    def surrogate(self, solved: Model, seed: int) -> StandIn:
        """Another kind of model, fitted to other rows, so that it does not share the solved one's mistakes."""
        system = self._held_out.system
        kind = dynamics.MLP if isinstance(solved, dynamics.NRBF) else dynamics.NRBF
        try:
            model = kind(system).fit(self._unseen, seed=seeds.stream(seed, "stand-in"))
        except InputError as error:
            raise InputError(
                f"the task has no plant, and the held-out end of the log cannot give a model in its place: {error}. "
                "Record a longer log, or raise data.held_out"
            ) from error
        try:
            require_excitation(self._held_out.series, open_loop=self._held_out.source.open_loop)
        except InputError:
            self._findings.warnings.append(
                "The held-out end of the log is too short or too calm to show the actions' effect on its own, so the "
                "prediction is weak evidence either way."
            )
        # The rows that the solved model was fitted to are new to this one.
        theirs, ours = (
            predict_with(each, RateEstimator(system, each), self._fitted, HORIZON).rmse[-1]
            for each in (FrozenModel(model, system, CPU), FrozenModel(solved, system, CPU))
        )
        if (worse := float((theirs / ours).nan_to_num(1).max())) > _POOR_SURROGATE:
            self._findings.warnings.append(
                f"The second model forecasts the rest of the log with {worse:.2g} times the error of the solved one, "
                "so a poor predicted result may be its fault, and not the controller's. A longer log would tell."
            )
        starts = self._unseen.state[:: len(self._unseen) // _MOST_STARTS + 1]
        return StandIn(system, model, starts, self.noise)
