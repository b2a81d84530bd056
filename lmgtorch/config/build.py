"""Turn the `task`, `model` and `solver` groups into the library's objects."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from lmgtorch import checks, dynamics, objectives, plants, seeds
from lmgtorch.config.settings import TARGET, Settings, call, make
from lmgtorch.dynamics import Descent
from lmgtorch.dynamics.frozen import Model
from lmgtorch.errors import InputError
from lmgtorch.evaluation.gridworld import GridTask
from lmgtorch.evaluation.trial import DEFAULT_STEPS, Trial
from lmgtorch.plants import Plant
from lmgtorch.plants.variations import UncertaintySet
from lmgtorch.solvers import SOLVERS, Solver
from lmgtorch.space import Space
from lmgtorch.task import System, Task

_PLANTS: dict[str, Callable[..., Plant]] = {**plants.SIMULATORS, "gymnasium": plants.Gymnasium, "tclab": plants.TCLab}
_MODELS: dict[str, Callable[..., Model]] = {"auto": dynamics.NRBF, **dynamics.LEARNED, "exact": dynamics.Exact}


class Setup(NamedTuple):
    name: str
    task: Task
    plant: Plant | None
    trial: Trial
    log: Settings
    """How to read its logs."""
    plausible: UncertaintySet | None
    cannot_predict: str | None = None
    """Why results on the plant, which is then a surrogate, are not to be believed."""

    def required_plant(self) -> Plant:
        if self.plant is None:
            raise InputError("the task has no plant; give it one, or learn a model from a log with data.path")
        return self.plant


def setup(settings: object) -> Setup:
    return call("task", _setup, settings)


def grid_task(settings: Settings) -> GridTask:
    return call("task", GridTask, {key: value for key, value in settings.items() if key != "kind"})


def solver(settings: Settings) -> Solver:
    made = make("solver", SOLVERS, settings)
    if not isinstance(made, Solver):
        raise InputError(f"solver must give an instance of lmg.solvers.Solver, not a {type(made).__name__}")
    return made


def model(settings: Settings, setup: Setup, seed: int) -> tuple[Model, Descent | None]:
    """The model before it is fitted and, for a user's module, how to train it."""
    descent = None
    if isinstance(settings, Mapping) and TARGET in settings:
        descent = call("model.training", Descent, settings.get("training", {}))
        settings = {name: value for name, value in settings.items() if name != "training"}
    context: dict[str, object] = {"task": setup.task.system, "dt": setup.task.dt}
    if descent is None and isinstance(settings, Mapping) and settings.get("name") == "exact":
        context["plant"] = setup.required_plant()  # no other model may see it
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seeds.stream(seed, "initial weights"))
        return make("model", _MODELS, settings, function_is_result=True, extra=None, **context), descent


def _setup(
    state: Settings,
    action: Settings,
    dt: float,
    cost: Settings,
    plant: Settings | None = None,
    trial: Settings | None = None,
    log: Settings | None = None,
    plausible: UncertaintySet | None = None,
    name: str | None = None,
    kind: str = "continuous",
    action_cost: Settings | None = None,
    goal: Settings | None = None,
    forbidden: Settings | None = None,
    penalty: float = Task.penalty,
    discount: float | None = None,
    temperature: float | None = None,
    setpoint: Settings | None = None,
    exogenous: Settings | None = None,
) -> Setup:
    given = {"state": state, "action": action, "setpoint": setpoint, "exogenous": exogenous}
    spaces = {key: Space.from_description(each) for key, each in given.items() if each or key in ("state", "action")}
    system = System(**spaces, dt=dt)

    def function(key: str, table: Mapping[str, Any], settings: Settings | None, space: Space = system.state) -> Any:
        if settings is None:
            return None
        if isinstance(settings, list) and settings and table is objectives.COSTS:
            terms = [function(key, table, term, space) for term in settings]
            return lambda x: sum(checks.call_with_shape(f"a term of task.{key}", term, (len(x),), x) for term in terms)
        return make(f"task.{key}", table, settings, function_is_result=True, space=space, dt=system.dt)

    task = Task(
        **spaces,
        dt=system.dt,
        cost=function("cost", objectives.COSTS, cost),
        action_cost=function("action_cost", objectives.COSTS, action_cost, system.action),
        goal=function("goal", objectives.REGIONS, goal),
        forbidden=function("forbidden", objectives.REGIONS, forbidden),
        penalty=penalty,
        discount=discount,
        temperature=temperature,
    )
    trial = {"steps": DEFAULT_STEPS} if trial is None else trial
    if not isinstance(trial, Mapping):
        raise InputError(f"task.trial must be a mapping of settings, not {trial!r}")
    regions = {
        key: function(f"trial.{key}", objectives.REGIONS, trial[key]) for key in ("success", "within") if key in trial
    }
    rules = {key: value for key, value in trial.items() if key not in regions}
    if TARGET in trial:
        made_trial = make("task.trial", {}, rules, extra=regions, task=task)
    else:
        made_trial = call("task.trial", Trial, {**rules, **regions})
    made_plant = None if plant is None else make("task.plant", _PLANTS, plant, task=task, dt=task.dt)
    if plant is not None and not isinstance(made_plant, Plant):
        raise InputError(f"task.plant must give an instance of lmg.plants.Simulator, not a {type(made_plant).__name__}")
    if not isinstance(made_trial, Trial):
        raise InputError(f"task.trial must give an instance of lmg.Trial, not a {type(made_trial).__name__}")
    made_trial.starts(task.state, 0)  # so that a mistake there is found before training, not after
    return Setup(str(name or "the task"), task, made_plant, made_trial, {} if log is None else log, plausible)
