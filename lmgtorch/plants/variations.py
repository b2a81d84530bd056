"""From a user's parameters and values to the plants to try."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.plants.base import Plant, checked_reset
from lmgtorch.plants.environment import Gymnasium
from lmgtorch.task import System

Vary = Mapping[str, float | Iterable[float]]
UncertaintySet = Vary | Sequence[Vary]
Changes = dict[str, float]

_PROBE_STEPS = 100


class Variation(NamedTuple):
    """A plant is made from this only when its turn comes, since one may hold a hundred environments."""

    plant: Plant
    changes: Changes


def variations_of(plant: Plant, changes: Sequence[Changes]) -> list[Variation]:
    for each in changes:
        plant.varied(each)  # so that a bad name or value is found before any episode runs
    return [Variation(plant, each) for each in changes]


def values_of(vary: Vary | None) -> dict[str, list[float]]:
    if not isinstance(vary, Mapping | None):
        raise InputError(f"vary maps parameters to their values, such as {{mass: [1, 1.5, 2]}}, not {vary!r}")
    values = {}
    for name, given in (vary or {}).items():
        listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not listed:
            raise InputError(f"vary lists no value for {name}")
        values[name] = list(dict.fromkeys(checks.finite(f"each value of {name}", value) for value in listed))
    return values


def combinations(vary: Vary | None) -> list[Changes]:
    values = values_of(vary)
    return [dict(zip(values, combination, strict=True)) for combination in itertools.product(*values.values())]


def one_at_a_time(vary: Vary | None) -> list[Changes]:
    return [{name: value} for name, values in values_of(vary).items() for value in values]


def alone_or_crossed(uncertainty: UncertaintySet | None) -> list[Changes]:
    """Each value of a mapping alone; or every combination within each mapping of a list."""
    if isinstance(uncertainty, Sequence) and not isinstance(uncertainty, str):
        return [each for mapping in uncertainty for each in combinations(mapping)]
    return one_at_a_time(uncertainty)


def scaled_parameters(plant: Plant, system: System, factors: Sequence[float]) -> dict[str, list[float]]:
    """Each parameter times the factors, without the values that the plant refuses, such as half of an odd count.

    An environment's attributes also hold its rules, such as where it terminates. Only those that move it are varied.
    """
    values: dict[str, list[float]] = {}
    steps = _PROBE_STEPS if isinstance(plant, Gymnasium) else 1
    actions = system.random_actions(steps, torch.Generator().manual_seed(0))

    def path(changes: Changes) -> list[Tensor]:
        varied, states = plant.varied(changes), []
        checked_reset(varied, system, 1, 0)
        for action in actions.split(1):
            states.append((step := varied.step(action.clone(), torch.ones(1, dtype=torch.bool))).state.clone())
            if step.ended is not None and step.ended.any():
                break
        return states

    usual = path({}) if isinstance(plant, Gymnasium) else None
    for name, nominal in plant.parameters().items():
        paths = {}
        for factor in factors if nominal and math.isfinite(nominal) else ():
            with suppress(ValueError, TypeError, AssertionError):
                value = float(f"{nominal * factor:.12g}")
                paths[value] = path({name: value})
        if paths and (usual is None or not all(all(map(torch.equal, each, usual)) for each in paths.values())):
            values[name] = [*paths]
    return values


def label_of(changes: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:.12g}" for name, value in changes.items())
