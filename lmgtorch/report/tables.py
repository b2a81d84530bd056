"""Results as text, for the page and for the terminal."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lmgtorch.alpha_search import AlphaChoice
from lmgtorch.control.controller import Controller
from lmgtorch.evaluation.coverage import REACH, Coverage
from lmgtorch.evaluation.evaluate import Outcome
from lmgtorch.evaluation.robustness import ALLOWED_COST, KEPT_SUCCESS, Tolerance
from lmgtorch.evaluation.scores import Scores, is_rate, label_of_metric
from lmgtorch.report.findings import Findings, Results

Table = list[list[str]]

_WORTH_A_WARNING = 0.01
_TERMINAL_WIDTH, _TERMINAL_ROWS, _TERMINAL_NOTES = 120, 40, 10


def outcome_results(heading: str, outcomes: Sequence[Outcome]) -> Results:
    count = outcomes[0].episodes
    note = (
        f"{f'Means over {count} episodes, with 95% intervals' if count > 1 else 'One episode'}. "
        "Arrival time counts the successful episodes only. Cost is summed over an episode, and control effort is the "
        "integral of the squared action."
    )
    return score_results(heading, [outcome.scores for outcome in outcomes], note)


def score_results(
    heading: str, results: Sequence[Scores], note: str, settings: Sequence[Mapping[str, str]] | None = None
) -> Results:
    """`settings` are the first cells of each row."""
    rows = [
        {
            **{("setting", name): value for name, value in named.items()},
            **{("parameter", name): f"{value:.12g}" for name, value in each.parameters.items()},
            **{("metric", label_of_metric(name)): _interval(each, name) for name in each.metrics},
        }
        for named, each in zip(settings or [{}] * len(results), results, strict=True)
    ]
    columns = sorted(dict.fromkeys(column for row in rows for column in row), key=lambda each: each[0], reverse=True)
    table = [[name for _, name in columns], *([row.get(column, "") for column in columns] for row in rows)]
    means = [{name: each.mean(name) for name in each.metrics if math.isfinite(each.mean(name))} for each in results]
    return Results(heading, table, note, means)


def tolerance_results(tolerances: Mapping[str, Tolerance]) -> Results:
    rows = [["parameter", "nominal", "tried", "works"]]
    for name, each in tolerances.items():
        first, last = each.values[0], each.values[-1]
        if each.works is None or not each.has_effect:
            works = "nowhere" if each.works is None else "throughout: it has no effect"
        else:
            low, high = each.works
            works = (
                "throughout"
                if each.works == (first, last)
                else f"{low:g} to {high:g}"
                if low < high
                else f"only at {low:g}"
            )
        rows.append([name, f"{each.nominal:g}", f"{first:g} to {last:g}", works])
    by_success = any("success_rate" in each.scores[0].metrics for each in tolerances.values())
    rule = (
        f"{KEPT_SUCCESS:.0%} of its nominal success rate"
        if by_success
        else f"within {ALLOWED_COST} times its nominal cost"
    )
    note = f"One parameter at a time; it works while it keeps {rule}. The true limit lies before the next value tried."
    return Results("Where the controller keeps working", rows, note)


def alpha_results(choice: AlphaChoice[Any]) -> Results:
    rows = [["alpha", "nominal cost", "worst cost", "worst plant", ""]]
    for result in choice.rungs:
        figures = (
            [f"{result.nominal:.4g}", f"{result.worst:.4g}", result.worst_plant]
            if result.worst_plant
            else ["failed", "", ""]
        )
        rows.append([f"{result.alpha:.12g}", *figures, "chosen" * (result.alpha == choice.alpha)])
    return Results("Each alpha on the plausible plants", rows, "Mean episode costs, predicted without the real plant.")


def by_name(figures: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {figure:.3g}" for name, figure in figures.items())


def comparison(outcome: Outcome, reference: Outcome) -> str:
    """The means that matter most, side by side."""
    both = outcome.scores, reference.scores
    return ", ".join(
        f"{label_of_metric(name)} {' against '.join(_interval(each, name).partition(' ')[0] for each in both)}"
        for name in both[0].metrics
        if name in ("episode_return", "success_rate", "forbidden_rate", "cost")
    )


def coverage_warnings(coverage: Coverage, *, from_log: bool, has_grid: bool) -> list[str]:
    remedy = "A log that goes there" if from_log else "More data.steps or data.rounds"
    warnings = [
        f"The controller leaves the declared range of {name} on {max(share, 0.001):.1%} of its steps. "
        "It plans as if the state stopped at the edge; widen the range."
        for name, share in coverage.outside_ranges.items()
        if has_grid
    ]
    if (coverage.outside_data or 0) > _WORTH_A_WARNING:
        warnings.append(
            f"The controller leaves the data on {coverage.outside_data:.0%} of its steps (by over {REACH:.0%} of the "
            f"ranges), where the model extrapolates. {remedy} would cover them."
        )
    return warnings


def summary(title: str, findings: Findings, results: Results) -> str:
    parts = [f"{title}\n{_as_text([list(fact) for fact in findings.facts.items()])}"]
    parts += map(_for_terminal, [*findings.tables, results])
    parts += [f"Note: {warning}" for warning in findings.warnings[:_TERMINAL_NOTES]]
    if (more := len(findings.warnings) - _TERMINAL_NOTES) > 0:
        parts.append(f"The report has {more} more notes.")
    return "\n\n".join(parts)


def _for_terminal(results: Results) -> str:
    table, hidden = results.table[: _TERMINAL_ROWS + 1], len(results.table) - _TERMINAL_ROWS - 1
    if len(table) == 2 or len(_as_text(table).splitlines()[0]) > _TERMINAL_WIDTH >= 28 * len(table):
        table = [list(column) for column in zip(*table, strict=True)]
    more = f" The report has {hidden} more rows." * (hidden > 0)
    return f"{results.heading}\n{_as_text(table)}\n({results.note.partition('. ')[0].rstrip('.')}.{more})"


def controller_facts(controller: Controller) -> dict[str, str]:
    game, found = controller.game, controller.diagnostics
    horizon_detail = {
        "average cost": f"; the game's rho is {controller.average_cost / controller.system.dt:.4g} per second",
        "discounted": f" by {game.discount:g}",
        "first exit": "",
    }[found.horizon]
    if found.cut_at is not None:
        reason = " since some states have no way back" * bool(controller.value_function.resolution)
        horizon_detail += f", looking {found.cut_at:,} steps ahead{reason}"
    solver = f"{found.solver}, " * bool(found.solver) + controller.value_function.description
    solver += f", {found.steps:,} steps" * bool(found.steps)
    if found.residual is not None:
        solver += f", residual between nodes {found.residual:.2%} of the largest cost"
    if found.remedies:
        solver += f". The first answer did worse in the check, so this one uses {' and '.join(found.remedies)}"
    facts = {
        "game": f"alpha = {game.alpha:g}, temperature = {game.temperature:.3g}, {found.horizon}{horizon_detail}",
        "solver": solver,
        "policy": controller.policy.description,
    }
    if controller.tracking is not None and controller.tracking.is_tuned:
        gentler = ". The best one failed the check, so this one is gentler" * bool(found.remedies)
        facts = {"policy": f"a tuned loop, on which alpha has no effect{gentler}: {controller.policy.description}"}
    if found.working_share is not None:
        facts["check"] = f"on the model it works from {found.working_share:.0%} of {found.starts}"
    elif found.reaches_goal is not None:
        facts["check"] = f"on the model it reaches the goal from {found.reaches_goal:.0%} of the states"
    if (found.settling_steps or 0) > (found.rollout_steps or 0):
        facts["check"] += f", and takes up to about {found.settling_steps:,} steps to settle"
    if found.cost is not None:
        facts["check"] += f"; {found.rollout_steps:,} steps from there cost {found.cost:.4g}"
    if found.idle_cost is not None:
        facts["check"] += f", against {found.idle_cost:.4g} for a constant action"
    if found.member_shares:
        facts["check"] += (
            f"; on the members, it works from {', '.join(f'{share:.0%}' for share in found.member_shares)}"
        )
    if (tracking := controller.tracking) is not None and tracking.removes_offset:
        facts["policy"] += ", with an observer that removes offset"
    return facts


def _as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in table
    )


def _interval(scores: Scores, metric: str) -> str:
    estimate = scores.metrics[metric]
    if estimate is None or math.isnan(estimate.mean):
        return "none" if scores.episodes else "inf or unknown" if estimate is None else "unknown"
    style = ".1%" if is_rate(metric) else "#.4g" if scores.episodes else ".6g"
    mean, *ends = (format(number, style).removesuffix(".") for number in estimate if number is not None)
    return f"{mean} [{', '.join(ends)}]" if ends else mean
