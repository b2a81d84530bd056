"""The pictures and tables that compare a sweep's groups of runs.

The first setting, α if it was swept, gives the lines or the horizontal axis. Further ones get a picture each.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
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
    alike: dict[tuple[str, ...], list[Group]] = {}
    for group in groups:
        alike.setdefault(tuple(group.results[0].parameters), []).append(group)
    kinds = [f"results{f' by {names}' * (len(alike) > 1)}" for names in map(", ".join, alike)]
    return [picture for kind, part in zip(kinds, alike.values(), strict=True) for picture in _results(kind, part, note)]


def _results(kind: str, groups: Sequence[Group], note: str) -> list[Picture]:
    """For groups that were tested with the same parameters varied."""
    across = widest_parameter([each for group in groups for each in group.results])
    points = []
    for group in groups:
        for each in group.results:
            others = {name: f"{value:.12g}" for name, value in each.parameters.items() if name != across}
            points.append((group.settings | others, each))
    if across is None:
        return _by_settings(kind, note, points)
    pictures, facets = [], _split(points, keep=1)
    labels = _labels(facets, 0)
    for facet, members in facets.items():
        lines: dict[str, list[tuple[float, Scores]]] = {label: [] for label in labels}
        for named, each in sorted(members, key=lambda point: point[1].parameters[across]):
            lines[_label(named)].append((each.parameters[across], each))
        pictures.append(metric_panels(*_names(kind, facet, note), lines, across))
    return pictures


def model_pictures(groups: Sequence[Group], note: str) -> list[Picture]:
    """Against the settings that change the model's error. α and the solver mostly do not."""
    points = [(group.settings, group.model_error) for group in groups if group.model_error is not None]
    for name in [name for name in groups[0].settings if name != "model"]:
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
            rows, columns = map(_in_order, zip(*placed, strict=True))
            pictures.append(gallery(*_names(kind, facet, next(iter(placed.values())).caption), rows, columns, placed))
    return pictures


def _by_settings(kind: str, note: str, points: Sequence[tuple[Named, Scores]]) -> list[Picture]:
    across = next(iter(points[0][0]), "")
    categories = _in_order(named.get(across, "all runs") for named, _ in points)
    pictures, facets = [], _split(points, keep=2)
    labels = _labels(facets, 1)
    for facet, members in facets.items():
        lines: dict[str, list[tuple[float, Scores]]] = {label: [] for label in labels}
        placed = [(categories.index(named.get(across, "all runs")), named, each) for named, each in members]
        for position, named, each in sorted(placed, key=lambda point: point[0]):
            lines[_label(named, 1)].append((position, each))
        pictures.append(metric_panels(*_names(kind, facet, note), lines, across, categories))
    return pictures


def _split(points: Sequence[tuple[Named, Item]], keep: int) -> dict[str, list[tuple[Named, Item]]]:
    """By the settings after the first few, which each point keeps."""
    facets: dict[str, list[tuple[Named, Item]]] = {}
    for named, item in points:
        pairs = list(named.items())
        facets.setdefault(_label(dict(pairs[keep:])), []).append((dict(pairs[:keep]), item))
    return facets


def _labels(facets: Mapping[str, Sequence[tuple[Named, Item]]], setting: int) -> list[str]:
    """Those of all pictures, so that a line keeps its colour where another is missing."""
    return _in_order(_label(named, setting) for members in facets.values() for named, _ in members)


def _in_order(labels: Iterable[str]) -> list[str]:
    """Those that end in a number by its size, then the others as they came."""

    def size(label: str) -> float:
        try:
            return float(label.rpartition(" ")[2])
        except ValueError:
            return math.inf

    return sorted(dict.fromkeys(labels), key=size)


def _label(named: Named, only: int | None = None) -> str:
    return ", ".join(f"{name} = {value}" for index, (name, value) in enumerate(named.items()) if only in (None, index))


def _names(kind: str, facet: str, caption: str) -> tuple[str, str]:
    return f"comparison/{kind}/{facet}".rstrip("/"), f"With {facet}. {caption}" if facet else caption
