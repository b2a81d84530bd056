"""A Gymnasium environment as a plant. Only `reset` and `step` are used to learn it."""

import copy
import inspect
import math
import sys
from collections.abc import Mapping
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
        if (
            not isinstance(id, str)
            or not isinstance(arguments or {}, Mapping)
            or not isinstance(attributes or {}, Mapping)
        ):
            raise InputError("a Gymnasium plant takes a text id, and mappings as its arguments and attributes")
        self._id, self._arguments, self._attributes = id, dict(arguments or {}), dict[str, float]()
        self._environments: list[Any] = []
        sample = self._make()
        used, self._defaults = _names_in_use(sample.unwrapped), numeric_attributes(sample.unwrapped)
        own_dt = getattr(sample.unwrapped, "dt", self._defaults.get("tau"))
        if isinstance(own_dt, Real) and not math.isclose(float(own_dt), task.dt, rel_tol=0.01):
            raise InputError(
                f"a step of {id} takes {float(own_dt):g} s, but the task's dt is {task.dt:g}; make them the same"
            )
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

    def parameters(self) -> dict[str, float]:
        return {**self._defaults, **self._attributes}

    def _with_parameters(self, changes: Mapping[str, float]) -> Self:
        plant = copy.copy(self)
        plant._attributes, plant._environments = {**self._attributes, **changes}, []
        return plant

    def _make(self) -> Any:
        import gymnasium  # noqa: PLC0415  (the core works without it)

        try:
            environment = gymnasium.make(self._id, **{"disable_env_checker": True, **self._arguments})
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            raise InputError(f"cannot make the Gymnasium environment {self._id!r}: {error}") from error
        for name, value in self._attributes.items():
            setattr(environment.unwrapped, name, like(getattr(environment.unwrapped, name), value))
        return environment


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
    if not isinstance(seen, Box) or len(seen.shape) != 1:
        raise InputError(
            f"{name} has the unsupported observation space {seen}; only a one-dimensional Box is supported"
        )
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
