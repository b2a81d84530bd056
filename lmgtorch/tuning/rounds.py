"""Learn a model in rounds: fit, solve, run the controller, add its episodes, refit."""

from collections.abc import Callable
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
from lmgtorch.solvers import Auto
from lmgtorch.solvers.solve import solve
from lmgtorch.task import Task


class Learned(NamedTuple):
    model: nn.Module
    held_out_error: dict[str, float]
    rows_used: int
    """The other rows were far outside the ranges, or outliers."""
    data: Transitions
    random_rounds: int
    """How many rounds took random actions: the first, and any whose model gave no sound controller."""


def learn(
    task: Task,
    plant: Plant,
    model: nn.Module,
    steps: int,
    *,
    rounds: int = 1,
    alpha: float = 0.75,
    temperature: float | None = None,
    episode_steps: int | None = None,
    action_share: float = 1.0,
    descent: Descent | None = None,
    seed: int = 0,
    callback: Callable[[int, FitStep], None] | None = None,
) -> Learned:
    """Spend `steps` real steps, in equal shares over the rounds, and fit a copy of `model` to all of them.

    Random actions may never reach the states that matter. Each later round takes the data there with the
    controller of the model so far. `callback` gets the round's number and each step of its fit.
    """
    steps, rounds = checks.whole("data.steps", steps, least=1), checks.whole("data.rounds", rounds, least=1)
    if rounds > steps:
        raise InputError(f"too little data: {steps} steps cannot be shared among {rounds} rounds")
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
            return Learned(*fitted, data, random_rounds)
        controller = _explorer(task, fitted.model, alpha, temperature)


def _explorer(task: Task, model: nn.Module, alpha: float, temperature: float | None) -> Controller | None:
    """A quick controller, or None if the model is still too poor to give one. It need not work from every start."""
    try:
        return solve(task, model, alpha, temperature=temperature, solver=Auto(quick=True), min_share=0)
    except SolveError:
        return None
