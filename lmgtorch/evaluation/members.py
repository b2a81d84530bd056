"""Judge a controller on each member of its uncertain model."""

import copy

from jaxtyping import Float
from torch import Tensor

from lmgtorch.control.controller import Controller
from lmgtorch.evaluation.evaluate import Outcome, evaluate_on
from lmgtorch.evaluation.trial import Trial
from lmgtorch.plants.imperfect import Imperfect
from lmgtorch.plants.stand_in import StandIn
from lmgtorch.plants.variations import Variation
from lmgtorch.task import Task


def evaluate_on_members(
    controller: Controller, task: Task, trial: Trial, starts: Float[Tensor, "n state"], *, seed: int = 0
) -> list[Outcome]:
    """One outcome for each member, in order, from these starts unless the trial has its own. Empty for one model."""
    model, trial = controller.model, copy.copy(trial)
    trial.termination = None  # a model ends no episode
    plants = [StandIn(task, model.member(index), starts) for index in range(model.members)] if model.members > 1 else []
    return evaluate_on(controller, task, [Variation(Imperfect(each, task.system), {}) for each in plants], trial, seed)
