"""Run a controller on a plant, and record how each episode went."""

from collections import deque
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch.control.estimator import Feedback, Policy
from lmgtorch.evaluation.trial import Trial
from lmgtorch.plants.base import Plant, checked_reset
from lmgtorch.task import Task, apply_to_rows

# In widths of the state's range. An episode this far out has failed, and would only go on to overflow.
_RUNAWAY = 1e3
_TRACED_EPISODES = 20
_LONGEST_TAIL = 100


class Trajectory(NamedTuple):
    states: Float[Tensor, "steps+1 state"]
    actions: Float[Tensor, "steps action"]


class Episodes:
    """A batch of episodes, run to their end. Tensors have one row an episode; None means "does not apply"."""

    cost: Tensor
    effort: Tensor
    trespassed: Tensor
    _lost: Tensor
    _steps: Tensor
    _steps_there: Tensor

    def __init__(self, task: Task, trial: Trial, starts: Tensor) -> None:
        self._task, self._trial, self._success = task, trial, trial.success or task.goal
        self._x = task.state.wrap(starts)
        self._running = torch.ones(len(starts), dtype=torch.bool)
        self._steps, self._steps_there, self.cost, self.effort = starts.new_zeros(4, len(starts))
        self._lost, self.trespassed = torch.zeros(2, len(starts), dtype=torch.bool)
        self.returns: Float[Tensor, " episodes"] | None = None
        self._tail: deque[Tensor] = deque(maxlen=min(trial.hold or max(trial.steps // 10, 1), _LONGEST_TAIL))
        self._traced_states: list[Tensor] = []
        self._traced_actions: list[Tensor] = []

    @classmethod
    @torch.no_grad()
    def run(cls, controller: Policy, task: Task, plant: Plant, trial: Trial, seed: int) -> "Episodes":
        episodes = cls(task, trial, checked_reset(plant, task, trial.episodes, seed, trial.starts(task.state, seed)))
        episodes._observe(None)
        feedback = controller.start()
        for _ in range(trial.steps):
            if not episodes._running.any():
                break
            episodes._advance(feedback, plant)
        return episodes

    @property
    def succeeded(self) -> Bool[Tensor, " episodes"] | None:
        if self._success is None:
            return None
        return (self._steps_there >= max(self._trial.hold, 1)) & ~self.trespassed & ~self._lost

    @property
    def arrival_times(self) -> Float[Tensor, " episodes"]:
        """When each episode last entered the success region."""
        return (self._steps - self._steps_there + 1) * self._task.dt

    @property
    def tail(self) -> Float[Tensor, "steps episodes state"] | None:
        """The last states, unless episodes end on arrival. One that ended sooner stays where it ended."""
        return None if self._ends_on_arrival else torch.stack(list(self._tail))

    @property
    def trajectories(self) -> list[Trajectory]:
        """The first few episodes."""
        states = torch.stack(self._traced_states, dim=1)
        none_taken = states.new_zeros(len(states), 0, len(self._task.action))
        actions = torch.stack(self._traced_actions, dim=1) if self._traced_actions else none_taken
        return [Trajectory(x[: int(n) + 1], u[: int(n)]) for x, u, n in zip(states, actions, self._steps, strict=False)]

    @property
    def _ends_on_arrival(self) -> bool:
        return self._success is not None and not self._trial.hold

    def _advance(self, feedback: Feedback, plant: Plant) -> None:
        task, running, x = self._task, self._running, self._x
        u = feedback.advance(plant.measure(x)[:, task.sensing.measured], running)
        cost, effort = torch.zeros_like(self.cost), u.square().sum(-1) * task.dt
        cost[running] = task.step_cost(x[running]) + task.step_action_cost(u[running])
        self._traced_actions.append(u[:_TRACED_EPISODES].clone())

        reached, ended, terminated, reward = plant.step(u.clone(), running)
        lost = running & ~(task.state.contains(reached, _RUNAWAY) & reached.isfinite().all(-1))
        if terminated is not None:
            stopped = (running & terminated & ~lost).nonzero()[:, 0]
            welcome = task.in_goal(reached[stopped]) | (self._is_there(reached[stopped]) & self._ends_on_arrival)
            lost[stopped[~welcome]] = True
        # An episode that runs away or crashes pays for the steps that it misses, or failing sooner would look cheaper.
        charged = torch.where(lost, self._trial.steps - self._steps, 1)
        self.cost, self.effort = self.cost + charged * cost, self.effort + charged * effort
        if reward is not None:
            self.returns = reward.masked_fill(~running, 0) + (0 if self.returns is None else self.returns)
        self._steps, self._lost, self._running = self._steps + running, self._lost | lost, running & ~lost
        self._x = torch.where(self._running[:, None], task.state.wrap(reached), x)
        self._observe(ended)

    def _observe(self, ended: Tensor | None) -> None:
        running, x = self._running, self._x[self._running]
        self._tail.append(self._x)
        self._traced_states.append(self._x[:_TRACED_EPISODES].clone())
        self.trespassed[running] |= self._task.is_forbidden(x)
        self._steps_there[running] = (self._steps_there[running] + 1) * self._is_there(x)
        if self._ends_on_arrival:
            running = running & (self._steps_there == 0)
        self._running = running if ended is None else running & ~ended

    def _is_there(self, x: Tensor) -> Tensor:
        return apply_to_rows("the trial's success", self._success, self._task.state.wrap(x)) != 0
