"""Turn the `task`, `model` and `solver` groups into the library's objects."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lmgtorch import checks, dynamics, objectives, plants, seeds
from lmgtorch.config.settings import TARGET, Settings, call, code_named_in, make
from lmgtorch.dynamics import Descent
from lmgtorch.dynamics.frozen import Model, Models
from lmgtorch.dynamics.weights import load_weights
from lmgtorch.environments.objective import Objective
from lmgtorch.environments.study import is_learned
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


def setup(settings: object, objective: Objective | None = None) -> Setup:
    """`objective` gives whatever the settings name as learned."""
    return call("task", _setup, settings, objective=objective)


def grid_task(settings: Settings) -> GridTask:
    return call("task", GridTask, {key: value for key, value in settings.items() if key != "kind"})


def solver(settings: Settings) -> Solver:
    made = make("solver", SOLVERS, settings)
    if not isinstance(made, Solver):
        raise InputError(f"solver must give an instance of lmg.solvers.Solver, not a {type(made).__name__}")
    return made


def model(settings: Settings, setup: Setup, seed: int, *, untrained: bool = False) -> Models:
    """The model before it is fitted. `untrained` leaves out any file of weights."""
    if not isinstance(settings, Mapping):
        raise InputError(f"model must be a mapping with a name ({', '.join(_MODELS)}) or a {TARGET}, not {settings!r}")
    is_own = TARGET in settings
    if settings.get("name") == "list" and not is_own:
        if not isinstance(members := settings.get("members"), list):
            raise InputError(f"model.members must be a list of models, such as [{{name: mlp}}], not {members!r}")
        seeded = ((each, seeds.stream(seed, f"member {index}")) for index, each in enumerate(members))
        return [_member(each, model(each, setup, own, untrained=untrained)) for each, own in seeded]
    own = {name: value for name, value in settings.items() if name not in ("from_run", *["training"] * is_own)}
    context: dict[str, object] = {"task": setup.task.system, "dt": setup.task.dt}
    if not is_own and settings.get("name") == "exact":
        context["plant"] = setup.required_plant()  # no other model may see it
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seeds.stream(seed, "initial weights"))
        made: Model = make("model", _MODELS, own, function_is_result=True, extra=None, **context)
    if is_own and not untrained and (weights := _training(settings).get("weights")) is not None:
        load_weights(made, Path(str(weights)).expanduser())
    return made


def _member(settings: Settings, made: Any) -> Any:
    training = {key: each for key, each in _training(settings).items() if key != "weights"}
    if training == {"steps": 0} and isinstance(made, torch.nn.Module) and not hasattr(made, "fit"):
        return made.requires_grad_(False)
    if training:
        raise InputError(
            "a member's training takes only weights and, unless it has its own fit, steps: 0; "
            "model.training holds the settings for all members"
        )
    return made


def descent(settings: Settings) -> Descent | None:
    """How to train a user's module."""
    if not has_own_code(settings):
        return None
    return call("model.training", Descent, {key: each for key, each in _training(settings).items() if key != "weights"})


def may_be_own(model: Settings) -> bool:
    """Whether a controller file may be unable to rebuild it. The plant of an exact model may be the user's."""
    members = model["members"] if model.get("name") == "list" else [model]
    return has_own_code(model) or (
        any(each.get("name") == "exact" for each in members) and model.get("from_run") is None
    )


def has_own_code(model: object) -> bool:
    return any(code_named_in(model))


def _training(model: Settings) -> Settings:
    if not isinstance(training := model.get("training", {}), Mapping):
        raise InputError(f"model.training must be a mapping of settings, not {training!r}")
    return training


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
    episode_steps: int | None = None,
    objective: Objective | None = None,
) -> Setup:
    given = {"state": state, "action": action, "setpoint": setpoint, "exogenous": exogenous}
    spaces = {key: Space.from_description(each) for key, each in given.items() if each or key in ("state", "action")}
    system = System(**spaces, dt=dt)

    def function(key: str, table: Mapping[str, Any], settings: Settings | None, space: Space = system.state) -> Any:
        if settings is None:
            return None
        if is_learned(settings):
            return _learned_part(key, settings, objective)
        if isinstance(settings, list) and settings and table is objectives.COSTS:
            return _summed(key, system, [function(key, table, term, space) for term in settings])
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
        episode_steps=episode_steps,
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


def _summed(key: str, system: System, terms: list[Callable[..., Tensor]]) -> Callable[..., Tensor]:
    def total(x: Tensor, u: Tensor | None) -> Any:
        name, inputs = f"a term of task.{key}", [x] if u is None else [x, u]
        return sum(checks.call_with_shape(name, term, (len(x),), *inputs[: 1 + joint]) for term, joint in pairs)

    pairs = [(term, system.takes_action(term)) for term in terms]
    return total if any(joint for _, joint in pairs) else lambda x: total(x, None)


def _learned_part(key: str, settings: Settings, objective: Objective | None) -> Callable[..., Tensor] | None:
    if objective is None or key not in ("cost", "action_cost", "goal"):
        raise InputError(f"task.{key} cannot be learned: only a Gymnasium task's cost, action_cost and goal can be")
    if unknown := settings.keys() - {"name", *["termination"] * (key == "cost")}:
        raise InputError(f"task.{key}.{min(unknown)} does not apply to a learned {key}")
    if key == "goal":
        return objective.success and objective.goal
    return objective.cost if key == "cost" else objective.action_cost
