"""The two studies of the paper's pendulum that a sweep's comparison does not make."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from measure import interval, print_table

import lmgtorch as lmg
from lmgtorch.config import build
from lmgtorch.evaluation.intervals import Estimate
from lmgtorch.evaluation.scores import Scores, over_seeds
from lmgtorch.report.scores import metric_panels
from lmgtorch.runs.sweep import Member, read_sweep

ALPHAS = ("0", "0.5", "0.75", "0.9", "0.95", "0.99", "1")
EPISODES = 400
_MASSES = (1, 1.5, 2, 2.5)
# By temperature: the gains between which effort is interpolated, on the side where it rises with them.
_GAINS = {0.1: np.geomspace(1, 2.5, 5), 1: np.geomspace(0.5, 1.25, 5)}


def model_errors(sweep: Path) -> bytes:
    """Figure 5: the mean squared error on 500 new samples, against the noisy steps and against the equations."""
    by_model: dict[tuple[str, str], list[Scores]] = {}
    for run in read_sweep(sweep).finished:
        config = run.record["config"]
        if config["alpha"] != 0 or config["model"]["name"] == "exact":
            continue
        setup = build.setup(config["task"])
        data = lmg.collect(setup.task, setup.required_plant(), 20_000, episode_steps=500, seed=1000)[::40]
        exact = lmg.dynamics.Exact(setup.required_plant())(data.state, data.action)
        predicted = _controller(run).model(data.state, data.action)
        for truth, states in (("noisy steps", data.next_state), ("equations", exact)):
            errors = setup.task.state.wrap(predicted - states).square().mean(0).tolist()
            figures = {f"MSE/{name}": error for name, error in zip(setup.task.state.names, errors, strict=True)}
            scores = Scores({}, {name: Estimate(error, None, None) for name, error in figures.items()})
            by_model.setdefault((truth, config["model"]["name"]), []).append(scores)
    means = {key: over_seeds(scores) for key, scores in by_model.items()}
    rows = (
        [*key, *(interval(each._asdict()) for each in scores.metrics.values() if each)] for key, scores in means.items()
    )
    print_table("Mean squared error of one step, over seeds", ["against", "model", "θ", "ω"], rows)
    models = ["linear", "nrbf"]
    lines = {
        f"against the {truth}": [(index, means[truth, model]) for index, model in enumerate(models)]
        for truth in ("noisy steps", "equations")
    }
    return metric_panels("", "", lines, "model", models).content


def equal_effort(sweep: Path) -> bytes:
    """Each α beside α = 0 with its gain set so that both spend the same effort at a mass of 1."""
    rows, lines = [], {}
    for temperature, alphas in ((0.1, (0.5, 0.75, 0.9, 1)), (1, (0.75,))):
        runs = {run.record["config"]["alpha"]: run for run in _runs(sweep, "spline", temperature)}
        masses = _MASSES if temperature < 1 else _MASSES[::3]
        efforts = [each.mean("control_effort") for each in _results(runs[0], _GAINS[temperature].tolist(), [1])]
        for alpha in alphas:
            robust = _results(runs[alpha], [1], masses)
            gain = float(np.exp(np.interp(robust[0].mean("control_effort"), efforts, np.log(_GAINS[temperature]))))
            for name, results in (
                (f"α = {alpha}", robust),
                (f"α = 0, gain × {gain:.2f}", _results(runs[0], [gain], masses)),
            ):
                ends = (
                    each.describe()[metric]
                    for metric in ("control_effort", "arrival_time")
                    for each in (results[0], results[-1])
                )
                rows.append([temperature, name, *map(interval, ends)])
                if temperature < 1 and alpha in (0.5, 0.75):
                    lines[name] = list(zip(masses, results, strict=True))
    header = ["λ", "controller", "effort, m = 1", "effort, m = 2.5", "arrival (s), m = 1", "arrival (s), m = 2.5"]
    print_table("Equal effort", header, rows)
    return metric_panels("", "", lines, "mass").content


def _results(run: Member, gains: Sequence[float], masses: Sequence[float]) -> list[Scores]:
    """A raised gain is the controller's own here, so its effort counts."""
    setup = build.setup(run.record["config"]["task"])
    setup.trial.episodes = EPISODES
    vary = {"actuator_gain": gains, "mass": masses}
    results = []
    for outcome in lmg.evaluate(_controller(run), setup.task, setup.required_plant(), setup.trial, vary=vary):
        effort = torch.tensor(outcome.control_effort) * outcome.parameters["actuator_gain"] ** 2
        results.append(
            Scores({}, {"arrival_time": outcome.arrival_time, "control_effort": Estimate(*effort.tolist())}, EPISODES)
        )
    return results


def _runs(sweep: Path, solver: str, temperature: float) -> list[Member]:
    configs = ((run, run.record["config"]) for run in read_sweep(sweep).finished)
    return [
        run for run, config in configs if (config["solver"]["name"], config["temperature"]) == (solver, temperature)
    ]


def _controller(run: Member) -> lmg.Controller:
    controller = lmg.load(run.folder)
    assert isinstance(controller, lmg.Controller)
    return controller
