"""Run a controller on a plant, and record how each episode went."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from lmgtorch.control.feedback import Feedback, Runnable
from lmgtorch.evaluation.endings import Ending, Endings
from lmgtorch.evaluation.trial import Trial
from lmgtorch.plants.base import Plant
from lmgtorch.plants.side_by_side import SideBySide
from lmgtorch.task import Task, apply_to_rows

# In widths of the state's range. An episode this far out has failed, and would only go on to overflow.
_RUNAWAY = 1e3
_TRACED_EPISODES = 20
_LONGEST_TAIL = 100


class Trajectory(NamedTuple):
    states: Float[Tensor, "steps+1 state"]
    actions: Float[Tensor, "steps action"]


class Episodes(NamedTuple):
    """How one plant's episodes went. None means "does not apply"."""

    cost: Float[Tensor, " episodes"]
    effort: Float[Tensor, " episodes"]
    returns: Float[Tensor, " episodes"] | None
    trespassed: Bool[Tensor, " episodes"]
    succeeded: Bool[Tensor, " episodes"] | None
    arrival_times: Float[Tensor, " episodes"] | None
    """When each episode last entered the success region."""
    tail: Float[Tensor, "steps episodes state"] | None
    """The last states, if there is a target to stay at. One that ended sooner stays where it ended."""
    trajectories: list[Trajectory]
    """The first few episodes."""


@torch.no_grad()
def run_episodes(controller: Runnable, task: Task, plants: Sequence[Plant], trial: Trial, seed: int) -> list[Episodes]:
    """The trial on each plant, all in one batch."""
    plant = SideBySide(plants)
    batch = _Batch(task, trial, plant.reset(len(plants) * trial.episodes, seed, trial.starts(task.state, seed)))
    feedback = controller.start()
    for _ in range(trial.steps):
        if batch.is_over:
            break
        batch.advance(feedback, plant)
    return batch.by_plant()


