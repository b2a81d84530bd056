"""What a run tells of how its model and its task were learned."""

import json
import math
from collections.abc import Callable, Sequence

import yaml
from torch import nn

from lmgtorch.config.build import Setup
from lmgtorch.config.settings import Settings
from lmgtorch.control.controller import Controller
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics import Descent, FitStep
from lmgtorch.dynamics.calibration import LEVELS, Calibration
from lmgtorch.dynamics.fitting import Fitted, will_learn
from lmgtorch.dynamics.frozen import Models
from lmgtorch.dynamics.learned import LearnedModel
from lmgtorch.dynamics.processes import LinearProcess
from lmgtorch.environments.study import Inferred
from lmgtorch.evaluation.evaluate import Outcome, evaluate
from lmgtorch.identification.choice import Identified
from lmgtorch.identification.description import figures
from lmgtorch.report import curves
from lmgtorch.report.board import Board
from lmgtorch.report.findings import Findings, Results
from lmgtorch.report.tables import by_name
from lmgtorch.storage import without_nones

_CURVE_STEPS = 20_000
_LEVEL, _OVERCONFIDENT = 0.9, 0.6
_ROUGH_REWARD = 0.1
_MOST_NUMBERS_SHOWN = 16


class FitLog:
    """Passes the steps of each fit on to TensorBoard and the terminal, and keeps them for a picture."""

    def __init__(self, board: Board, show: Callable[[str], None], *, by_round: bool) -> None:
        self._board, self._show, self._by_round = board, show, by_round
        self._fits: dict[int, list[FitStep]] = {}

    def of_round(self, number: int, step: FitStep) -> None:
        self._fits.setdefault(number, []).append(step)
        earlier = sum(steps[-1].step + 1 for other, steps in self._fits.items() if other < number)
        self._board.fit_step("model", step._replace(step=earlier + step.step))
        if self._by_round:
            self._board.fit_step(f"model/round_{number}", step)
        self._show(f"round {number}, step {step.step}, held-out loss {step.held_out_loss:.4g}")

    def of_candidate(self, step: FitStep) -> None:
        is_next = not self._fits or step.step < self._fits[len(self._fits)][-1].step
        self.of_round(len(self._fits) + is_next, step)

    def show(self, findings: Findings) -> None:
        if self._fits and findings.draws:
            findings.show(
                "Training", curves.model_loss(self._fits if self._by_round else {1: self._fits[max(self._fits)]})
            )


class LearningCurve:
    """Each round's controller on the plant. These episodes are only measured: nothing is learned or chosen by them."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._points: dict[int, Outcome] = {}

    def measure(self, steps: int, controller: Controller, setup: Setup, board: Board) -> None:
        trial = setup.trial.with_at_most(min(max(_CURVE_STEPS // setup.trial.steps, 5), 100))
        (outcome,) = evaluate(controller, setup.task, setup.required_plant(), trial, seed=self._seed)
        self._add(steps, outcome, board)

    def finish(self, steps: int, outcomes: Sequence[Outcome], findings: Findings, board: Board) -> None:
        for outcome in outcomes[:1]:
            if not outcome.parameters:
                self._add(steps, outcome, board)
        findings.metrics["learning_curve"] = [
            {"steps": steps, **each.describe()} for steps, each in self._points.items()
        ]
        if len(self._points) > 1 and findings.draws:
            findings.show("Training", curves.against_real_steps(self._points))

    def _add(self, steps: int, outcome: Outcome, board: Board) -> None:
        self._points[steps], scores = outcome, outcome.scores
        shown = [name for name in ("episode_return", "success_rate", "cost") if name in scores.metrics]
        board.by_axis("real_steps", {name: scores.mean(name) for name in shown}, steps)


def tell_fit(
    name: str,
    unfitted: Models,
    descent: Descent | None,
    fitted: Fitted,
    steps: int,
    origin: str,
    findings: Findings,
    board: Board,
) -> None:
    board.by_axis("model/held_out_rmse", fitted.held_out_error)
    dropped = steps - fitted.rows_used
    left_out = f", {dropped:,} left out as outliers or out of range" if dropped else ""
    how = "from" if will_learn(unfitted, descent) else "as it was given, tested on"
    errors = by_name(fitted.held_out_error)
    findings.facts["model"] = f"{name} {how} {steps:,} steps{origin}{left_out}; held-out one-step RMSE: {errors}"
    findings.metrics["model"] = metrics = {
        "name": name.split(maxsplit=1)[0],
        "steps": steps,
        "held_out_rmse": fitted.held_out_error,
    }
    if fitted.calibration is not None:
        metrics["calibration"] = {"levels": LEVELS, **fitted.calibration._asdict()}
        tell_calibration(fitted.calibration, findings, board)
    if isinstance(unfitted, nn.Module) and will_learn(unfitted, descent) and (now := _own_parameters(fitted.model)):
        metrics["parameters"], first = now, _own_parameters(unfitted)
        rows = [[name, *(_numbers(each.get(name, "")) for each in (first, now))] for name in now]
        note = "The model's own parameters, apart from the weights of its layers."
        findings.tables.append(Results("Learned parameters", [["parameter", "initial", "learned"], *rows], note))
        board.by_axis("model/parameters", {name: each for name, each in now.items() if isinstance(each, float)})


def tell_calibration(calibration: Calibration, findings: Findings, board: Board) -> None:
    shares = calibration.within(_LEVEL)
    board.by_axis("model/coverage_of_90_percent_interval", shares)
    listed = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
    findings.facts["calibration"] = (
        f"of {calibration.rows:,} held-out steps, the model's {_LEVEL:.0%} interval holds: {listed}"
    )
    if sure := [name for name, share in shares.items() if share < _OVERCONFIDENT]:
        findings.warnings.append(
            f"The model is too sure of {', '.join(sure)}, so alpha guards against less error there than the model has."
        )
    if findings.draws:
        findings.show("Training", curves.calibration(calibration))


def _own_parameters(model: nn.Module) -> dict[str, object]:
    """The small ones that no layer of torch's holds, such as a mass."""
    if isinstance(model, LearnedModel):
        return {}
    containers = nn.ParameterList | nn.ParameterDict
    return {
        f"{prefix}.{name}".lstrip("."): value.detach().squeeze().tolist()
        for prefix, part in model.named_modules()
        if isinstance(part, containers) or not type(part).__module__.startswith("torch.")
        for name, value in part.named_parameters(recurse=False)
        if value.numel() <= _MOST_NUMBERS_SHOWN and value.requires_grad
    }


