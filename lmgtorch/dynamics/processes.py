"""Models with memory. Each predicts the change of the readings, and its state is the whole one of its `Memory`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch.dynamics.kinds import LEARNED, name_of
from lmgtorch.dynamics.learned import LearnedModel
from lmgtorch.dynamics.valve import Valve
from lmgtorch.memory import Memory, as_range
from lmgtorch.space import Space
from lmgtorch.task import System

_REST_STEPS = 6


class Process(nn.Module, ABC):
    """`lmg.identify` makes these."""

    name: ClassVar[str]
    noise: Tensor
    """The standard deviation of each reading's noise."""
    gain_error: Tensor
    """The half-width of the interval of the actions' effect, as a share of that effect."""
    data_starts: Tensor
    """Declared states from the data. They are the check's default starts, and are not stored."""

    def __init__(self, task: System, memory: Mapping[str, Any]) -> None:
        super().__init__()
        self.memory = Memory(task, **memory)
        self.register_buffer("gain_error", torch.zeros((), dtype=torch.float64))
        self.register_buffer("noise", torch.zeros(len(task.measured), dtype=torch.float64))
        self.register_buffer("data_starts", self.noise.new_empty(0, len(task.state)), persistent=False)

    @property
    def valve(self) -> Valve | None:
        return None

    def openings(self, inputs: Float[Tensor, "n input"]) -> Float[Tensor, "n input"]:
        """The inputs as the state remembers them."""
        return inputs if (valve := self.valve) is None else valve.opening(inputs)

    def forward(self, z: Float[Tensor, "n state"], u: Tensor, exogenous: Tensor | None = None) -> Tensor:
        openings = self.openings(u if exogenous is None else torch.cat([u, exogenous], dim=1))
        return self.memory.advanced(z, self.change(z, openings), openings)

    @torch.no_grad()
    def state_at_rest(self, x: Float[Tensor, "n declared"]) -> Float[Tensor, "n state"]:
        """After a long time with the action that comes nearest to holding each state, found by Gauss–Newton steps."""
        system, x = self.memory.system, x.to(self.noise)
        low, high, _ = system.action.bounds(x)
        u = x.new_zeros(len(x), len(low)) + system.action.middle(x).nan_to_num()
        nudges = ((high - low) / 50).nan_to_num(posinf=1).diag()

        def state(u: Tensor) -> tuple[Tensor, Tensor]:
            openings = self.openings(system.with_usual_exogenous(u))
            return self.memory.at_rest(x, openings), openings

        for _ in range(_REST_STEPS):
            drift = self.change(*state(u))
            slopes = torch.stack([self.change(*state(u + nudge)) - drift for nudge in nudges], dim=-1)
            u = system.action.confine(u - (torch.linalg.pinv(slopes, rtol=1e-6) @ drift[..., None])[..., 0] @ nudges)
        return state(u)[0]

    @abstractmethod
    def change(self, z: Float[Tensor, "n state"], openings: Float[Tensor, "n input"]) -> Float[Tensor, "n reading"]: ...

    def arguments(self) -> dict[str, Any]:
        return {"memory": self.memory.arguments()}


class LinearProcess(Process):
    """A linear difference equation, behind a valve curve if the data show one."""

    name = "linear_process"
    centre: Tensor
    """Angles are measured from this state, so their seam lies opposite the data."""
    weights: Tensor
    bias: Tensor
    disturbances: Tensor
    """Standard deviations for each reading: of what a period adds to its change, and to the constant part of that."""
    knots: Tensor

    def __init__(self, task: System, memory: Mapping[str, Any]) -> None:
        super().__init__(task, memory)
        size, readings = len(self.memory.state), len(task.measured)
        shapes = {"centre": [size], "weights": [readings, size + len(task.inputs)], "bias": [readings]}
        for name, shape in (shapes | {"disturbances": [2, readings], "knots": [0]}).items():
            self.register_buffer(name, self.noise.new_zeros(shape))

    @property
    def valve(self) -> Valve | None:
        return Valve(*self.knots) if len(self.knots) else None

    def change(self, z: Tensor, openings: Tensor) -> Tensor:
        return torch.addmm(self.bias, torch.cat([self.memory.state.wrap(z - self.centre), openings], 1), self.weights.T)

    @property
    def matrices(self) -> tuple[Float[Tensor, "state state"], Float[Tensor, "state input"]]:
        """A and B, from the state and from the openings to the next state."""
        memory, size = self.memory, len(self.centre)
        both = (
            torch.cat([memory.shift[:, :size], memory.shift[:, -len(memory.lags) :]], 1) + memory.loads @ self.weights
        )
        return both[:, :size], both[:, size:]


class NonlinearProcess(Process):
    """A learned model that is given the readings, their changes, and each input from its dead time on.

    Args:
        delays: For each input, the periods for which it has no effect.
        inner: The name and the arguments of that model.
    """

    name = "nonlinear_process"
    inner: LearnedModel

    def __init__(
        self, task: System, memory: Mapping[str, Any], delays: Sequence[int], inner: Mapping[str, Any]
    ) -> None:
        super().__init__(task, memory)
        whole, self.delays = self.memory.state, list(delays)
        self._motion = len(whole) - sum(self.memory.lags)
        self._taps = [
            axis
            for number, (axes, delay) in enumerate(zip(self.memory.earlier, delays, strict=True))
            for axis in [len(whole) + number, *axes][delay:]
        ]
        axes = [*whole.axes, *task.inputs.axes]
        taps = Space(**{f"input {axis}": as_range(axes[axis], task.dt) for axis in self._taps})
        seen = System(state=whole.part(range(self._motion)), action=taps, dt=task.dt)
        self.inner = LEARNED[inner["name"]](seen, **inner["arguments"])

    def seen(self, z: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The state and the action of the inner model."""
        return z[:, : self._motion], torch.cat([z, inputs], dim=1)[:, self._taps]

    def change(self, z: Tensor, openings: Tensor) -> Tensor:
        x, u = self.seen(z, openings)
        inside = self.inner.system.state.confine(x)  # past the ranges a learned model is wild
        measured, change = self.memory.system.sensing.measured, self.inner.advance(inside, u) - inside
        if not self.memory.changes:
            return change[:, measured]
        # The change of the last change is small, so the inner model knows it best.
        axes = self.memory.changes[0]
        return (x + change)[:, axes] * self.memory.seconds[axes].to(z)

    def arguments(self) -> dict[str, Any]:
        inner = {"name": name_of(self.inner), "arguments": self.inner.arguments()}
        return super().arguments() | {"delays": self.delays, "inner": inner}


PROCESSES: dict[str, type[Process]] = {kind.name: kind for kind in (LinearProcess, NonlinearProcess)}


def memory_of(model: object) -> Memory | None:
    return model.memory if isinstance(model, Process) else None
