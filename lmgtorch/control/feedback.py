"""Run a controller on a rig: from sensor readings to the action, once every dt."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from torch import Tensor

from lmgtorch import checks
from lmgtorch.control.estimator import Filter
from lmgtorch.errors import InputError
from lmgtorch.task import System


class Runnable(Protocol):
    """A controller, or an export of one."""

    @property
    def system(self) -> System: ...

    def __call__(self, x: Tensor, /) -> Any: ...

    def start(self) -> "Feedback": ...


class Feedback:
    """A controller with its estimator, for one run of a rig. Call it once every dt."""

    def __init__(self, controller: Runnable, estimator: Filter) -> None:
        self._controller, self.estimator, self._system = controller, estimator, controller.system
        self._action = torch.empty(0, len(controller.system.action), dtype=torch.float64)

    def __call__(self, readings: Tensor | ArrayLike, applied: Tensor | ArrayLike | None = None) -> Any:
        """The action for readings of shape (..., measured): the state without its rates. NumPy in, NumPy out.

        Args:
            applied: What the actuator really did since the last call, if that was not the action returned.
        """
        given = _rows("the readings", readings, self._system.measured.names)
        batch = given.reshape(-1, given.shape[-1])
        if len(self._action) not in (0, len(batch)):
            raise InputError(f"this feedback follows {len(self._action)} rigs, not {len(batch)}; start() another")
        if applied is not None:
            actions = _rows("the applied action", applied, self._system.action.names)
            if actions.shape[:-1] != given.shape[:-1]:
                raise InputError(f"applied has shape {tuple(actions.shape)}, but the readings {tuple(given.shape)}")
            self._action = actions.reshape(len(batch), -1)
        action = self.advance(batch).reshape(*given.shape[:-1], -1).clone()
        if not isinstance(readings, Tensor):
            return action.numpy()
        return self._system.action.confine(
            action.to(readings.device, readings.dtype if readings.is_floating_point() else None)
        )

    def advance(
        self, readings: Float[Tensor, "n measured"], running: Bool[Tensor, " n"] | None = None
    ) -> Float[Tensor, "n action"]:
        """`__call__` for a checked batch. Rigs that are not running get 0."""
        state = self.estimator.update(readings, self._action)
        rows = torch.arange(len(state)) if running is None else running.nonzero().flatten()
        actions = self._controller(state.index_select(0, rows))
        self._action = state.new_zeros(len(state), len(self._system.action)).index_copy_(0, rows, actions)
        return self._action


def _rows(what: str, values: Tensor | ArrayLike, names: Sequence[str]) -> Tensor:
    rows = checks.as_tensor(what, values).detach().to("cpu", torch.float64, copy=True)
    if rows.shape[-1:] != (len(names),):
        raise InputError(f"{what} must have shape (..., {len(names)}) for {', '.join(names)}, not {tuple(rows.shape)}")
    if not rows.isfinite().all():
        raise InputError(f"{what} must be finite, or no action can be given")
    return rows
