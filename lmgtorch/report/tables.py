"""Results as text, for the page and for the terminal."""

from collections.abc import Mapping, Sequence

from lmgtorch.control.controller import Controller
from lmgtorch.evaluation.coverage import REACH, Coverage
from lmgtorch.evaluation.evaluate import Metric, Outcome

Table = list[list[str]]

_WORTH_A_WARNING = 0.01
_TERMINAL_WIDTH = 120


def outcome_table(outcomes: Sequence[Outcome]) -> Table:
    """A header, then a row for each plant."""
    header = [*outcomes[0].parameters, *(metric.label for metric in outcomes[0].metrics().values())]
    rows = [
        [*(f"{value:g}" for value in outcome.parameters.values()), *map(_interval, outcome.metrics().values())]
        for outcome in outcomes
    ]
    return [header, *rows]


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


def summary(
    title: str, facts: Mapping[str, str], heading: str, outcomes: Sequence[Outcome], warnings: Sequence[str]
) -> str:
    table = outcome_table(outcomes)
    if len(outcomes) == 1 or len(_as_text(table).splitlines()[0]) > _TERMINAL_WIDTH >= 28 * len(table):
        table = [list(column) for column in zip(*table, strict=True)]
    count = outcomes[0].episodes
    footnote = f"(means over {count} episodes, with 95% intervals)" if count > 1 else "(one episode)"
    parts = [
        f"{title}\n{_as_text([list(fact) for fact in facts.items()])}",
        f"{heading}\n{_as_text(table)}\n{footnote}",
    ]
    return "\n\n".join([*parts, *(f"Note: {warning}" for warning in warnings)])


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
