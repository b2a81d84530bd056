"""The pictures and tables that compare a sweep's groups of runs.

The first setting, α if it was swept, gives the lines or the horizontal axis. Further ones get a picture each.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from lmgtorch.evaluation.scores import Scores
from lmgtorch.report.canvas import Picture
from lmgtorch.report.gallery import Tile, gallery
from lmgtorch.report.scores import metric_panels, widest_parameter

Named = Mapping[str, str]
Item = TypeVar("Item")


class Group(NamedTuple):
    """Runs that differ only in their seed."""

    settings: dict[str, str]
    runs: list[str]
    results: list[Scores]
    model_error: Scores | None
    tiles: Mapping[str, Tile]


def result_pictures(groups: Sequence[Group], note: str) -> list[Picture]:
    across = widest_parameter([each for group in groups for each in group.results])
    points = []
    for group in groups:
        for each in group.results:
            others = {name: f"{value:g}" for name, value in each.parameters.items() if name != across}
            points.append((group.settings | others, each))
    if across is None:
        return _by_settings("results", note, points)
    pictures = []
    for facet, members in _split(points, keep=1).items():
        lines: dict[str, list[tuple[float, Scores]]] = {}
        for named, each in sorted(members, key=lambda point: point[1].parameters.get(across, 0)):
            if across in each.parameters:
                lines.setdefault(_label(named), []).append((each.parameters[across], each))
        ordered = {label: lines[label] for named, _ in members if (label := _label(named)) in lines}
        if ordered:
            pictures.append(metric_panels(*_names("results", facet, note), ordered, across))
    return pictures


def model_pictures(groups: Sequence[Group], note: str) -> list[Picture]:
    """Against the settings that change the model's error. α and the solver mostly do not."""
    points = [(group.settings, group.model_error) for group in groups if group.model_error is not None]
    for name in reversed(list(groups[0].settings)):
        without = [({key: value for key, value in named.items() if key != name}, each) for named, each in points]
        distinct = {_label(named): (named, each) for named, each in without}
        if all(each == distinct[_label(named)][1] for named, each in without):
            points = list(distinct.values())
    return _by_settings("models", f"Each model's one-step error on held-out data. {note}", points) if points else []


def map_pictures(groups: Sequence[Group]) -> list[Picture]:
    pictures = []
    for facet, members in _split([(group.settings, group.tiles) for group in groups], keep=2).items():
        for kind in dict.fromkeys(kind for _, tiles in members for kind in tiles):
            placed = {(_label(named, 1), _label(named, 0)): tiles[kind] for named, tiles in members if kind in tiles}
            pictures.append(gallery(*_names(kind, facet, next(iter(placed.values())).caption), placed))
    return pictures


def _by_settings(kind: str, note: str, points: Sequence[tuple[Named, Scores]]) -> list[Picture]:
    across = next(iter(points[0][0]), "")
    categories = list(dict.fromkeys(named.get(across, "all runs") for named, _ in points))
    pictures = []
    for facet, members in _split(points, keep=2).items():
        lines: dict[str, list[tuple[float, Scores]]] = {}
        for named, each in members:
            lines.setdefault(_label(named, 1), []).append((categories.index(named.get(across, "all runs")), each))
        pictures.append(metric_panels(*_names(kind, facet, note), lines, across, categories))
    return pictures


def _split(points: Sequence[tuple[Named, Item]], keep: int) -> dict[str, list[tuple[Named, Item]]]:
    """By the settings after the first few, which each point keeps."""
    facets: dict[str, list[tuple[Named, Item]]] = {}
    for named, item in points:
        pairs = list(named.items())
        facets.setdefault(_label(dict(pairs[keep:])), []).append((dict(pairs[:keep]), item))
    return facets


def _label(named: Named, only: int | None = None) -> str:
    return ", ".join(f"{name} = {value}" for index, (name, value) in enumerate(named.items()) if only in (None, index))


def _names(kind: str, facet: str, caption: str) -> tuple[str, str]:
    return f"comparison/{kind}/{facet}".rstrip("/"), f"With {facet}. {caption}" if facet else caption
