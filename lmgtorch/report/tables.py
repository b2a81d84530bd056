"""Results as text, for the page and for the terminal."""

from collections.abc import Sequence

from lmgtorch.control.controller import Controller
from lmgtorch.evaluation.evaluate import METRICS, Outcome
from lmgtorch.evaluation.intervals import Estimate

Table = list[list[str]]


def outcome_table(outcomes: Sequence[Outcome]) -> Table:
    """A header, then a row for each plant."""
    rows = [
        [f"{value:g}" for value in outcome.parameters.values()]
        + [
            _interval(estimate, ".1%" if name == "success_rate" else "#.4g")
            for name, estimate in outcome.metrics().items()
        ]
        for outcome in outcomes
    ]
    return [[*outcomes[0].parameters, *METRICS.values()], *rows]


def controller_facts(controller: Controller) -> dict[str, str]:
    game, (horizon, steps, residual) = controller.game, controller.diagnostics
    horizon_detail = {
        "average cost": f" {controller.average_cost / controller.system.dt:.4g} per second",
        "discounted": f" by {game.discount:g}",
        "first exit": "",
    }[horizon]
    return {
        "game": f"alpha = {game.alpha:g}, temperature = {game.temperature:g}, {horizon}{horizon_detail}",
        "solver": f"{controller.basis}, {steps} steps, residual between nodes {residual:.2%} of the largest cost",
    }


def as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in table
    )


def _interval(estimate: Estimate | None, style: str) -> str:
    if estimate is None:
        return "none"
    mean, *ends = (format(number, style).removesuffix(".") for number in estimate if number is not None)
    return f"{mean} [{', '.join(ends)}]" if ends else mean
