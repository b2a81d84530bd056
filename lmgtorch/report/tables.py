"""Results as text, for the page and for the terminal."""

from collections.abc import Mapping, Sequence

from lmgtorch.control.controller import Controller
from lmgtorch.evaluation.coverage import REACH, Coverage
from lmgtorch.evaluation.evaluate import Metric, Outcome
from lmgtorch.report.findings import Findings, Results

Table = list[list[str]]

_WORTH_A_WARNING = 0.01
_TERMINAL_WIDTH = 120


def outcome_results(heading: str, outcomes: Sequence[Outcome]) -> Results:
    header = [*outcomes[0].parameters, *(metric.label for metric in outcomes[0].metrics().values())]
    rows = [
        [*(f"{value:g}" for value in outcome.parameters.values()), *map(_interval, outcome.metrics().values())]
        for outcome in outcomes
    ]
    count = outcomes[0].episodes
    note = (
        f"{f'Means over {count} episodes, with 95% intervals' if count > 1 else 'One episode'}. "
        "Arrival time counts the successful episodes only. Cost is summed over an episode, and control effort is the "
        "integral of the squared action."
    )
    means = [{name: figure.mean for name, (_, figure, _) in each.metrics().items() if figure} for each in outcomes]
    return Results(heading, [header, *rows], note, means)


def by_name(figures: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {figure:.3g}" for name, figure in figures.items())


def comparison(outcome: Outcome, reference: Outcome) -> str:
    """The means that matter most, side by side."""
    pairs = zip(outcome.metrics().items(), reference.metrics().values(), strict=True)
    return ", ".join(
        f"{metric.label} {' against '.join(_interval(each).partition(' ')[0] for each in (metric, other))}"
        for (name, metric), other in pairs
        if name in ("success_rate", "forbidden_rate", "cost")
    )


def coverage_warnings(coverage: Coverage, *, from_log: bool) -> list[str]:
    remedy = "A log that goes there" if from_log else "More data.steps or data.rounds"
    warnings = [
        f"The controller leaves the declared range of {name} on {share:.1%} of its steps. "
        "It plans as if the state stopped at the edge; widen the range."
        for name, share in coverage.outside_ranges.items()
    ]
    if (coverage.outside_data or 0) > _WORTH_A_WARNING:
        warnings.append(
            f"The controller leaves the data on {coverage.outside_data:.0%} of its steps (by over {REACH:.0%} of the "
            f"ranges), where the model extrapolates. {remedy} would cover them."
        )
    return warnings


def summary(title: str, findings: Findings, results: Results) -> str:
    table = results.table
    if len(table) == 2 or len(_as_text(table).splitlines()[0]) > _TERMINAL_WIDTH >= 28 * len(table):
        table = [list(column) for column in zip(*table, strict=True)]
    parts = [
        f"{title}\n{_as_text([list(fact) for fact in findings.facts.items()])}",
        f"{results.heading}\n{_as_text(table)}\n({results.note.partition('. ')[0]}.)",
    ]
    return "\n\n".join([*parts, *(f"Note: {warning}" for warning in findings.warnings)])


def controller_facts(controller: Controller) -> dict[str, str]:
    game, (horizon, steps, residual, cut_at, reaches_goal) = controller.game, controller.diagnostics
    horizon_detail = {
        "average cost": f" {controller.average_cost / controller.system.dt:.4g} per second",
        "discounted": f" by {game.discount:g}",
        "first exit": "",
    }[horizon]
    if cut_at is not None:
        horizon_detail += f", looking {cut_at:,} steps ahead since some states have no way back"
    if reaches_goal is not None:
        horizon_detail += f"; on the model it reaches the goal from {reaches_goal:.0%} of the states"
    return {
        "game": f"alpha = {game.alpha:g}, temperature = {game.temperature:.3g}, {horizon}{horizon_detail}",
        "solver": f"{controller.basis}, {steps} steps, residual between nodes {residual:.2%} of the largest cost",
    }


def _as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in table
    )


def _interval(metric: Metric) -> str:
    estimate, style = metric.estimate, ".1%" if metric.is_rate else "#.4g"
    if estimate is None:
        return "none"
    mean, *ends = (format(number, style).removesuffix(".") for number in estimate if number is not None)
    return f"{mean} [{', '.join(ends)}]" if ends else mean
