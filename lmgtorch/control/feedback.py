"""Run a controller on a rig: from sensor readings to the action, once every dt."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from torch import Tensor

from lmgtorch import checks
from lmgtorch.control.estimator import Filter
from lmgtorch.control.tracking import LARGEST_READING, Tracking
from lmgtorch.errors import InputError
from lmgtorch.task import Function, System

Values = Tensor | ArrayLike


class Runnable(Protocol):
    """A controller, or an export of one."""

    @property
    def system(self) -> System: ...

    def __call__(self, x: Tensor, /) -> Any: ...

    def start(self) -> "Feedback": ...


class Feedback:
    """A controller with its estimator, for one run of a rig. Call it once every dt.

    Args:
        policy: From the estimator's state to the action. With `tracking`, it need not keep the limits.
    """

    def __init__(self, system: System, policy: Function, estimator: Filter, tracking: Tracking | None) -> None:
        self._system, self._policy, self.estimator = system, policy, estimator
        self.tracker = None if tracking is None else tracking.start()
        self._inputs = torch.empty(0, len(system.inputs), dtype=torch.float64)
        self._setpoint = self._inputs.new_empty(0) if tracking is None else tracking.setpoint
        self._usual = system.inputs.middle(self._inputs)[len(system.action) :]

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
        system, given = self._system, _rows("the readings", readings, self._system.measured.names)
        batch = given.reshape(-1, given.shape[-1])
        if len(self._inputs) not in (0, len(batch)):
            raise InputError(f"this feedback follows {len(self._inputs)} rigs, not {len(batch)}; start() another")
        targets, measured = self._signal("setpoint", setpoint, given), self._signal("exogenous", exogenous, given)
        if system.exogenous is not None and measured is None:
            raise InputError(f"the measured input {', '.join(system.exogenous.names)} is missing; pass exogenous=[...]")
        if system.setpoint is not None and targets is not None:
            low, high, _ = system.setpoint.bounds(targets)
            if len(outside := ((targets < low) | (targets > high)).nonzero()):
                row, axis = outside[0].tolist()
                raise InputError(
                    f"the set-point of {system.setpoint.names[axis]}, {targets[row, axis]:g}, is outside its declared "
                    f"range [{low[axis]:g}, {high[axis]:g}]"
                )
        actions = None if applied is None else _rows("the applied action", applied, system.action.names)
        if actions is not None and actions.shape[:-1] != given.shape[:-1]:
            raise InputError(f"applied has shape {tuple(actions.shape)}, but the readings {tuple(given.shape)}")
        for name, values in (("readings", batch), ("measured inputs", measured), ("applied action", actions)):
            if self.tracker is not None and values is not None and float(values.abs().max()) > LARGEST_READING:
                raise InputError(f"the {name} must be within ±{LARGEST_READING:g}, or the observer would overflow")
        taken = None if actions is None else actions.reshape(len(batch), -1)
        action = self.advance(batch, applied=taken, setpoint=targets, exogenous=measured)
        action = action.reshape(*given.shape[:-1], -1).clone()
        if not isinstance(readings, Tensor):
            return action.numpy()
        return system.action.confine(
            action.to(readings.device, readings.dtype if readings.is_floating_point() else None)
        )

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

    def _signal(self, name: str, values: Values | None, readings: Tensor) -> Tensor | None:
        if values is None:
            return None
        if (space := self._system.signals.get(name)) is None:
            raise InputError(f"this controller's task declares no {name}, so it takes none")
        rows = _rows(f"the {name}", values, space.names)
        if rows.shape[:-1] not in ((), readings.shape[:-1]):
            raise InputError(f"the {name} has shape {tuple(rows.shape)}, but the readings {tuple(readings.shape)}")
        return rows.reshape(-1, len(space))


def _rows(what: str, values: Values, names: Sequence[str]) -> Tensor:
    rows = checks.as_tensor(what, values).detach().to("cpu", torch.float64, copy=True)
    if rows.shape[-1:] != (len(names),):
        raise InputError(f"{what} must have shape (..., {len(names)}) for {', '.join(names)}, not {tuple(rows.shape)}")
    if not rows.isfinite().all():
        raise InputError(f"{what} must be finite, or no action can be given")
    return rows
