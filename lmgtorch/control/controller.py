"""The feedback controller that a solve returns."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from lmgtorch import checks
from lmgtorch.control.c.checked import checked_library
from lmgtorch.control.c.compiled import CompiledFeedback
from lmgtorch.control.contents import Contents
from lmgtorch.control.feedback import Array, Feedback
from lmgtorch.control.file import write_contents
from lmgtorch.errors import InputError, SolveError
from lmgtorch.task import Function

_FEW = 8  # numbers, which Python checks sooner than torch


class Controller(nn.Module):
    """A policy with its estimator and its limits. It maps states (..., state) to actions (..., action).

    A tensor gives a tensor of its own dtype and device. Anything else gives a float64 NumPy array.
    """

    precision: Tensor

    def __init__(self, contents: Contents) -> None:
        super().__init__()
        self.system, self.state, self.action = contents.system, contents.system.state, contents.system.action
        self.game, self.model, self.value_function = contents.game, contents.model, contents.value_function
        self.policy, self.estimator = contents.policy, contents.estimator
        self.tracking = contents.tracking
        """What `start` adds to the policy: set-points, offset removal and slew limits."""
        self.translation = contents.translation
        """How an environment's observations and actions relate to the task's, for `act`."""
        self.average_cost = contents.average_cost
        """ρ, the game's cost for one step. It is 0 with a goal or a discount."""
        self.diagnostics = contents.diagnostics
        # An empty buffer that has the dtype and the device in which the controller computes.
        self.register_buffer("precision", self.value_function.precision, persistent=False)

    def forward(self, x: Tensor | ArrayLike) -> Tensor | Array:
        """The action, within its limits. It knows no past, so it is at the default set-point, with no load."""
        return self._apply_to(x, self._action, self.action.confine)

    @property
    def contents(self) -> Contents:
        return Contents(*(getattr(self, name) for name in Contents._fields))

    @property
    def has_memory(self) -> bool:
        """Whether its policy takes more of the past than the declared state holds."""
        return self.contents.has_memory

    @property
    def needs_feedback(self) -> bool:
        """Whether only `start` gives the whole controller."""
        return self.contents.needs_feedback

    def act(self, observation: ArrayLike) -> Any:
        """For a controller trained on a Gymnasium task: from its observation to what its `step` takes."""
        if self.translation is None:
            raise InputError("act() needs a controller trained on a Gymnasium task; call controller(state) instead")
        if self.needs_feedback:
            raise InputError(
                "this controller needs its past, so one observation is not enough; use predict() or start()"
            )
        return self.translation.to_environment(self(self.translation.to_state(observation)))

    def predict(
        self,
        observation: ArrayLike,
        state: Sequence[Feedback] | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[Any, list[Feedback] | None]:
        """As in Stable-Baselines3: the action for an observation, or for one of each environment, and the next `state`.

        If the controller `needs_feedback`, pass each call the `state` that the last one returned. It is otherwise None.
        Without a Gymnasium task, an observation is the task's state. The action is always deterministic.
        """
        translation = self.translation
        x = checks.as_tensor(
            "the observation", observation if translation is None else translation.to_state(observation)
        )
        if self.needs_feedback:
            rows = self._checked(x).reshape(-1, len(self.state))[:, self.system.sensing.measured].numpy(force=True)
            is_new = np.broadcast_to(False if episode_start is None else episode_start, len(rows))
            feedbacks = [self.start() if state is None or new else state[row] for row, new in enumerate(is_new)]
            actions = [feedback(row) for feedback, row in zip(feedbacks, rows, strict=True)]
            action = np.reshape(actions, (*x.shape[:-1], len(self.action)))
        else:
            action, feedbacks = np.asarray(self(x.double().numpy(force=True))), None
        return action if translation is None else translation.to_environment(action), feedbacks

    @overload
    def start(self, *, compiled: Literal[False] = False) -> Feedback: ...
    @overload
    def start(self, *, compiled: bool) -> Feedback | CompiledFeedback: ...
    def start(self, *, compiled: bool = False) -> Feedback | CompiledFeedback:
        """For a rig: a function from sensor readings to the action, called once every dt.

        It estimates the rates, remembers the past, follows set-points, removes offset and keeps the slew limits.

        Args:
            compiled: Whether to run the controller's C export, whose step takes microseconds. The first such call
                builds it and compares it with the controller on the model, which takes some seconds.

        Raises:
            ExportError: There is no C compiler, or the C does clearly worse than the controller.
        """
        if checks.flag("compiled", compiled):
            return CompiledFeedback(checked_library(self.contents, self.start))
        policy = self.policy.forward if self.tracking is None else self.policy.unlimited
        limit = self.action.confine if self.tracking is None else None
        return Feedback(self.system, lambda x: self._computed(x, policy, limit), self.estimator.start(), self.tracking)

    def expect_noise(self, noise: Mapping[str, float]) -> None:
        """Set the estimator's smoothing from the standard deviation of each position's readings."""
        self.estimator.expect_noise(noise)

    @overload
    def value(self, x: Tensor) -> Tensor: ...
    @overload
    def value(self, x: ArrayLike) -> Array: ...
    def value(self, x: Tensor | ArrayLike) -> Tensor | Array:
        """v(x), of shape (...). With an average cost it is fixed up to a constant, and is about 0 at the target."""
        return self._apply_to(x, self._value)

    def relative_value(self, x: Tensor) -> Tensor:
        """v without the part that a constant in the cost adds, as a solver takes it for a first guess."""
        return torch.as_tensor(self._apply_to(x, self.value_function.forward))

    def desirability(self, x: Tensor | ArrayLike) -> Tensor | Array:
        """z(x) = exp((α−1)·v(x)/λ). It underflows to 0 far from the target; `value` does not."""
        return self._apply_to(x, lambda batch: self.game.desirability(self._value(batch)))

    def disturbance(self, x: Tensor | ArrayLike) -> Tensor | Array:
        """What the game's adversary adds to the action (Eq. 9), in the action's units."""
        return self._apply_to(x, self.policy.disturbance)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `lmg.load`. One that is already there is replaced only by a complete new one."""
        write_contents(self.contents, Path(path).expanduser())

    def extra_repr(self) -> str:
        return f"alpha={self.game.alpha:g}, temperature={self.game.temperature:g}"

    def _action(self, x: Tensor) -> Tensor:
        action = self.policy.forward(x)
        return action if self.tracking is None else self.tracking.commands(action)

    def _value(self, x: Tensor) -> Tensor:
        return self.value_function.forward(x) + self.value_function.offset

    def _checked(self, states: Tensor | ArrayLike) -> Tensor:
        x = checks.as_tensor("the state", states)
        if x.shape[-1:] != (len(self.state),):
            names = ", ".join(self.state.names)
            raise InputError(f"a state has shape (..., {len(self.state)}) for {names}, not {tuple(x.shape)}")
        if not _all_finite(x):
            raise InputError("the state holds a non-finite number, so no action can be given for it")
        return x

    def _apply_to(
        self, states: Tensor | ArrayLike, function: Function, limit: Function | None = None
    ) -> Tensor | Array:
        x = self._checked(states)
        # Inference mode takes a fifth off a control step.
        with torch.inference_mode(not x.requires_grad):
            result = self._computed(self.estimator.whole_state(x.reshape(-1, x.shape[-1])), function, limit)
            result = result.reshape(x.shape[:-1] + result.shape[1:])
        return result.clone() if isinstance(states, Tensor) else result.numpy()

    def _computed(self, x: Tensor, function: Function, limit: Function | None) -> Tensor:
        batch, rows = x.to(self.precision), self.policy.rows_at_once
        result = function(batch) if batch.shape[0] <= rows else torch.cat(list(map(function, batch.split(rows))))
        result = result.to(x.device, x.dtype if x.is_floating_point() else None)
        if not _all_finite(result):
            raise SolveError("the controller has no finite answer at this state; check the model and the ranges")
        return result if limit is None else limit(result)  # after the cast, since a rounding can pass a limit


def _all_finite(values: Tensor) -> bool:
    if values.numel() <= _FEW:
        return all(map(math.isfinite, values.flatten().tolist()))
    return math.isfinite(values.sum(dtype=torch.float64).item())  # a third of the time of `isfinite().all()`
