"""A controller for a rig with memory, set-points or slew limits: the tuned loop around a linear law."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from lmgtorch.control.tracking import Tracking
from lmgtorch.dynamics.frozen import FrozenModel
from lmgtorch.dynamics.processes import Process
from lmgtorch.errors import SolveError
from lmgtorch.game import Game
from lmgtorch.logs.table import Array
from lmgtorch.plants.variations import Changes
from lmgtorch.policies.local_law import LocalLaw
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.local.target import RestPoint, Target
from lmgtorch.solvers.loop.linearised import Linearised
from lmgtorch.solvers.loop.simulation import Case, cases_of
from lmgtorch.solvers.loop.steps import StepTest
from lmgtorch.solvers.loop.tuning import Design, tuned, usual_cases
from lmgtorch.solvers.modelled_task import ModelledTask
from lmgtorch.task import System, Task
from lmgtorch.values.quadratic import QuadraticValue

# Of the ranges: the least noise that a sensor is taken to have, and that of one about which nothing is known.
_LEAST_NOISE, _USUAL_NOISE = 1e-4, 1e-3


def resting_target(task: Task, model: FrozenModel) -> Target:
    """A model with memory has the same rest points as one whose past is always a rest at its present."""
    process = model.inner
    assert isinstance(process, Process)

    def at_rest(x: Tensor, u: Tensor) -> Tensor:
        return model.forward(process.memory.at_rest(x, process.openings(task.with_usual_exogenous(u))), u)[
            :, : x.shape[1]
        ]

    return Target(ModelledTask(task, at_rest, model.precision.device))


def step_test(
    task: Task, model: FrozenModel, state: Tensor, action: Tensor, noise: Mapping[str, float] | None
) -> StepTest:
    plant = Linearised(task, model, state, action, noise, is_tuned=True)
    widths: Array = plant.widths[task.sensing.measured]
    deviations = _USUAL_NOISE * widths if plant.noise is None else plant.noise
    return StepTest(plant, np.maximum(deviations, _LEAST_NOISE * widths))


def cases_for(plant: Linearised, uncertainty: Sequence[Changes]) -> list[Case]:
    """The usual ones, and the gains and delays of the user's uncertainty set."""
    return list(
        dict.fromkeys(
            [*usual_cases(0 if plant.process is None else float(plant.process.gain_error)), *cases_of(uncertainty)]
        )
    )


def regulate(
    task: Task,
    whole: System,
    model: FrozenModel,
    rest: RestPoint | None,
    starts: Tensor,
    game: Game,
    uncertainty: Sequence[Changes],
    noise: Mapping[str, float] | None,
) -> Iterator[tuple[Answer, Tracking]]:
    """The best, and then gentler ones. `whole` is the system with the model's memory in its state."""
    if rest is None:
        raise SolveError("no state within the ranges can be held: allow stronger actions, or check the model")
    test = step_test(task, model, rest.state, rest.action, noise)
    plant = test.plant
    starts = starts if plant.process is None else plant.process.state_at_rest(starts)
    for design in tuned(test, cases_for(plant, uncertainty), plant.space.wrap(starts.cpu() - plant.centre).numpy()):
        yield _parts(test.plant, design, whole, rest, game)


def _parts(plant: Linearised, design: Design, whole: System, rest: RestPoint, game: Game) -> tuple[Answer, Tracking]:
    loads, observed = plant.loads, plant.task.sensing.measured
    aim = plant.aim(loads, to_cheapest=True)
    tracking = plant.tracking(loads, observed, design.correction, aim, design.settling_steps, None)
    centre, holding, gain, matrix = (
        torch.as_tensor(each).to(rest.state)
        for each in (plant.centre, plant.holding[: plant.actions], design.gain, design.matrix)
    )
    answer = Answer(
        solver="riccati",
        game=game,
        value=QuadraticValue(whole.state, centre, 0 * centre, matrix),
        policy=LocalLaw(whole, game, centre, holding, gain),
        step_cost=rest.cost,
        is_global=False,
    )
    return answer, tracking
