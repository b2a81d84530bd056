"""Learn a model in rounds: fit, solve, run the controller, add its episodes, refit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from torch import nn

from lmgtorch import checks, seeds
from lmgtorch.control.controller import Controller
from lmgtorch.data.collect import collect
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics import Descent, FitStep, fit
from lmgtorch.errors import InputError, SolveError
from lmgtorch.plants import Plant
from lmgtorch.solvers import Auto, Neural, Solver
from lmgtorch.solvers.solve import solve, solver_of
from lmgtorch.task import Task

_EXPLORING_STEPS = 300


class Learned(NamedTuple):
    model: nn.Module
    held_out_error: dict[str, float]
    rows_used: int
    """The other rows were far outside the ranges, or outliers."""
    data: Transitions
    random_rounds: int
    """How many rounds took random actions: the first, and any whose model gave no sound controller."""
    explorer: Controller | None = None
    """The controller that collected the last round. Pass it to `solve` as `init`."""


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
    descent: Descent | None = None,
    seed: int = 0,
    callback: Callable[[int, FitStep], None] | None = None,
) -> Learned:
    """Spend `steps` real steps, in equal shares over the rounds, and fit a copy of `model` to all of them.

    Random actions may never reach the states that matter. Each later round takes the data there with the
    controller of the model so far, found by a quicker form of `solver`.
    `callback` gets the round's number and each step of its fit.
    """
    steps, rounds = checks.whole("data.steps", steps, least=1), checks.whole("data.rounds", rounds, least=1)
    if rounds > steps:
        raise InputError(f"too little data: {steps} steps cannot be shared among {rounds} rounds")
    quick: Solver = Auto(quick=True)
    if isinstance(chosen := solver_of(solver, {}), Neural):
        quick = replace(chosen, max_steps=min(chosen.max_steps, _EXPLORING_STEPS), attempts=1)
    parts: list[Transitions] = []
    controller, random_rounds = None, 0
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
        fitted = fit(model, task, data, descent=descent, seed=seed, callback=report)
        if number == rounds:
            return Learned(*fitted, data, random_rounds, controller)
        try:  # this controller need not work from every start
            init = controller if isinstance(quick, Neural) else None
            controller = solve(
                task, fitted.model, alpha, temperature=temperature, solver=quick, min_share=0, seed=seed, init=init
            )
        except SolveError:  # the model is still too poor
            controller = None
