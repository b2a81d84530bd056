"""Compare the runs of a sweep in one report."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from lmgtorch.config.settings import Settings
from lmgtorch.errors import FileError, InputError, LmgError
from lmgtorch.evaluation.intervals import Estimate
from lmgtorch.evaluation.scores import Scores, over_seeds, without_unused
from lmgtorch.pipeline.request import Request, StoredRun
from lmgtorch.pipeline.results import Ending, present
from lmgtorch.report.board import Board
from lmgtorch.report.comparison import Group, map_pictures, model_pictures, result_pictures
from lmgtorch.report.findings import Findings
from lmgtorch.report.gallery import Tile
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import score_results
from lmgtorch.runs.files import COMPARISON_PICTURES, METRICS
from lmgtorch.runs.sweep import Member, grouped, read_sweep
from lmgtorch.storage import read_json, write_atomically

_MOST_MAPS = 100
_NOTE = "Means with 95% intervals: over the seeds where there are several, and otherwise over the episodes."

Reopen = Callable[[Path, dict[str, Any]], StoredRun]


class _Run(NamedTuple):
    name: str
    results: list[Scores]
    model_error: Scores | None
    tiles: dict[str, Tile]


def compare(asked: Request, reopen: Reopen, settings: Settings, folder: Path, progress: Progress) -> Ending:
    asked.refuse(("robustness", "export", "table_resolution"), "a sweep; name one of its runs")
    finished, left_out, is_whole = read_sweep(asked.folder)
    planned, groups = grouped(finished), []
    with progress.stage("evaluate", f"Comparing {len(finished)} runs") as show:
        for named, members in planned:
            runs: list[_Run] = []
            for member in members:
                show(f"run {member.name}")
                try:
                    runs.append(_measure(member, asked, reopen, with_maps=not runs and len(planned) <= _MOST_MAPS))
                except LmgError as error:
                    left_out[member.name] = str(error)
            if runs:
                groups.append(_group(named, runs))
    if not groups:
        reasons = [f"{name}: {reason}" for name, reason in reversed(left_out.items())][:3]  # the latest causes
        raise InputError("\n".join([f"the sweep in {asked.folder} has no run to compare", *reasons]))

    count = sum(len(group.runs) for group in groups)
    findings = Findings(
        {"sweep": str(asked.folder), "runs": f"{count} in {len(groups)} groups, {len(left_out)} left out"}
    )
    findings.warnings = [f"Run {name} is left out: {reason}." for name, reason in left_out.items()]
    findings.warnings += ["The sweep has not ended, so some of its jobs may not have started."] * (not is_whole)
    findings.warnings += [f"Maps are drawn for at most {_MOST_MAPS} groups."] * (len(planned) > _MOST_MAPS)
    findings.metrics = {"groups": list(map(_described, groups)), "left_out": left_out}
    rows = [({**group.settings, "seeds": str(len(group.runs))}, each) for group in groups for each in group.results]
    note = _NOTE if any(each.episodes for _, each in rows) else "Exact expectations."
    results = score_results("Results", [each for _, each in rows], note, [named for named, _ in rows])
    with closing(Board(folder)) as board, progress.stage("report", "Writing the report"):
        findings.show("Results by setting", *result_pictures(groups, note))
        findings.show("Models", *model_pictures(groups, "Intervals are over the seeds."))
        findings.show("Controllers, from each group's first seed", *map_pictures(groups))
        _write_pictures(findings, folder)
        return present(folder, board, f"Comparison of {count} runs", findings, results, settings)


def _measure(member: Member, asked: Request, reopen: Reopen, *, with_maps: bool) -> _Run:
    try:
        metrics = read_json(member.folder / METRICS)
        stored = list(map(Scores.from_description, metrics["evaluation"]))
        errors = metrics.get("model", {}).get("held_out_rmse") or {}
        figures: dict[str, Estimate | None] = {
            f"held_out_rmse/{axis}": Estimate(float(error), None, None) for axis, error in errors.items()
        }
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise FileError(f"{member.folder / METRICS} is damaged or missing") from error
    if reason := metrics.get("cannot_predict"):
        raise InputError(f"it cannot predict how its controller does. {reason}")
    model_error = Scores({}, figures) if figures else None
    if asked.repeats_training and not with_maps:
        return _Run(member.name, without_unused(stored), model_error, {})
    run = reopen(member.folder, member.record)
    results = without_unused(stored) if asked.repeats_training else run.scores()
    return _Run(member.name, results, model_error, run.tiles() if with_maps else {})


def _group(named: dict[str, str], runs: Sequence[_Run]) -> Group:
    results = [over_seeds(same_plant) for same_plant in zip(*(run.results for run in runs), strict=False)]
    errors = [run.model_error for run in runs if run.model_error is not None]
    return Group(named, [run.name for run in runs], results, over_seeds(errors) if errors else None, runs[0].tiles)


def _described(group: Group) -> dict[str, Any]:
    return {
        "settings": group.settings,
        "runs": group.runs,
        "evaluation": [each.describe() for each in group.results],
        "model": group.model_error and group.model_error.describe(),
    }


def _write_pictures(findings: Findings, folder: Path) -> None:
    """As files too, for a paper or a talk."""
    names: list[str] = []
    for picture in findings.pictures:
        name = re.sub(r"[^\w.]+", "-", picture.tag.partition("/")[2], flags=re.ASCII).strip("-")[:150]
        name += f"-{len(names)}" * (name in names)
        names.append(name)
        write_atomically(folder / COMPARISON_PICTURES.replace("*", name), picture.content)
    findings.metrics["pictures"] = [COMPARISON_PICTURES.replace("*", name) for name in names]
