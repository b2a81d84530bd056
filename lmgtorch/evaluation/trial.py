"""Run a controller on a plant, and record how each episode went."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch import checks, hardware
from lmgtorch.control.controller import Controller
from lmgtorch.errors import InputError
from lmgtorch.plants.base import Plant, checked_states
from lmgtorch.task import Task

# In widths of the state's range. An episode this far out has failed, and would only go on to overflow.
_RUNAWAY = 1e3
_BYTES_PER_EPISODE = 1000


@dataclass
class Trial:
    """How a controller is judged. Episodes begin where the plant's `reset` puts them.

    Args:
        success: True for the states that count as arrived. An episode ends at the first of them.
        steps: An episode fails if it has not arrived after this many.
    """

    success: Callable[[Tensor], Tensor]
    steps: int
    episodes: int = 1000

    def __post_init__(self) -> None:
        if not callable(self.success):
            raise InputError("a trial's success must be a function of the state")
        self.steps = checks.whole("the trial's steps", self.steps, least=1)
        self.episodes = checks.whole("episodes", self.episodes, least=2)
        hardware.require_memory(
            self.episodes * _BYTES_PER_EPISODE, f"a trial of {self.episodes:,} episodes", "run fewer"
        )


class Trajectory(NamedTuple):
    states: Float[Tensor, "steps+1 state"]
    actions: Float[Tensor, "steps action"]


class Episodes(NamedTuple):
    succeeded: Bool[Tensor, " episodes"]
    seconds: Float[Tensor, " episodes"]
    cost: Float[Tensor, " episodes"]
    effort: Float[Tensor, " episodes"]
    first: Trajectory


@torch.no_grad()
def run_trial(controller: Controller, task: Task, plant: Plant, trial: Trial, seed: int) -> Episodes:
    count = trial.episodes
    x = checked_states(plant.reset(count, seed), count, task.state)
    low, high, _ = task.state.bounds(x)
    steps, cost, effort = x.new_zeros(3, count)
    succeeded, running = x.new_zeros(count, dtype=torch.bool), torch.arange(count)
    states, actions = [], []
    for step in range(trial.steps + 1):
        x = task.state.wrap(x)
        if running[0] == 0:
            states.append(x[0].clone())
        running = running[((x[running] - low).abs() < _RUNAWAY * (high - low)).all(-1)]
        if len(running):
            succeeded[running] = (
                checks.call_checked("the trial's success", trial.success, running.shape, x[running]) != 0
            )
            running = running[~succeeded[running]]
        if step == trial.steps or not len(running):
            break
        u = x.new_zeros(count, len(task.action))
        u[running] = controller(x[running])
        if running[0] == 0:
            actions.append(u[0].clone())
        steps[running] += 1
        cost[running] += task.step_cost(x[running])
        effort += u.square().sum(-1) * task.dt
        x = checked_states(plant.step(u), count, task.state)
    first = Trajectory(torch.stack(states), torch.stack(actions) if actions else x.new_zeros(0, len(task.action)))
    return Episodes(succeeded, steps * task.dt, cost, effort, first)
