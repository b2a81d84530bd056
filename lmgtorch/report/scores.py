"""Pictures of results against what was varied: a plant's parameters, a sweep's settings, or α."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from lmgtorch.alpha_search import NOMINAL, AlphaChoice
from lmgtorch.evaluation.robustness import Tolerance
from lmgtorch.evaluation.scores import Scores, is_rate, label_of_metric
from lmgtorch.plants.variations import label_of
from lmgtorch.report.canvas import Picture, panels, picture, text

Line = Sequence[tuple[float, Scores]]

INTERVALS = "Means over the episodes, with 95% confidence intervals."
# From this ratio of the largest figure to the smallest, the axis is logarithmic.
_STEEP = 10


def widest_parameter(results: Sequence[Scores]) -> str | None:
    """The parameter with the most values, if any has several."""
    counts = {name: len({each.parameters.get(name) for each in results}) for name in results[0].parameters}
    return max((name for name in counts if counts[name] > 1), key=counts.__getitem__, default=None)


def against_parameter(results: Sequence[Scores]) -> Picture:
    """Each metric against the parameter with the most values, with a line for each setting of the others."""
    across, lines = widest_parameter(results) or "", dict[str, list[tuple[float, Scores]]]()
    for each in sorted(results, key=lambda each: each.parameters[across]):
        others = {name: value for name, value in each.parameters.items() if name != across}
        lines.setdefault(label_of(others), []).append((each.parameters[across], each))
    return metric_panels("evaluation/metrics", INTERVALS if results[0].episodes else "Exact figures.", lines, across)


def metric_panels(
    tag: str, caption: str, lines: Mapping[str, Line], across: str, categories: Sequence[str] | None = None
) -> Picture:
    """A panel for each metric. With `categories`, the positions are their numbers."""
    names = list(dict.fromkeys(name for line in lines.values() for _, each in line for name in each.metrics))
    figure, made = panels(len(names), width=3.1 if len(names) > 1 else 5.5, height=3.2)
    ordered = len(lines) > 4  # many lines are mostly the steps of one number
    colours = colormaps["viridis"](np.linspace(0, 0.92, len(lines))) if ordered else colormaps["tab10"](range(4))
    for axes, name in zip(made, names, strict=True):
        for index, (label, line) in enumerate(lines.items()):
            shift = 0.06 * (index - (len(lines) - 1) / 2) * bool(categories)  # so that intervals do not hide each other
            if line:
                _draw(axes, name, [(x + shift, each) for x, each in line], color=colours[index], label=text(label))
        _scale(axes, name, [each for line in lines.values() for _, each in line])
        axes.set_title(text(label_of_metric(name)), fontsize="medium")
        axes.set_xlabel(text(across))
        if categories:
            _name_positions(axes, categories)
    if any(lines):
        columns = min(len(lines), max(int(9 * figure.get_figwidth()) // (max(map(len, lines)) + 4), 1))
        handles = made[0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside upper center", ncols=columns, fontsize="small", frameon=False)
    return picture(tag, caption, figure)


def tolerances(by_parameter: Mapping[str, Tolerance]) -> list[Picture]:
    shown = {name: each for name, each in by_parameter.items() if each.has_effect}
    known = {name for each in shown.values() for name in each.scores[0].metrics}
    pictures = []
    for metric in (name for name in ("success_rate", "cost") if name in known):
        figure, made = panels(len(shown), width=2.9, height=2.4)
        for axes, (name, (nominal, values, scores, works)) in zip(made, shown.items(), strict=True):
            _draw(axes, metric, list(enumerate(scores)))
            _scale(axes, metric, scores)
            axes.axvline(values.index(nominal), color="0.4", linestyle="--", linewidth=1)
            if works is not None:
                axes.axvspan(values.index(works[0]) - 0.3, values.index(works[1]) + 0.3, color="tab:green", alpha=0.12)
            _name_positions(axes, [f"{value:.3g}" for value in values])
            axes.set(xlabel=text(name), ylabel=label_of_metric(metric))
        caption = f"The {label_of_metric(metric)} as each parameter alone leaves its nominal value, which is dashed."
        pictures.append(picture(f"robustness/{metric}", f"{caption} Green is where the controller works.", figure))
    return pictures


def choice_of_alpha(choice: AlphaChoice[Any]) -> Picture:
    figure, (by_alpha, trade) = panels(2, width=5.2, height=3.6)
    results, chosen = choice.rungs, choice.chosen
    for index, plant in enumerate(name for name in chosen.costs if name != NOMINAL):
        costs = [result.costs.get(plant, np.nan) for result in results]
        by_alpha.plot(costs, color="0.75", linewidth=0.7, label=None if index else "each plausible plant")
    nominal, worst = np.array([(result.nominal, result.worst) for result in results]).T
    by_alpha.plot(nominal, "o-", markersize=4, label="nominal")
    by_alpha.plot(worst, "o-", markersize=4, color="tab:red", label="worst case")
    star = {"marker": "*", "markersize": 16, "color": "gold", "markeredgecolor": "black", "linestyle": "none"}
    by_alpha.plot([results.index(chosen)], [chosen.worst], label="chosen", **star)  # type: ignore[arg-type]
    _name_positions(by_alpha, [f"{result.alpha:g}" + "\nfailed" * (result.error is not None) for result in results])
    by_alpha.set(xlabel="alpha", ylabel="cost")
    by_alpha.legend(fontsize="small")

    trade.plot(nominal, worst, "o-", markersize=4, color="0.4", linewidth=0.8)
    trade.plot([chosen.nominal], [chosen.worst], **star)  # type: ignore[arg-type]
    for result in (result for result in results if np.isfinite(result.worst)):
        trade.annotate(
            f"{result.alpha:g}", (result.nominal, result.worst), (5, 4), textcoords="offset points", fontsize=8
        )
    trade.set(xlabel="nominal cost", ylabel="worst-case cost")
    _log_if_steep(by_alpha, "y", np.concatenate([nominal, worst]))
    _log_if_steep(trade, "x", nominal)
    _log_if_steep(trade, "y", worst)
    caption = (
        "The mean cost of each alpha on the model and on the worst of the plausible plants. A star marks the choice."
    )
    return picture("alpha/choice", caption, figure)


def _draw(axes: Axes, metric: str, line: Line, **style: Any) -> None:
    figures = np.array([each.metrics.get(metric) or (None,) * 3 for _, each in line], dtype=float)
    mean, low, high = np.where(np.isfinite(figures), figures, np.nan).T
    margins = np.nan_to_num([mean - low, high - mean]) if np.isfinite(low).any() else None
    axes.errorbar([x for x, _ in line], mean, margins, marker="o", markersize=3.5, elinewidth=0.8, capsize=2, **style)


def _scale(axes: Axes, metric: str, results: Sequence[Scores]) -> None:
    if is_rate(metric):
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        means = np.array([mean for each in results if np.isfinite(mean := each.mean(metric))])
        _log_if_steep(axes, "y", means)
        if len(means) and 0 < means.max() < 1.01 * means.min():  # so that a tiny difference looks it
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])


def _log_if_steep(axes: Axes, axis: str, figures: np.ndarray) -> None:
    finite = figures[np.isfinite(figures)]
    if len(finite) and 0 < _STEEP * finite.min() < finite.max():
        # An interval may reach below zero, so the limits follow the means.
        axes.set(**{f"{axis}scale": "log", f"{axis}lim": (finite.min() / 1.5, finite.max() * 1.5)})
        ticks = getattr(axes, f"{axis}axis")
        ticks.set_major_locator(LogLocator(subs=(1, 2, 5) if finite.max() < 100 * finite.min() else (1,)))
        ticks.set_major_formatter("{x:g}")
        ticks.set_minor_formatter(NullFormatter())


def _name_positions(axes: Axes, names: Sequence[str]) -> None:
    crowded = sum(len(name.partition("\n")[0]) + 1 for name in names) > 9 * axes.figure.bbox.width / 100 / _columns(
        axes
    )
    axes.set_xticks(range(len(names)), list(map(text, names)), rotation=45 * crowded, fontsize="small")
    axes.set_xlim(-0.5, len(names) - 0.5)


def _columns(axes: Axes) -> int:
    grid = axes.get_gridspec()
    return 1 if grid is None else grid.ncols
