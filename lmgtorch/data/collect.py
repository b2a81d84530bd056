"""Collect transitions from a plant, under a random policy or a controller that explores."""

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch import checks, hardware, seeds
from lmgtorch.data.transitions import Transitions
from lmgtorch.errors import InputError
from lmgtorch.plants.base import Plant, checked_reset
from lmgtorch.space import Choice, Range
from lmgtorch.task import Function, System, Task

# In widths of a state's range. Further out, no controller will ask the model anything.
RELEVANT_MARGIN = 0.25
_LONGEST_HOLD = 30
# Without noise, a controller's action would be a function of the state. A range gets a little at every step, in half
# ranges, which even a plant that is hard to balance bears. Any other action is random in a share of the steps.
_NOISE, _RANDOM_STEPS = 0.1, 0.2
_MOST_EPISODES_AT_ONCE = 256


@torch.no_grad()
def collect(
    task: Task,
    plant: Plant,
    steps: int,
    *,
    episode_steps: int | None = None,
    controller: Function | None = None,
    action_share: float = 1.0,
    seed: int = 0,
) -> Transitions:
    """Take exactly `steps` real steps.

    An episode ends after `episode_steps`, when the plant ends it, or when the state is well outside its ranges.
    By default it lasts a tenth of all the steps, but 20 to 500. With a `controller`, it also ends in the goal.
    Random actions use the middle `action_share` of each action's range, or that share of a Gaussian's spread.
    """
    if not 0 < checks.finite("data.action_share", action_share) <= 1:
        raise InputError(f"data.action_share must lie in (0, 1], not {action_share:g}")
    steps = checks.whole("data.steps", steps, least=1)
    length = (
        min(max(steps // 10, 20), 500)
        if episode_steps is None
        else checks.whole("data.episode_steps", episode_steps, least=1)
    )
    # The factor covers the copies that fitting makes.
    needed = 8 * 8 * steps * (2 * len(task.state) + len(task.action) + 1)
    hardware.require_memory(needed, f"a data set of {steps:,} steps", "lower data.steps")

    batches: list[Transitions] = []
    while steps:
        episodes = min(max(steps // length, 1), _MOST_EPISODES_AT_ONCE)
        batch_seed = seeds.stream(seed, f"collection {len(batches)}")
        batches.append(_run_episodes(task, plant, episodes, min(length, steps), controller, action_share, batch_seed))
        steps -= len(batches[-1])
    return Transitions.join(batches)


def _run_episodes(
    task: Task, plant: Plant, episodes: int, length: int, controller: Function | None, action_share: float, seed: int
) -> Transitions:
    generator = torch.Generator().manual_seed(seeds.stream(seed, "actions"))
    actions = _narrowed(task, _random_policy(task, episodes, length, generator), action_share)
    is_range = torch.tensor([isinstance(axis, Range) for axis in task.action.axes])
    is_random = (torch.rand(episodes, length, 1, generator=generator) < _RANDOM_STEPS) & ~is_range
    low, high, _ = task.action.bounds(actions)
    noise = torch.randn(actions.shape, generator=generator) * torch.where(
        is_range, action_share * _NOISE * (high - low) / 2, 0
    )
    path, taken = (
        actions.new_zeros(episodes, length + 1, len(task.state)),
        torch.zeros(episodes, length, dtype=torch.bool),
    )
    path[:, 0] = task.state.wrap(plant.measure(checked_reset(plant, task, episodes, seed)))
    running, moves = torch.ones(episodes, dtype=torch.bool), actions.new_tensor(task.largest_moves)
    measured = actions[..., :0]
    if task.exogenous is not None:
        measured = _random_policy(
            System(state=task.state, action=task.exogenous, dt=task.dt), episodes, length, generator
        )
    # A controller with memory or set-points needs its own record of the past.
    feedback = controller.start() if getattr(controller, "needs_feedback", False) else None  # type: ignore[union-attr]
    rewards: list[Tensor] = []
    for time in range(length):
        if controller is not None:
            if feedback is None:
                wanted = controller(path[running, time])
            else:
                readings, applied = path[:, time, task.sensing.measured], actions[:, time - 1] if time else None
                wanted = feedback.advance(readings, running, applied=applied, exogenous=measured[:, time])[running]
            noisy = task.action.confine(wanted + noise[running, time])
            actions[running, time] = torch.where(is_random[running, time], actions[running, time], noisy)
        if time:
            actions[:, time] = actions[:, time].clamp(actions[:, time - 1] - moves, actions[:, time - 1] + moves)
        if task.exogenous is not None:
            plant.drive(task, measured[:, time])
        reached, ended, terminated, reward = plant.step(actions[:, time].clone(), running)
        if reward is not None and terminated is not None:
            rewards.append(torch.stack([reward, terminated.to(reward)]))
        x = plant.measure(reached)
        if not x[running].isfinite().all():
            raise InputError("the plant's state became non-finite under random actions; check its equations and ranges")
        taken[:, time], path[running, time + 1] = running, task.state.wrap(x[running]).double()
        running = running & task.state.contains(x, RELEVANT_MARGIN)
        if ended is not None:
            running = running & ~ended
        if controller is not None:
            running = running & ~task.in_goal(path[:, time + 1])
        if not running.any():
            break
    inputs = torch.cat([actions, measured], dim=-1)
    paid = torch.stack(rewards, dim=-1)[:, taken[:, : len(rewards)]] if rewards else ()
    return Transitions(path[:, :-1][taken], inputs[taken], path[:, 1:][taken], taken.nonzero()[:, 0], *paid)


def _narrowed(system: System, actions: Tensor, share: float) -> Tensor:
    """Choices stay as they are."""
    axes = system.action.axes
    middle = actions.new_tensor([(axis.low + axis.high) / 2 if isinstance(axis, Range) else 0 for axis in axes])
    return middle.lerp(actions, actions.new_tensor([1 if isinstance(axis, Choice) else share for axis in axes]))


def _random_policy(
    system: System, episodes: int, length: int, generator: torch.Generator
) -> Float[Tensor, "episodes length action"]:
    """The baseline's noise for Gaussian actions. Limited actions are held for a while, or they would cancel out."""
    draws: Tensor = system.random_actions(episodes * length, generator).unflatten(0, (episodes, length))
    if not system.bounded:
        return draws
    longest = min(_LONGEST_HOLD, max(length // 5, 1))
    holds = ((longest + 1) ** torch.rand(episodes, length, generator=generator)).long()
    which = torch.searchsorted(holds.cumsum(1), torch.arange(length).repeat(episodes, 1), right=True)
    return draws.take_along_dim(which[..., None], dim=1)
