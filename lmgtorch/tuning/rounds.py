"""Learn a model in rounds: fit, solve, run the controller, add its episodes, refit."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from lmgtorch import checks, seeds
from lmgtorch.control.controller import Controller
from lmgtorch.data.collect import collect
from lmgtorch.data.transitions import FOLDS, Transitions
from lmgtorch.dynamics import Descent, FitStep, fit
from lmgtorch.dynamics.fitting import Fitted
from lmgtorch.dynamics.kinds import name_of
from lmgtorch.errors import InputError, SolveError
from lmgtorch.identification.choice import Identified
from lmgtorch.identification.hidden import with_memory_if_needed
from lmgtorch.plants import Plant, Simulator
from lmgtorch.solvers import Auto, Neural, Solver
from lmgtorch.solvers.check.verdict import MIN_SHARE
from lmgtorch.solvers.finish import controller_for
from lmgtorch.solvers.solve import prepare, solver_of
from lmgtorch.task import Task
from lmgtorch.tuning import uncertainty

_AGREEMENT = 0.002  # of the ranges


class Learned(NamedTuple):
    model: nn.Module
    held_out_error: dict[str, float]
    rows_used: int
    """The other rows were far outside the ranges, or outliers."""
    data: Transitions
    random_rounds: int
    """How many rounds took random actions: the first, and any whose model gave no sound controller."""
    explorer: Controller | None = None
    """The network that collected the last round, if one did. Pass it to `solve` as `init`."""
    rounds: int = 1
    """How many were run."""
    identified: Identified | None = None
    """What was found, if the plant turned out to need memory."""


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
    callback: Callable[[int, FitStep], None] | None = None,
) -> Learned:
    """Spend up to `steps` real steps, in equal shares over the rounds, and fit a copy of `model` to all of them.

    Random actions may never reach the states that matter. Each later round takes the data there with the
    controller of the model so far, found by a quicker form of `solver`. Networks start from those of the last round.
    Where a network explores, the rounds end early once its episodes on the plant are those that the model predicts.
    With `memory`, a built-in model is given the past if the plant shows only part of its state.
    `callback` gets the round's number and each step of its fit.
    """
    steps, rounds = checks.whole("data.steps", steps, least=1), checks.whole("data.rounds", rounds, least=1)
    if rounds > steps:
        raise InputError(f"too little data: {steps} steps cannot be shared among {rounds} rounds")
    quick = solver_of(solver, {}).for_exploring(task) or Auto(quick=True)
    parts: list[Transitions] = []
    controller = network = earlier = None
    random_rounds, held_out = 0, torch.zeros(0, dtype=torch.bool)
    while True:
        number = len(parts) + 1
        share = steps * number // rounds - sum(map(len, parts))
        round_seed = seeds.stream(seed, f"round {number}")
        parts.append(
            collect(
                task,
                plant,
                share,
                episode_steps=episode_steps,
                controller=controller,
                action_share=action_share,
                seed=round_seed,
            )
        )
        data, random_rounds = Transitions.join(parts), random_rounds + (controller is None)
        report = None if callback is None else partial(callback, number)
        # A row that is held out once stays so, since each fit builds on the last.
        held_out = torch.cat([held_out, parts[-1].random_blocks(1 / FOLDS, seeds.stream(round_seed, "held out"))])
        fitted = fit(model, task, data, descent=descent, seed=seed, callback=report, held_out=held_out, earlier=earlier)
        earlier = fitted.model
        may_hide = memory and name_of(model) is not None and not isinstance(plant, Simulator)
        identified = with_memory_if_needed(task, data, earlier, model, seed) if may_hide else None
        if identified is not None:
            fitted = Fitted(identified.model, identified.one_step_error, len(data))
        if number == rounds or (network is not None and network is controller and _plant_agrees(network, parts[-1])):
            return Learned(*fitted, data, random_rounds, network, number, identified)
        starts = uncertainty.more_like(task.state, task.state.confine(data.state[data.first_rows]))
        options: dict[str, Any] = {"temperature": temperature, "starts": starts, "seed": round_seed, "init": network}
        try:  # this controller need not work from every start, and a network that fails goes on learning
            problem, _ = prepare(task, fitted.model, alpha, solver=quick, min_share=0, **options)
            controller = controller_for(problem, quick, may_fail=isinstance(quick, Neural))
        except SolveError:  # the model is still too poor
            controller = None
        else:
            network = controller if isinstance(quick, Neural) else None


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
