"""Between an environment's observations and actions and a task's. Plain data, so that a controller file can hold it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.space import Choice
from lmgtorch.task import System


class Translation:
    """Args:
    size: The length of an observation.
    observation: For each state axis, its index in the observation, or `{"cos": i, "sin": j}` for an angle.
        The default takes them in order.
    first_action: For a Discrete space, the number that stands for the first choice. None for a Box.
    dtype: That of a Box's actions.
    """

    def __init__(
        self,
        system: System,
        size: int,
        observation: Mapping[str, Any] | None = None,
        first_action: int | None = None,
        dtype: str = "float32",
    ) -> None:
        names = system.state.names
        if observation is None and size == len(names):
            observation = {name: index for index, name in enumerate(names)}
        if not isinstance(observation, Mapping) or set(observation) != set(names):
            raise InputError(
                f"observation must say where each of {', '.join(names)} lies among the {size} observed numbers: "
                "an index, or {cos: i, sin: j} for an angle"
            )
        self.size, self.first_action, self.dtype = size, first_action, np.dtype(dtype)
        self.observation = {name: self._source(name, observation[name]) for name in names}
        self._choices = np.array(next((axis.values for axis in system.action.axes if isinstance(axis, Choice)), ()))

    def to_state(self, observation: ArrayLike) -> NDArray[np.float64]:
        seen = checks.as_tensor("the observation", observation).detach().cpu().double().numpy()
        if seen.shape[-1:] != (self.size,):
            raise InputError(f"an observation has shape (..., {self.size}), not {seen.shape}")
        if not np.isfinite(seen).all():  # arctan2 would turn an infinity into a plausible angle
            raise InputError("the observation holds a non-finite number")
        columns = [
            seen[..., source]
            if isinstance(source, int)
            else np.arctan2(seen[..., source["sin"]], seen[..., source["cos"]])
            for source in self.observation.values()
        ]
        return np.stack(columns, axis=-1)

    def to_environment(self, action: NDArray[np.float64]) -> Any:
        if self.first_action is None:
            return action.astype(self.dtype)
        return self.first_action + np.abs(action - self._choices).argmin(-1)

    def arguments(self) -> dict[str, Any]:
        return {
            "size": self.size,
            "observation": self.observation,
            "first_action": self.first_action,
            "dtype": self.dtype.name,
        }

    def _source(self, name: str, source: object) -> int | dict[str, int]:
        def index(value: object) -> int:
            number = checks.whole(f"the index of {name} in the observation", value, least=0)
            if number >= self.size:
                raise InputError(f"the index of {name} is {number}, but an observation has only {self.size} numbers")
            return number

        if not isinstance(source, Mapping):
            return index(source)
        if set(source) != {"cos", "sin"}:
            raise InputError(f"the observation of {name} must be an index or {{cos: i, sin: j}}, not {source!r}")
        return {part: index(source[part]) for part in ("cos", "sin")}
