"""Run a controller on a rig: from sensor readings to the action, once every dt."""

import math
import sys
from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from lmgtorch import checks
from lmgtorch.control.estimator import Filter
from lmgtorch.control.tracking import LARGEST_READING, Tracking
from lmgtorch.errors import InputError
from lmgtorch.space import Space
from lmgtorch.task import Function, System

Array = NDArray[np.float64]
Values = Tensor | ArrayLike


class Runnable(Protocol):
    """A controller, or an export of one."""

    @property
    def system(self) -> System: ...

    def __call__(self, x: Tensor, /) -> Any: ...

    def start(self) -> "Feedback": ...


class BaseFeedback(ABC):
    """A controller with its estimator, for one run of a rig. Call it once every dt.

    Args:
        observes: Whether it has an observer, which large inputs would overflow.
    """

    def __init__(self, system: System, *, observes: bool) -> None:
        self._system, self._rigs, self._largest = system, 0, LARGEST_READING if observes else sys.float_info.max

    def __call__(
        self,
        readings: Values,
        applied: Values | None = None,
        *,
        setpoint: Values | None = None,
        exogenous: Values | None = None,
    ) -> Any:
        """The action for readings of shape (..., measured): the state without its rates. NumPy in, NumPy out.

        A call that raises changes nothing, so the next one may go on.

        Args:
            applied: What the actuator really did since the last call, if that was not the action returned. In the
                first call, it is the action that a running rig has, and the controller takes over from that.
            setpoint: The targets, in the order of the task's `setpoint`. They hold until others are given.
            exogenous: The measured inputs. A task that has any needs them in every call.
        """
        system, given = self._system, self._checked("the readings", readings, self._system.measured)
        batch, taken = given.reshape(-1, given.shape[-1]), None
        if self._rigs not in (0, len(batch)):
            raise InputError(f"this feedback follows {self._rigs} rigs, not {len(batch)}; start() another")
        targets = None if setpoint is None else self._within_ranges(self._signal("setpoint", setpoint, given))
        measured = None if exogenous is None else self._signal("exogenous", exogenous, given)
        if system.exogenous is not None and measured is None:
            raise InputError(f"the measured input {', '.join(system.exogenous.names)} is missing; pass exogenous=[...]")
        if applied is not None:
            if (taken := self._checked("the applied action", applied, system.action)).shape[:-1] != given.shape[:-1]:
                raise InputError(f"applied has shape {taken.shape}, but the readings {given.shape}")
            taken = taken.reshape(len(batch), -1)
        action = self._step(batch, taken, targets, measured).reshape(*given.shape[:-1], -1)
        self._rigs = len(batch)
        if not isinstance(readings, Tensor):
            return action
        dtype = readings.dtype if readings.is_floating_point() else None
        return system.action.confine(torch.from_numpy(action).to(readings.device, dtype))

    @abstractmethod
    def _step(self, readings: Array, applied: Array | None, setpoint: Array | None, exogenous: Array | None) -> Array:
        """Each is checked, and has a row for each rig. A signal may have one row for them all."""

    def _checked(self, what: str, values: Values, space: Space) -> Array:
        rows = checks.as_array(what, values)
        if rows.shape[-1:] != (len(space),) or not rows.size:
            names = ", ".join(space.names)
            raise InputError(f"{what} must have shape (..., {len(space)}) for {names}, not {rows.shape}")
        # This bounds the largest number, and for one rig takes a tenth of NumPy's time.
        if not math.hypot(*rows.ravel().tolist()) <= self._largest:
            if not np.isfinite(rows).all():
                raise InputError(f"{what} must be finite, or no action can be given")
            if np.abs(rows).max() > self._largest:
                raise InputError(f"{what} must be within ±{self._largest:g}, or the observer would overflow")
        return rows

    def _signal(self, name: str, values: Values, readings: Array) -> Array:
        if (space := getattr(self._system, name)) is None:
            raise InputError(f"this controller's task declares no {name}, so it takes none")
        rows = self._checked(f"the {name}", values, space)
        if rows.shape[:-1] not in ((), readings.shape[:-1]):
            raise InputError(f"the {name} has shape {rows.shape}, but the readings {readings.shape}")
        return rows.reshape(-1, len(space))

    def _within_ranges(self, setpoints: Array) -> Array:
        space = self._system.signals["setpoint"]
        for name, axis, column in zip(space.names, space.axes, setpoints.T.tolist(), strict=True):
            if outside := [each for each in column if not axis.low <= each <= axis.high]:
                raise InputError(
                    f"the set-point of {name}, {outside[0]:.12g}, is outside its declared range "
                    f"[{axis.low:g}, {axis.high:g}]"
                )
        return setpoints


class Feedback(BaseFeedback):
    """It runs the controller in torch.

    Args:
        policy: From the estimator's state to the action. With `tracking`, it need not keep the limits.
    """

    def __init__(self, system: System, policy: Function, estimator: Filter, tracking: Tracking | None) -> None:
        super().__init__(system, observes=tracking is not None)
        self._policy, self.estimator = policy, estimator
        self.tracker = None if tracking is None else tracking.start()
        self._inputs = torch.empty(0, len(system.inputs), dtype=torch.float64)
        self._setpoint = self._inputs.new_empty(0) if tracking is None else tracking.setpoint
        self._usual = system.inputs.middle(self._inputs)[len(system.action) :]

    def _step(self, readings: Array, applied: Array | None, setpoint: Array | None, exogenous: Array | None) -> Array:
        others = {"applied": applied, "setpoint": setpoint, "exogenous": exogenous}
        given = {name: torch.from_numpy(each) for name, each in others.items() if each is not None}
        return self.advance(torch.from_numpy(readings), **given).numpy()

    def advance(
        self,
        readings: Float[Tensor, "n measured"],
        running: Bool[Tensor, " n"] | None = None,
        *,
        applied: Tensor | None = None,
        setpoint: Tensor | None = None,
        exogenous: Tensor | None = None,
    ) -> Float[Tensor, "n action"]:
        """`__call__` for a checked batch. Rigs that are not running get 0. Measured inputs default to the middle."""
        with torch.inference_mode():  # it takes a fifth off these small operations
            action = self._advanced(readings, running, applied, setpoint, exogenous)
        self.estimator.state = self.estimator.state.clone()  # users may pass both on to autograd
        return action.clone()

    def _advanced(
        self,
        readings: Tensor,
        running: Tensor | None,
        applied: Tensor | None,
        setpoint: Tensor | None,
        exogenous: Tensor | None,
    ) -> Tensor:
        count, width = len(readings), len(self._system.action)
        measured = (self._usual if exogenous is None else exogenous).expand(count, -1)
        if applied is not None:
            self._inputs = torch.cat([applied, self._inputs[:, width:] if len(self._inputs) else measured], dim=1)
        self._setpoint = self._setpoint if setpoint is None else setpoint

        def policy(x: Tensor) -> Tensor:
            if running is None:
                return self._policy(x)
            rows = running.nonzero().flatten()
            return x.new_zeros(count, width).index_copy_(0, rows, self._policy(x.index_select(0, rows)))

        state = self.estimator.update(readings, self._inputs)
        if self.tracker is None:
            action = policy(state)
        else:
            action = self.tracker.action(policy, state, self._inputs, self._setpoint.expand(count, -1), measured)
            action = action if running is None else torch.where(running[:, None], action, 0)
        self._inputs = torch.cat([action, measured], dim=1) if len(self._usual) else action
        return action
