"""A tuned loop beside a PID: the table and the picture."""

import numpy as np

from lmgtorch.evaluation.responses import SETTLED, Comparison, Figures
from lmgtorch.report.canvas import Picture, panels, picture, text
from lmgtorch.report.findings import Results
from lmgtorch.task import System

_COLOURS = {"lmgtorch": "tab:blue", "PID": "tab:orange"}


def response_results(comparison: Comparison) -> Results:
    columns = {name: _cells(each.figures) for name, each in comparison.responses.items()}
    rows = [[label, *(cells[label] for cells in columns.values())] for label in columns["lmgtorch"]]
    note = (
        f"On the solved model, linearised at the target, {comparison.sizes}. One test tunes both. A response has "
        f"settled within {SETTLED:.0%} of the step, or of the load's peak. The worst case is over a higher gain, a "
        "lower gain and one more period of delay. Movement is the mean change of the action in a period, as a share "
        "of its range."
    )
    return Results("Set-point and load responses", [["", *columns], *rows], note)


def _cells(figures: Figures) -> dict[str, str]:
    def time(seconds: float | None) -> str:
        return "not within the test" if seconds is None else f"{seconds:.4g} s"

    lower = f", down to {figures.lower_gain_margin:.2g}" * (figures.lower_gain_margin > 0.06)
    return {
        "set-point: overshoot": f"{figures.overshoot:.1%}",
        "set-point: settling time": time(figures.settling_time),
        "load: peak error": f"{figures.load_peak:.3g}",
        "load: settling time": time(figures.load_settling_time),
        "integral of the absolute error": f"{figures.summed_error:.4g}",
        "the same in the worst case": f"{figures.worst_summed_error:.4g}"
        if figures.worst_summed_error
        else "it runs away",
        "mean move of the action in a period": f"{figures.movement:.2%}",
        "gain margin": f"{'over ' * (figures.gain_margin > 19.9)}{figures.gain_margin:.3g}{lower}",
        "delay margin": time(figures.delay_margin),
    }


def response_pictures(system: System, comparison: Comparison) -> list[Picture]:
    """One for each action's test."""
    return [_of_test(system, comparison, number) for number in range(len(system.action))]


def _of_test(system: System, comparison: Comparison, number: int) -> Picture:
    measured, name = system.sensing.measured, system.action.names[number]
    figure, made = panels(len(measured) + len(system.action), width=5.5 if len(measured) == 1 else 3.6)
    times = system.dt * np.arange(len(comparison.aims))
    for axes, axis in zip(made, measured, strict=False):
        axes.plot(times, comparison.aims[:, number, axis], "--", color="0.4", linewidth=0.8, label="set-point")
        for label, response in comparison.responses.items():
            axes.plot(times + system.dt, response.readings[:, number, axis], color=_COLOURS[label], label=label)
    for index, axes in enumerate(made[len(measured) :]):
        for label, response in comparison.responses.items():
            axes.step(times, response.actions[:, number, index], where="post", color=_COLOURS[label])
    for axes, label in zip(made, (*system.measured.names, *system.action.names), strict=True):
        axes.axvspan(times[comparison.phase], times[3 * comparison.phase], color="0.93", zorder=0)
        axes.set(xlabel="time (s)", ylabel=text(label))
    made[0].legend(fontsize="small")
    caption = f"A step of the set-point and a step back, on the model. In the shaded time, a load is added to {name}."
    return picture(f"responses/{name}", caption, figure)
