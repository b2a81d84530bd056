"""A Gymnasium environment as a plant. Only `reset` and `step` are used to learn it."""

import copy
import inspect
import math
import os
import sys
from collections.abc import Mapping
from contextlib import closing, suppress
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lmgtorch.errors import InputError
from lmgtorch.plants.base import Plant, Step, like, numeric_attributes
from lmgtorch.plants.translation import Translation
from lmgtorch.space import Choice
from lmgtorch.task import System


class Gymnasium(Plant):
    """Episode i of a batch is `reset(seed=seed + i)` on an environment of its own.

    Args:
        id: What `gymnasium.make` takes.
        observation: Where each state axis lies in an observation; see `Translation`.
        arguments: Passed to `gymnasium.make`.
        attributes: Set on `env.unwrapped`, whose numeric attributes are this plant's parameters, if its steps use them.
    """

    translation: Translation

    def __init__(
        self,
        task: System,
        id: str,
        observation: Mapping[str, Any] | None = None,
        arguments: Mapping[str, Any] | None = None,
        attributes: Mapping[str, float] | None = None,
    ) -> None:
        if not isinstance(arguments or {}, Mapping) or not isinstance(attributes or {}, Mapping):
            raise InputError("a Gymnasium plant takes mappings as its arguments and attributes")
        self._id, self._arguments, self._attributes = id, dict(arguments or {}), dict[str, float]()
        self._environments: list[Any] = []
        sample = self._make()
        used, self._defaults = _names_in_use(sample.unwrapped), numeric_attributes(sample.unwrapped)
        if (own_dt := dt_of(sample)) and not math.isclose(own_dt, task.dt, rel_tol=0.01):
            raise InputError(f"a step of {id} takes {own_dt:g} s, but the task's dt is {task.dt:g}; make them the same")
        self._defaults.pop("dt", None)  # it belongs to the task
        self._defaults = {name: value for name, value in self._defaults.items() if name in used}
        self.translation = _translation(task, sample, observation, id)
        # A raised actuator gain must not send what the environment does not accept.
        self._limits = getattr(sample.action_space, "low", -np.inf), getattr(sample.action_space, "high", np.inf)
        sample.close()
        self._attributes = self.varied(attributes or {})._attributes

    def reset(self, episodes: int, seed: int, start: Tensor | None = None) -> Tensor:
        if start is not None:
            raise InputError("a Gymnasium environment chooses its own starts; leave the trial's start out")
        self._environments += [self._make() for _ in range(episodes - len(self._environments))]
        seen = [
            environment.reset(seed=seed + index)[0] for index, environment in enumerate(self._environments[:episodes])
        ]
        self._seen = np.array(seen, dtype=np.float64)
        return torch.from_numpy(self.translation.to_state(self._seen))

    def step(self, action: Tensor, running: Tensor) -> Step:
        commands = self.translation.to_environment(action.numpy().clip(*self._limits))
        (terminated, truncated), rewards = np.zeros((2, len(action)), dtype=bool), np.zeros(len(action))
        for index in np.flatnonzero(running.numpy()):
            self._seen[index], reward, terminated[index], truncated[index], _ = self._environments[index].step(
                commands[index]
            )
            rewards[index] = np.asarray(reward).item()
        state = self.translation.to_state(self._seen)
        return Step(*map(torch.from_numpy, (state, terminated | truncated, terminated, rewards)))

    def film(self, actions: Tensor, seed: int, stride: int) -> list[Any]:
        """A picture at every `stride` steps of one episode. There are none if the environment cannot draw here."""
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame looks for a screen
        frames = []
        # Drawing may need a package, a screen or a graphics driver, and each fails in a way of its own.
        with suppress(Exception), closing(self._make(render_mode="rgb_array")) as environment:
            environment.reset(seed=seed)
            frames.append(np.array(environment.render(), dtype=np.uint8))
            for step, action in enumerate(self.translation.to_environment(actions.numpy().clip(*self._limits)), 1):
                environment.step(action)
                if step % stride == 0:
                    frames.append(np.array(environment.render(), dtype=np.uint8))
        return frames

    def parameters(self) -> dict[str, float]:
        return {**self._defaults, **self._attributes}

    def _with_parameters(self, changes: Mapping[str, float]) -> Self:
        plant = copy.copy(self)
        plant._attributes, plant._environments = {**self._attributes, **changes}, []
        return plant

    def _make(self, **further: object) -> Any:
        environment = make(self._id, {**self._arguments, **further})
        for name, value in self._attributes.items():
            setattr(environment.unwrapped, name, like(getattr(environment.unwrapped, name), value))
        return environment


