"""Pictures over steps and time."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.ticker import MaxNLocator

from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics import FitStep
from lmgtorch.dynamics.calibration import LEVELS, Calibration
from lmgtorch.evaluation.evaluate import Outcome
from lmgtorch.evaluation.scores import label_of_metric
from lmgtorch.plants.variations import label_of
from lmgtorch.report.canvas import Picture, panels, picture, text
from lmgtorch.solvers.problem import SolverStep
from lmgtorch.task import System, Task

_MOST_TRAJECTORIES, _MOST_POINTS = 6, 5000


def model_loss(rounds: Mapping[int, Sequence[FitStep]]) -> Picture:
    figure, (axes,) = panels(1, width=5.5)
    for number, steps in rounds.items():
        numbers, trained, unseen = zip(*steps, strict=True)
        if len(rounds) == 1:
            axes.plot(numbers, trained, ".-", label="training")
            axes.plot(numbers, unseen, ".-", label="held out")
        else:
            (line,) = axes.plot(numbers, unseen, ".-", markersize=3, label=f"round {number}")
            axes.plot(numbers, trained, ":", color=line.get_color())
    axes.set(xlabel="training step, or candidate tried", ylabel="loss")
    losses = [loss for steps in rounds.values() for step in steps for loss in (step.training_loss, step.held_out_loss)]
    if max(losses) > 10 * min(losses) > 0:
        axes.set_yscale("log")
    else:  # from zero, so that differences in the fifth digit look as small as they are
        axes.set_ylim(0, 1.2 * max(losses) or 1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(fontsize="small")
    lines = " Solid lines are held out, and dotted ones are training." * (len(rounds) > 1)
    return picture(
        "model/fit", f"Model loss: mean squared error over the variance of the change of state.{lines}", figure
    )


def calibration(found: Calibration) -> Picture:
    figure, (axes,) = panels(1, width=5.5)
    axes.plot([0, 1], [0, 1], color="grey", linewidth=1)
    for name, shares in found.coverage.items():
        axes.plot(LEVELS, shares, ".-", label=text(name))
    axes.set(xlabel="probability of the model's interval", ylabel="share of held-out steps in it")
    axes.legend(fontsize="small")
    return picture("model/calibration", "Calibration. Below the diagonal, the model is too sure of itself.", figure)


def learned_cost(task: Task, data: Transitions) -> Picture:
    figure, made = panels(len(task.state), width=3.7)
    x = task.state.confine(data.next_state[:: len(data) // _MOST_POINTS + 1])
    cheapest, ends = x[task.step_cost(x).argmin()], data.next_state[data.terminated]
    for index, (axes, name, axis) in enumerate(zip(made, task.state.names, task.state.axes, strict=True)):
        line = cheapest.repeat(200, 1)
        line[:, index] = torch.linspace(axis.low, axis.high, len(line))
        axes.plot(line[:, index], task.step_cost(line))
        axes.plot(ends[:, index], [0.02] * len(ends), "x", color="C3", transform=axes.get_xaxis_transform())
        axes.set(xlabel=text(name), ylabel="cost of a step")
    caption = (
        "The learned cost along each axis, through the cheapest state in the data. It is the negative reward, plus any "
        "price of failing or of time. Crosses mark where episodes were terminated."
    )
    return picture("data/learned_cost", caption, figure)


def against_real_steps(outcomes: Mapping[int, Outcome]) -> Picture:
    figure, (axes,) = panels(1, width=5.5)
    scores = [each.scores for each in outcomes.values()]
    metric = "episode_return" if "episode_return" in scores[0].metrics else "cost"
    means, lows, highs = np.array([each.metrics[metric] for each in scores], dtype=float).T
    axes.errorbar([*outcomes], means, [means - lows, highs - means], fmt=".-", capsize=3)
    axes.set(xlabel="real steps", ylabel=label_of_metric(metric), xlim=(0, None))
    caption = "Each round's quick controller on the plant, and last the final one, with 95% intervals."
    return picture("real_steps/curve", caption, figure)


def solver_progress(steps: Sequence[SolverStep]) -> list[Picture]:
    checked = [step for step in steps if step.cost is not None]
    return [_residuals(steps), *([_checks(checked)] if checked else [])]


def _checks(steps: Sequence[SolverStep]) -> Picture:
    figure, (of_share, of_cost) = panels(2, width=4.5)
    for attempt in dict.fromkeys(step.basis for step in steps):
        numbers, _, _, shares, costs = zip(*(step for step in steps if step.basis == attempt), strict=True)
        of_share.plot(numbers, shares, ".-", label=attempt)
        of_cost.plot(numbers, costs, ".-")
    of_share.set(xlabel="step", ylabel="share of the starts that work", ylim=(-0.05, 1.05))
    of_cost.set(xlabel="step", ylabel="mean cost", yscale="log")
    of_share.legend()
    return picture(
        "solver/checks",
        "The policy in the check on its model, as it was trained. The cost counts the starts that fail too.",
        figure,
    )


def _residuals(steps: Sequence[SolverStep]) -> Picture:
    figure, (axes,) = panels(1, width=5.5)
    for basis in dict.fromkeys(step.basis for step in steps):
        axes.plot(
            *zip(*((step.step, step.residual) for step in steps if step.basis == basis), strict=True), ".-", label=basis
        )
    axes.set(xlabel="step", ylabel="residual", yscale="log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()
    return picture(
        "solver/convergence",
        "The equation's residual at the states that are solved for, over the largest one-step cost.",
        figure,
    )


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
                np.arange(len(values)) * system.dt,
                values,
                linewidth=1.2,
                label=text(label_of(outcomes[index].parameters)),
            )
    for axes, name in zip(made, names, strict=True):
        axes.set(xlabel="time (s)", ylabel=text(name))
    if len(outcomes) > 1:
        made[0].legend(fontsize="small")
    return picture("evaluation/trajectory", "The first episode.", figure)
