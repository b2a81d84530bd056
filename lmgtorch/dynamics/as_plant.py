"""Any model in the place of a plant."""

import dataclasses
from collections.abc import Mapping

from torch import Tensor

from lmgtorch.dynamics.frozen import FrozenModel, Model
from lmgtorch.dynamics.processes import Process
from lmgtorch.hardware import CPU
from lmgtorch.plants import PartlyObserved, Plant, StandIn
from lmgtorch.space import Range, Space
from lmgtorch.task import System

_UNBOUNDED = Range(-1e100, 1e100)


def model_as_plant(
    task: System,
    model: Model,
    starts: Tensor,
    reading_noise: Mapping[str, float] | None = None,
    state_noise: Mapping[str, float] | None = None,
) -> Plant:
    """The arguments are those of `StandIn`. A model's memory is hidden, and starts at rest."""
    frozen = FrozenModel(model.inner if isinstance(model, FrozenModel) else model, task, CPU)
    if not isinstance(process := frozen.inner, Process):
        return StandIn(task, frozen, starts, reading_noise, state_noise)
    # Holding the memory within its ranges would change the past.
    whole, declared = process.memory.whole, len(task.state)
    axes = [*task.state.axes, *[_UNBOUNDED] * (len(whole.state) - declared)]
    wide = dataclasses.replace(whole, state=Space(**dict(zip(whole.state.names, axes, strict=True))))
    simulator = StandIn(wide, frozen, process.state_at_rest(starts), reading_noise, state_noise)
    return PartlyObserved(simulator, declared, process.state_at_rest)