def make(id: object, arguments: Mapping[str, Any]) -> Any:
    """An environment whose observations are of a kind that a task can use."""
    import gymnasium  # noqa: PLC0415  (the core works without it)

    if not isinstance(id, str):
        raise InputError(f"a Gymnasium plant takes a text id, such as task.plant.id=Pendulum-v1, not {id!r}")
    try:
        environment = gymnasium.make(id, **{"disable_env_checker": True, **arguments})
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        hint = " One of your own is named as module:Id" * isinstance(error, gymnasium.error.NameNotFound)
        raise InputError(f"cannot make the Gymnasium environment {id!r}: {error}{hint}") from error
    if not isinstance(seen := environment.observation_space, gymnasium.spaces.Box) or len(seen.shape) != 1:
        kind = f"a Box of shape {seen.shape}" if isinstance(seen, gymnasium.spaces.Box) else f"a {type(seen).__name__}"
        raise InputError(
            f"{id} has an unsupported observation space, {kind}. Only a one-dimensional Box is supported, and no "
            "images or dictionaries; register a wrapped environment that gives its state as such a Box"
        )
    return environment


def dt_of(environment: Any) -> float | None:
    own = getattr(environment.unwrapped, "dt", getattr(environment.unwrapped, "tau", None))
    return float(own) if isinstance(own, Real) else None


def _names_in_use(environment: object) -> set[str]:
    """Those in its code and its module's functions, apart from the code that makes it and draws it."""
    members = [each for kind in type(environment).__mro__ for each in vars(kind).items()]
    members += (
        vars(sys.modules[type(environment).__module__]).items() if type(environment).__module__ in sys.modules else ()
    )
    functions = [getattr(each, "fget", each) for name, each in members if name != "__init__" and "render" not in name]
    pending, names = [inspect.unwrap(each).__code__ for each in functions if inspect.isfunction(each)], set[str]()
    while pending:
        code = pending.pop()
        names |= {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
        pending += filter(inspect.iscode, code.co_consts)
    return names


def _translation(task: System, environment: Any, observation: Mapping[str, Any] | None, name: str) -> Translation:
    from gymnasium.spaces import Box, Discrete  # noqa: PLC0415

    seen, taken, axes = environment.observation_space, environment.action_space, task.action.axes
    if isinstance(taken, Discrete):
        if len(axes) != 1 or not isinstance(axes[0], Choice) or len(axes[0].values) != taken.n:
            raise InputError(
                f"{name} has the action space {taken}, so the task's action must be one choice of {taken.n} values"
            )
        return Translation(task, seen.shape[0], observation, first_action=int(taken.start))
    if not isinstance(taken, Box) or len(taken.shape) != 1 or not np.issubdtype(taken.dtype, np.floating):
        raise InputError(
            f"{name} has the unsupported action space {taken}; only Discrete or a flat Box of floats is supported"
        )
    low, high = np.array([[axis.low, axis.high] for axis in axes], dtype=taken.dtype).T
    if taken.shape != low.shape or (low < taken.low).any() or (high > taken.high).any():
        raise InputError(f"the task's actions, {task.action}, do not fit in {name}'s action space, {taken}")
    return Translation(task, seen.shape[0], observation, dtype=np.dtype(taken.dtype).name)
