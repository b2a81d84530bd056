"""Choose α for a continuous task, without a real step."""

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from lmgtorch import alpha_search, checks, seeds
from lmgtorch.control.controller import Controller
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics import Descent
from lmgtorch.dynamics.fitting import will_learn
from lmgtorch.dynamics.frozen import Models
from lmgtorch.dynamics.learned import LearnedModel
from lmgtorch.dynamics.processes import Process
from lmgtorch.errors import InputError
from lmgtorch.evaluation.evaluate import Outcome, evaluate_on
from lmgtorch.evaluation.trial import DEFAULT_STEPS, Trial
from lmgtorch.hardware import CPU
from lmgtorch.plants.imperfect import Imperfect
from lmgtorch.plants.variations import UncertaintySet, Variation
from lmgtorch.solvers.finish import controller_for
from lmgtorch.solvers.solve import prepare
from lmgtorch.task import Task
from lmgtorch.tuning import uncertainty

REFITS = 3
_POOR_SUCCESS = 0.5
_FAR_OUTSIDE = 2  # widths of a range


def choose_alpha(
    task: Task,
    model: Models,
    data: Transitions | None = None,
    trial: Trial | None = None,
    *,
    vary: UncertaintySet | None = None,
    refits: int = REFITS,
    alphas: Sequence[float] = alpha_search.ALPHAS,
    noise: Mapping[str, float] | None = None,
    untrained: Models | None = None,
    descent: Descent | None = None,
    seed: int = 0,
    callback: Callable[[alpha_search.AlphaResult], None] | None = None,
    **solving: Any,
) -> alpha_search.AlphaChoice[Controller]:
    """The α, with its controller, whose worst mean episode cost over the plausible plants is lowest.

    Args:
        data: What the model was fitted to. It gives the refits, the starts and the noise of the plausible plants.
        trial: How each is tried. The default is 100 episodes of 500 steps.
        vary: Values of `actuator_gain`, `action_delay`, `sensor_noise` or an `Exact` model's parameters, each
            tried alone; or a list of such mappings, each tried in every combination. By default each varies mildly.
            The neural solver also trains against a set that is given.
        refits: How many models are fitted to resampled data. An uncertain model's members take their place.
        noise: The standard deviation of each reading, as `Log.sensor_noise` gives it.
        untrained: What the refits start from, for a module that would otherwise keep what it has learned.
        solving: Passed on to `solve`.

    Raises:
        SolveError: No α gives a controller.
    """
    alphas, refits = alpha_search.checked_alphas(alphas), checks.whole("refits", refits, least=0)
    if not isinstance(trial, Trial | None):
        raise InputError(f"trial must be an lmg.Trial, not a {type(trial).__name__}")
    judged, warnings = trial or Trial(steps=DEFAULT_STEPS), []
    plants = uncertainty.declared(task, uncertainty.as_plant(task, model, data, noise), vary)
    fresh = model if untrained is None or isinstance(model, LearnedModel | Process) else untrained
    members = uncertainty.members(task, model, data, noise)
    plants |= {name: Variation(Imperfect(each, task.system), {}) for name, each in members.items()}
    for name in (f"refit {number + 1}" for number in range(0 if members else refits)):
        if data is not None and will_learn(fresh, descent):
            try:
                refit = uncertainty.refitted(task, fresh, data, descent, seeds.stream(seed, name))
            except InputError as error:
                warnings.append(f"Alpha was chosen without {name}, since half of the data give no model: {error}.")
            else:
                plants[name] = Variation(Imperfect(uncertainty.as_plant(task, refit, data, noise), task.system), {})

    problem, solver = prepare(task, model, alphas[0], seed=seed, **solving)
    problem = dataclasses.replace(problem, noise=noise)
    if solver.tunes_loops and problem.is_a_loop and not task.state.angles:  # with angles it may need a swing-up
        alphas = alphas[:1]
        warnings.append("Alpha has no effect on a tuned loop. It was tuned against the gains and the delays instead.")
    # The solver's price of one step in a forbidden state, which an episode's cost leaves out.
    penalty = task.penalty * problem.modelled.costs.scale
    outcomes: dict[float, list[Outcome]] = {}

    def solved(alpha: float, last: Controller | None) -> Controller:
        controller = controller_for(problem.against(vary).with_game(alpha=alpha).starting_from(last), solver)
        if problem.modelled.device != CPU:  # plants step on the CPU, and the next solve still needs the model
            controller = copy.deepcopy(controller).cpu()
        if (
            not problem.is_a_loop
            and controller.diagnostics.solver != "neural"
            and controller.game.temperature != problem.game.temperature
        ):
            warnings.append(
                f"At alpha = {alpha:g} the solver changed the temperature to {controller.game.temperature:.3g}. "
                "Set the temperature to compare values of alpha alone."
            )
        if noise:
            controller.expect_noise(noise)
        return controller

    def costs_of(controller: Controller) -> dict[str, float]:
        found = evaluate_on(controller, task, list(plants.values()), judged, seeds.stream(seed, "choice of alpha"))
        outcomes[controller.game.alpha] = found
        return {
            name: math.inf
            if _diverges(task, each)
            else each.scores.mean("cost") + penalty * each.scores.mean("forbidden_rate", 0)
            for name, each in zip(plants, found, strict=True)
        }

    choice = alpha_search.search(alphas, solved, costs_of, callback)
    rates = {name: each.scores.mean("success_rate") for name, each in zip(plants, outcomes[choice.alpha], strict=True)}
    if failing := [name for name, rate in rates.items() if rate < _POOR_SUCCESS]:
        warnings.append(f"Even the chosen alpha fails most episodes on these plausible plants: {'; '.join(failing)}.")
    if lost := [name for name, cost in choice.chosen.costs.items() if math.isinf(cost)]:
        warnings.append(f"Even at the chosen alpha, the state runs away on these plausible plants: {'; '.join(lost)}.")
    choice.warnings.extend(warnings)
    return choice


def _diverges(task: Task, outcome: Outcome) -> bool:
    """How far a state has run away by the end of an episode says nothing of which alpha is better."""
    ends = torch.stack([each.states[-1] for each in outcome.trajectories])
    return bool(task.state.contains(ends, _FAR_OUTSIDE).double().mean() < 0.5)
