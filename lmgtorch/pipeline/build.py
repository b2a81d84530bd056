"""Turn plain settings, from a configuration or a stored run, into the library's objects.

Built-ins are named through fixed tables, so settings from someone else's run can run no code.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from torch import nn

from lmgtorch import dynamics, objectives, plants
from lmgtorch.errors import InputError
from lmgtorch.evaluation.trial import Trial
from lmgtorch.plants import Plant
from lmgtorch.space import Space
from lmgtorch.task import System, Task

Settings = Mapping[str, Any]
Built = TypeVar("Built")


class Setup(NamedTuple):
    name: str
    task: Task
    plant: Plant
    trial: Trial


def setup(settings: object) -> Setup:
    """From the `task` group."""
    return call("task", _setup, settings)


def model(settings: object, setup: Setup) -> nn.Module:
    """From the `model` group; not yet fitted."""
    table: dict[str, Callable[..., nn.Module]] = {**dynamics.LEARNED, "exact": dynamics.Exact}
    return _named("model", table, settings, task=setup.task, plant=setup.plant)


def call(key: str, function: Callable[..., Built], settings: object, /, **context: object) -> Built:
    """Call with the settings as keyword arguments, plus those parts of the context that the function asks for."""
    if not isinstance(settings, Mapping):
        raise InputError(f"{key} must be a mapping of settings, not {settings!r}")
    parameters = inspect.signature(function).parameters
    known = [name for name in parameters if name not in context]
    if unknown := [name for name in settings if name not in known]:
        raise InputError(f"{key}.{unknown[0]} does not apply; {key} takes {', '.join(known) or 'no settings'}")
    if missing := [
        name for name in known if name not in settings and parameters[name].default is inspect.Parameter.empty
    ]:
        raise InputError(f"{key}.{missing[0]} is missing")
    return function(**settings, **{name: value for name, value in context.items() if name in parameters})


def _named(key: str, table: Mapping[str, Callable[..., Built]], settings: object, /, **context: object) -> Built:
    name = settings.get("name") if isinstance(settings, Mapping) else None
    if not isinstance(settings, Mapping) or not isinstance(name, str) or name not in table:
        raise InputError(f"{key}.name must be one of {', '.join(table)}, not {name!r}")
    return call(
        key, table[name], {setting: value for setting, value in settings.items() if setting != "name"}, **context
    )


def _setup(
    name: str,
    state: Settings,
    action: Settings,
    dt: float,
    cost: Settings,
    plant: Settings,
    trial: Settings,
    goal: Settings | None = None,
    discount: float | None = None,
    temperature: float = 1.0,
) -> Setup:
    system = System(state=Space.from_description(state), action=Space.from_description(action), dt=dt)
    context = {"state": system.state, "dt": system.dt}

    def region(key: str, settings: Settings) -> objectives.Near:
        return _named(key, objectives.REGIONS, settings, **context)

    def make_trial(success: Settings, steps: int, episodes: int = Trial.episodes) -> Trial:
        return Trial(region("task.trial.success", success), steps, episodes)

    task = Task(
        state=system.state,
        action=system.action,
        dt=system.dt,
        cost=_named("task.cost", objectives.COSTS, cost, **context),
        goal=None if goal is None else region("task.goal", goal),
        discount=discount,
        temperature=temperature,
    )
    return Setup(
        str(name), task, _named("task.plant", plants.BUILT_IN, plant, **context), call("task.trial", make_trial, trial)
    )