def _numbers(value: object) -> str:
    return f"[{', '.join(map(_numbers, value))}]" if isinstance(value, list) else f"{value:.5g}" if value != "" else ""


def tell_inferred(
    inferred: Inferred,
    setup: Setup,
    data: Transitions | None,
    model: Settings,
    steps: int,
    rounds: int,
    findings: Findings,
) -> None:
    order = (
        "name",
        "state",
        "action",
        "dt",
        "episode_steps",
        "temperature",
        "cost",
        "action_cost",
        "goal",
        "plant",
        "trial",
    )
    task = {key: inferred.settings[key] for key in (*order, *inferred.settings) if key in inferred.settings}
    task["plant"] = without_nones(task["plant"])
    defaults = {} if "_target_" in model else {"defaults": [{"override /model": model["name"]}]}
    document = {**defaults, "task": task, "offset_free": False, "data": {"steps": steps, "rounds": rounds}}
    notes = [
        f"# Observation {index} is not part of the state, since it {why}.\n" for index, why in inferred.left_out.items()
    ]
    own = {key: each for key, each in model.items() if each is not None and key not in ("name", "from_run")}
    notes += [f"# The model's settings were {json.dumps(own)}.\n"] * bool(own)
    text = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=120).replace("${", r"\${")
    findings.task_file = "".join(["# @package _global_\n", *notes, text])
    if inferred.objective is not None and data is not None and findings.draws:
        findings.show("Training", curves.learned_cost(setup.task, data))
    if (accuracy := inferred.accuracy) is None or inferred.objective is None:
        return
    findings.metrics["objective"], cost = accuracy._asdict(), inferred.objective.learned
    depends = f"depends on {cost.form}" if cost.span else "does not depend on the state"
    findings.facts["reward"] = (
        f"learned; it {depends}. Its held-out RMSE is {accuracy.reward_rmse:.3g}, "
        f"which leaves {accuracy.reward_unexplained:.1%} of its variance unexplained"
    )
    for kind, (count, rank) in ((kind, each.values()) for kind, each in accuracy.endings.items()):
        use = "as the goal" if kind == "success" else "as a cost to keep away from"
        tested = "too few to test" if rank is None else f"held-out endings rank above {rank:.1%} of the other steps"
        findings.facts[f"{kind} ending"] = f"learned {use}, from {count} episodes; {tested}"
    if accuracy.reward_unexplained > _ROUGH_REWARD:
        findings.warnings.append(
            "The reward is learned only roughly. It may be noisy, or depend on what is not observed."
        )


def tell_identified(identified: Identified, findings: Findings) -> None:
    system, model = identified.candidates.system, identified.model
    if len(identified.errors) > 1:
        errors = ", ".join(f"{name} {error:.1%}" for name, error in identified.errors.items())
        findings.facts["models tried"] = (
            f"held-out error over {identified.candidates.horizon} steps, against assuming no change: {errors}"
        )
    findings.facts["dynamics"] = identified.description
    effects = [each.described(system) for each in identified.effects]
    findings.facts["effect"] = "; ".join(
        f"a unit step of {each['action']} moves {each['reading']} by {each['response']:.3g} "
        f"after {each['seconds']:g} s, with a 95% interval of [{each['low']:.3g}, {each['high']:.3g}]"
        if "response" in each
        else f"that of {each['action']} on {each['reading']} is shown, but has no single size: "
        "it depends on the state, or the action was too smooth"
        for each in effects
    )
    errors_by_model = {name: error if math.isfinite(error) else None for name, error in identified.errors.items()}
    found = figures(model) if isinstance(model, LinearProcess) else {}
    findings.metrics["identification"] = {"errors": errors_by_model, "effects": effects, **found}