class _Batch:
    """Tensors have one row an episode, plant after plant."""

    cost: Tensor
    effort: Tensor
    trespassed: Tensor
    _failed: Tensor
    _landed: Tensor
    _steps: Tensor
    _steps_there: Tensor

    def __init__(self, task: Task, trial: Trial, starts: Tensor) -> None:
        self._task, self._trial, self._success = task, trial, None if trial.termination else trial.success or task.goal
        self._x = task.state.wrap(starts)
        low, high, periodic = task.state.bounds(starts)
        self._centre, self._reach = (low + high) / 2, (_RUNAWAY * (high - low)).masked_fill(periodic, torch.inf)
        self.running = torch.ones(len(starts), dtype=torch.bool)
        self._steps, self._steps_there, self.cost, self.effort = starts.new_zeros(4, len(starts))
        self._failed, self._landed, self.trespassed = torch.zeros(3, len(starts), dtype=torch.bool)
        self.returns: Float[Tensor, " episodes"] | None = None
        self._tail: deque[Tensor] = deque(maxlen=min(trial.hold or max(trial.steps // 10, 1), _LONGEST_TAIL))
        self._traced_states: list[Tensor] = []
        self._traced_actions: list[Tensor] = []
        self._endings, self._rewarded = Endings(self.cost), torch.zeros_like(self.running)
        """`_rewarded` marks the episodes that have arrived, and go on only so that their return is whole."""
        # One that starts where it succeeds has not arrived anywhere. It runs in full, and must still be there then.
        self._must_stay = self._is_there(self._x) & (trial.success is not None)
        self._observe(self._x, None)

    def by_plant(self) -> list[Episodes]:
        count = self._trial.episodes
        # One that its plant ended where it succeeds stays there.
        needed = torch.where(self._landed, 1, max(self._trial.hold, 1))
        by_ending = {"success": self._landed, "failure": ~self._failed, None: self._steps_there >= needed}
        succeeded = by_ending[self._trial.termination] & ~self.trespassed & ~self._failed
        arrival_times = (self._steps - self._steps_there + (self._trial.termination is None)) * self._task.dt
        tail, states = torch.stack(list(self._tail)), torch.stack(self._traced_states, dim=2)
        none_taken = states.new_zeros(*states.shape[:2], 0, len(self._task.action))
        actions = torch.stack(self._traced_actions, dim=2) if self._traced_actions else none_taken

        def of_plant(index: int) -> Episodes:
            rows = slice(index * count, (index + 1) * count)
            traced = zip(states[index], actions[index], self._steps[rows].long().tolist(), strict=False)
            return Episodes(
                self.cost[rows],
                self.effort[rows],
                None if self.returns is None else self.returns[rows],
                self.trespassed[rows],
                None if self._success is None and self._trial.termination is None else succeeded[rows],
                None if self._trial.termination == "failure" else arrival_times[rows],
                None if self._ends_on_arrival or self._trial.termination or self._task.is_episodic else tail[:, rows],
                [Trajectory(x[: steps + 1].clone(), u[:steps].clone()) for x, u, steps in traced],
            )

        return list(map(of_plant, range(len(states))))

    @property
    def is_over(self) -> bool:
        return not (self.running | self._rewarded).any()

    @property
    def _ends_on_arrival(self) -> bool:
        return self._success is not None and not self._trial.hold

    def advance(self, feedback: Feedback, plant: Plant) -> None:
        task, running, x = self._task, self.running, self._x
        readings, rows = plant.measure(x), running.nonzero().flatten()
        u = feedback.advance(
            readings[:, task.sensing.measured] if task.sensing.rates else readings, running | self._rewarded
        )
        cost = task.cost_anywhere(x.index_select(0, rows))
        if task.has_action_cost:
            cost = cost + task.step_action_cost(x.index_select(0, rows), u.index_select(0, rows))
        cost, effort = torch.zeros_like(self.cost).index_copy_(0, rows, cost), u.square().sum(-1) * task.dt
        self._traced_actions.append(self._traced(u))

        active = running | self._rewarded
        reached, ended, terminated, reward = plant.step(u, active)
        lost = running & ~((reached - self._centre).abs() < self._reach).all(-1)
        landed, never = torch.zeros_like(lost), torch.zeros_like(lost)
        ending = Ending(never, never, ~never) if reward is None else self._endings.judge(reward)
        if terminated is not None:
            stopped = (running & terminated & ~lost).nonzero()[:, 0]
            # Where the trial asks to stay, only a bonus shows that ending is as good.
            is_wanted = ending.has_bonus | (ending.loses_nothing & ~self._must_stay & self._ends_on_arrival)
            is_there = self._is_there(task.state.wrap(reached[stopped])) & is_wanted[stopped]
            landed[stopped] = (task.in_goal(reached[stopped]) & ~ending.has_penalty[stopped]) | is_there
            if self._trial.termination:
                least = self._trial.success_above
                is_good = ~ending.has_penalty if least is None or reward is None else reward > least
                landed[stopped] = is_good[stopped] & (self._trial.termination == "success")
            lost[stopped] = ~landed[stopped]
            self._failed |= self._rewarded & terminated & ~ending.loses_nothing
        # An episode that runs away or crashes pays for the steps that it misses, or failing sooner would look cheaper.
        charged = torch.where(lost, self._trial.steps - self._steps, 1)
        # Where costs are negative, it must not earn them. A learned failure is priced at the state that is reached.
        missed = (charged - 1) * cost.clamp(min=0)
        if self._trial.termination and (crashed := lost & reached.isfinite().all(-1)).any():
            missed[crashed] += task.cost_anywhere(reached[crashed]).clamp(min=0)
        self.cost, self.effort = self.cost + cost + missed, self.effort + charged * effort * running
        if reward is not None:
            self.returns = reward.masked_fill(~active, 0) + (0 if self.returns is None else self.returns)
        self._steps, self._failed, self.running = self._steps + running, self._failed | lost, running & ~lost
        self._x = torch.where((active & ~lost)[:, None], task.state.wrap(reached), x)
        self._observe(x, ended)
        self._landed |= landed
        if reward is not None:
            self._rewarded = active & ~lost & ~self.running & (True if ended is None else ~ended)

    def _observe(self, before: Tensor, ended: Tensor | None) -> None:
        running, rows = self.running, self.running.nonzero().flatten()
        x, before = self._x.index_select(0, rows), before.index_select(0, rows)
        self._tail.append(self._x)
        self._traced_states.append(self._traced(self._x))
        if self._task.forbidden is not None:
            self.trespassed[rows] |= self._task.trespasses(before, x)
        if self._trial.within is not None:
            self._failed[rows] |= apply_to_rows("the trial's within", self._trial.within, x) == 0
        may_pass_through = self._ends_on_arrival and self._trial.success is None
        is_there = self._task.arrives(before, x) if may_pass_through else self._is_there(x)
        self._steps_there.index_copy_(0, rows, (self._steps_there.index_select(0, rows) + 1) * is_there)
        if self._ends_on_arrival:
            running = running & ((self._steps_there == 0) | self._must_stay)
        self.running = running if ended is None else running & ~ended

    def _traced(self, rows: Tensor) -> Float[Tensor, "plants traced dim"]:
        return rows.reshape(-1, self._trial.episodes, rows.shape[-1])[:, :_TRACED_EPISODES].clone()

    def _is_there(self, x: Tensor) -> Tensor:
        return apply_to_rows("the trial's success", self._success, x) != 0
