"""Collect transitions from a plant under a random policy."""

import math

import torch

from lmgtorch import checks, hardware, seeds
from lmgtorch.data.transitions import Transitions
from lmgtorch.errors import InputError
from lmgtorch.plants.base import Plant, checked_states
from lmgtorch.task import System


@torch.no_grad()
def collect(task: System, plant: Plant, steps: int, *, episode_steps: int = 500, seed: int = 0) -> Transitions:
    """`steps` transitions in all, in episodes of at most `episode_steps`, under the baseline u ~ N(0, σ²/dt)."""
    steps = checks.whole("data.steps", steps, least=1)
    length = min(checks.whole("data.episode_steps", episode_steps, least=1), steps)
    # The factor covers the copies that fitting makes.
    needed = 8 * 8 * steps * (2 * len(task.state) + len(task.action) + 1)
    hardware.require_memory(needed, f"a data set of {steps:,} steps", "lower data.steps")

    episodes = math.ceil(steps / length)
    generator = torch.Generator().manual_seed(seeds.stream(seed, "random actions"))
    actions = task.random_actions(episodes * length, generator).unflatten(0, (episodes, length))

    path = actions.new_empty(episodes, length + 1, len(task.state))
    path[:, 0] = checked_states(plant.reset(episodes, seeds.stream(seed, "collection")), episodes, task.state)
    for time in range(length):
        path[:, time + 1] = checked_states(plant.step(actions[:, time]), episodes, task.state)
    if not path.isfinite().all():
        raise InputError("the plant's state became non-finite under random actions; lower data.episode_steps or sigma")

    path = task.state.wrap(path)
    episode = torch.arange(episodes).repeat_interleave(length)
    return Transitions(path[:, :-1].flatten(0, 1), actions.flatten(0, 1), path[:, 1:].flatten(0, 1), episode)[:steps]
