"""Learn a model in rounds: fit, solve, run the controller, add its episodes, refit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from lmgtorch import checks, hardware, seeds
from lmgtorch.control.controller import Controller
from lmgtorch.data.collect import collect
from lmgtorch.data.transitions import FOLDS, Transitions
from lmgtorch.dynamics import Descent, FitStep, LearnedModel, fit
from lmgtorch.dynamics.fitting import Fitted
from lmgtorch.dynamics.kinds import can_have_memory
from lmgtorch.errors import InputError, SolveError
from lmgtorch.identification.choice import Identified
from lmgtorch.identification.hidden import with_memory_if_needed
from lmgtorch.plants import Plant, Simulator
from lmgtorch.solvers import Auto, Neural, Riccati, Solver
from lmgtorch.solvers.check.verdict import MIN_SHARE
from lmgtorch.solvers.finish import controller_for
from lmgtorch.solvers.remedies import Attempt
from lmgtorch.solvers.solve import prepare, solver_of
from lmgtorch.task import Task
from lmgtorch.tuning import uncertainty

_USEFUL_SHARE = 0.5
_AGREEMENT = 0.002  # of the ranges


class Learned(NamedTuple):
    fitted: Fitted
    data: Transitions
    random_rounds: int
    """How many rounds took random actions: the first, and any whose model gave no sound controller."""
    explorer: Controller | None = None
    """The network that collected the last round, if one did. Pass it to `solve` as `init`."""
    rounds: int = 1
    """How many were run."""
    identified: Identified | None = None
    """What was found, if the plant turned out to need memory."""

    @property
    def model(self) -> nn.Module:
        return self.fitted.model

    @property
    def held_out_error(self) -> dict[str, float]:
        return self.fitted.held_out_error

    @property
    def rows_used(self) -> int:
        """The other rows were far outside the ranges, or outliers."""
        return self.fitted.rows_used


class Posed(NamedTuple):
    """What a round fits and solves."""

    task: Task
    model: nn.Module
    """It has yet to be fitted."""
    data: Transitions
    starts: Tensor


class Subject(Protocol):
    """What the rounds learn about."""

    is_fixed: bool
    """Whether its task is the same in every round."""

    def collect(self, steps: int, controller: Controller | None, seed: int) -> Transitions: ...

    def pose(self, parts: Sequence[Transitions], held_out: Tensor, *, is_last: bool) -> Posed: ...

    def take_note(self, fitted: Fitted, data: Transitions) -> None:
        """Called between each fit and its solve."""


@dataclass
class _Fixed:
    task: Task
    model: nn.Module
    is_fixed = True

    def pose(self, parts: Sequence[Transitions], held_out: Tensor, *, is_last: bool) -> Posed:
        data, space = Transitions.join(parts), self.task.state
        starts = uncertainty.more_like(space, space.confine(data.state[data.first_rows]))
        return Posed(self.task, self.model, data, starts)

    def take_note(self, fitted: Fitted, data: Transitions) -> None:
        pass


@dataclass
class KnownTask(_Fixed):
    plant: Plant
    episode_steps: int | None
    action_share: float

    def collect(self, steps: int, controller: Controller | None, seed: int) -> Transitions:
        options: dict[str, Any] = {"episode_steps": self.episode_steps, "action_share": self.action_share}
        return collect(self.task, self.plant, steps, controller=controller, seed=seed, **options)


@dataclass
class Recorded(_Fixed):
    """For one round, on data that are there already."""

    data: Transitions

    def collect(self, steps: int, controller: Controller | None, seed: int) -> Transitions:
        return self.data


def learn(
    task: Task,
    plant: Plant,
    model: nn.Module,
    steps: int,
    *,
    rounds: int = 1,
    alpha: float = 0.75,
    temperature: float | None = None,
    solver: str | Solver = "auto",
    episode_steps: int | None = None,
    action_share: float = 1.0,
    memory: bool = True,
    descent: Descent | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    callback: Callable[[int, FitStep], None] | None = None,
) -> Learned:
    """Spend up to `steps` real steps, in equal shares over the rounds, and fit a copy of `model` to all of them.

    Random actions may never reach the states that matter. Each later round takes the data there with the
    controller of the model so far, found by a quicker form of `solver`. Networks start from those of the last round.
    Where a network explores, the rounds end early once its episodes on the plant are those that the model predicts.
    With `memory`, a built-in model is given the past if the plant shows only part of its state.
    `device` and the solver's `memory_gb` hold for every fit and solve.
    `callback` gets the round's number and each step of its fit.
    """
    chosen = solver_of(solver, {})
    with hardware.using(hardware.usable_device(device), chosen.memory_gb):
        return run_rounds(
            KnownTask(task, model, plant, episode_steps, action_share),
            steps,
            rounds,
            chosen,
            alpha,
            temperature,
            memory=memory and not isinstance(plant, Simulator),
            descent=descent,
            seed=seed,
            callback=callback,
        )


def run_rounds(
    subject: Subject,
    steps: int,
    rounds: int,
    solver: Solver,
    alpha: float,
    temperature: float | None,
    *,
    memory: bool,
    descent: Descent | None,
    seed: int,
    callback: Callable[[int, FitStep], None] | None = None,
    on_controller: Callable[[int, Controller], None] | None = None,
) -> Learned:
    """`learn` for any subject. `on_controller` gets each controller that explores, with the real steps so far."""
    steps, rounds = checks.whole("data.steps", steps, least=1), checks.whole("data.rounds", rounds, least=1)
    if rounds > steps:
        raise InputError(f"too little data: {steps} steps cannot be shared among {rounds} rounds")
    parts: list[Transitions] = []
    controller = network = earlier = last_task = None
    random_rounds, held_out = 0, torch.zeros(0, dtype=torch.bool)
    while True:
        number = len(parts) + 1
        round_seed = seeds.stream(seed, f"round {number}")
        parts.append(subject.collect(steps * number // rounds - sum(map(len, parts)), controller, round_seed))
        random_rounds += controller is None
        # A row that is held out once stays so, since each fit builds on the last.
        held_out = torch.cat([held_out, parts[-1].random_blocks(1 / FOLDS, seeds.stream(round_seed, "held out"))])
        task, model, data, starts = subject.pose(parts, held_out, is_last=number == rounds)
        if last_task is not None and last_task.system != task.system:
            is_alike = task.state.has_axes_of(last_task.state)
            earlier = earlier.with_ranges_of(task) if is_alike and isinstance(earlier, LearnedModel) else None
            network = network if is_alike else None
        report = None if callback is None else partial(callback, number)
        fitted = fit(model, task, data, descent=descent, seed=seed, callback=report, held_out=held_out, earlier=earlier)
        subject.take_note(fitted, data)
        earlier, last_task, identified = fitted.model, task, None
        if (
            memory
            and can_have_memory(model)
            and (identified := with_memory_if_needed(task, data, earlier, model, seed))
        ):
            fitted = Fitted(identified.model, identified.one_step_error, len(data))
        may_end = subject.is_fixed and network is controller
        if number == rounds or (may_end and network is not None and _plant_agrees(network, parts[-1])):
            return Learned(fitted, data, random_rounds, network, number, identified)
        options: dict[str, Any] = {"temperature": temperature, "starts": starts, "seed": round_seed, "init": network}
        controller = _explorer(task, fitted.model, solver, alpha, options)
        if controller is not None:
            network = controller if controller.diagnostics.solver == "neural" else None
            if on_controller is not None:
                on_controller(len(data), controller)


def _explorer(task: Task, model: nn.Module, solver: Solver, alpha: float, options: dict[str, Any]) -> Controller | None:
    """It need not work from every start, and a network that fails goes on learning. None if the model is too poor."""
    quick = solver.for_exploring(task) or Auto(quick=True, memory_gb=solver.memory_gb)
    try:
        problem, _ = prepare(task, model, alpha, solver=quick, min_share=0, device=hardware.device_in_use(), **options)
        if task.is_episodic and isinstance(quick, Neural) and quick.local_law:
            law = Attempt.of(problem, Riccati())  # a plant that falls over at once is far easier for it to hold
            if law.answer and problem.check(law.answer).share >= _USEFUL_SHARE and not problem.target.may_be_beaten:
                quick = Riccati()
        return controller_for(problem, quick, may_fail=isinstance(quick, Neural)).cpu()  # where plants step
    except SolveError:
        return None


@torch.no_grad()
def _plant_agrees(controller: Controller, episodes: Transitions) -> bool:
    """Whether it works on its model, and there repeats these episodes from their starts and under their noise."""
    if controller.needs_feedback:
        return False
    space, first_rows, noise = controller.state, episodes.first_rows, episodes.action - controller(episodes.state)
    x, lengths = episodes.state[first_rows], first_rows.diff(append=torch.tensor([len(episodes)]))
    low, high, _ = space.bounds(x)
    for step in range(int(lengths.max())):
        goes_on = step < lengths
        rows, states = first_rows[goes_on] + step, x[goes_on]
        x[goes_on] = controller.model(states, controller.system.nearest_action(controller(states) + noise[rows]))
        if not (space.wrap(x[goes_on] - episodes.next_state[rows]).abs() <= _AGREEMENT * (high - low)).all():
            return False
    return (controller.diagnostics.working_share or 0) >= MIN_SHARE
