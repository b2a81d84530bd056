"""Pictures over steps, time and plant parameters."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lmgtorch.dynamics import FitStep
from lmgtorch.evaluation.evaluate import Outcome
from lmgtorch.report.canvas import Picture, panels, picture, text
from lmgtorch.solver.solution import SolverStep
from lmgtorch.task import System

_MOST_TRAJECTORIES = 6


def model_loss(steps: Sequence[FitStep]) -> Picture:
    figure, (axes,) = panels(1, width=5.5)
    numbers = [step.step for step in steps]
    axes.plot(numbers, [step.training_loss for step in steps], ".-", label="training")
    axes.plot(numbers, [step.held_out_loss for step in steps], ".-", label="held out")
    axes.set(xlabel="training step, or candidate tried", ylabel="loss")
    losses = [loss for step in steps for loss in (step.training_loss, step.held_out_loss)]
    if max(losses) > 10 * min(losses) > 0:
        axes.set_yscale("log")
    else:  # from zero, so that differences in the fifth digit look as small as they are
        axes.set_ylim(0, 1.2 * max(losses) or 1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()
    return picture("model/fit", "Model loss: mean squared error over the variance of the change of state.", figure)


def solver_residual(steps: Sequence[SolverStep]) -> Picture:
    figure, (axes,) = panels(1, width=5.5)
    for basis in dict.fromkeys(step.basis for step in steps):
        axes.plot(
            *zip(*((step.step, step.residual) for step in steps if step.basis == basis), strict=True), ".-", label=basis
        )
    axes.set(xlabel="step", ylabel="residual", yscale="log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()
    return picture("solver/convergence", "Residual at the collocation states, over the largest one-step cost.", figure)


def trajectories(system: System, outcomes: Sequence[Outcome]) -> Picture:
    names = [*system.state.names, *system.action.names]
    figure, made = panels(len(names), width=3.7)
    for index in np.unique(np.linspace(0, len(outcomes) - 1, _MOST_TRAJECTORIES).round().astype(int)):
        states, actions = outcomes[index].trajectories[0]
        # Angles are unwrapped, or one that is held at ±π would leap from side to side.
        path = system.state.unwrap(states)
        series = [*path.numpy().T, *actions.numpy().T]
        for axes, values in zip(made, series, strict=True):
            axes.plot(
                np.arange(len(values)) * system.dt, values, linewidth=1.2, label=_label(outcomes[index].parameters)
            )
    for axes, name in zip(made, names, strict=True):
        axes.set(xlabel="time (s)", ylabel=text(name))
    if len(outcomes) > 1:
        made[0].legend(fontsize="small")
    return picture("evaluation/trajectory", "The first episode.", figure)


def metrics(outcomes: Sequence[Outcome]) -> Picture:
    """Each metric against the parameter with the most values, with a line for each setting of the others."""
    names = list(outcomes[0].parameters)
    across = max(names, key=lambda name: len({outcome.parameters[name] for outcome in outcomes}))
    lines: dict[str, list[Outcome]] = {}
    for outcome in sorted(outcomes, key=lambda outcome: outcome.parameters[across]):
        others = {name: value for name, value in outcome.parameters.items() if name != across}
        lines.setdefault(_label(others), []).append(outcome)

    shown = outcomes[0].metrics()
    figure, made = panels(len(shown), width=2.9)
    for axes, (name, metric) in zip(made, shown.items(), strict=True):
        for label, line in lines.items():
            estimates = [outcome.metrics()[name].estimate or (None,) * 3 for outcome in line]
            mean, low, high = np.array(estimates, dtype=float).T
            positions = [outcome.parameters[across] for outcome in line]
            axes.errorbar(positions, mean, [mean - low, high - mean], marker="o", markersize=4, capsize=3, label=label)
        axes.set_xlabel(text(across))
        axes.set_title(text(metric.label), fontsize="medium")
        if metric.is_rate:
            axes.set_ylim(-0.03, 1.03)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    if len(lines) > 1:
        made[0].legend(fontsize="small")
    return picture("evaluation/metrics", "Means over the episodes, with 95% confidence intervals.", figure)


def _label(parameters: dict[str, float]) -> str:
    return text(", ".join(f"{name} = {value:g}" for name, value in parameters.items()))
