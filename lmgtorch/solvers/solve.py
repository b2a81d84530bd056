"""From a task and a model to a checked controller."""

import inspect
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from lmgtorch import checks, hardware, seeds
from lmgtorch.control.controller import Controller
from lmgtorch.dynamics.frozen import Models, is_list
from lmgtorch.dynamics.processes import Process
from lmgtorch.errors import InputError
from lmgtorch.game import Game
from lmgtorch.plants.variations import UncertaintySet, alone_or_crossed
from lmgtorch.solvers import SOLVERS, Solver
from lmgtorch.solvers.check.starts import checked_starts
from lmgtorch.solvers.check.verdict import MIN_SHARE, Check, checked_share
from lmgtorch.solvers.finish import controller_for
from lmgtorch.solvers.local.target import Target
from lmgtorch.solvers.modelled_task import ModelledTask
from lmgtorch.solvers.problem import Problem, SolverStep, StepLog, is_a_loop
from lmgtorch.storage import without_nones
from lmgtorch.task import Task

_DEFAULT_TEMPERATURE = 0.01  # of the largest one-step cost


def solve(
    task: Task,
    model: Models,
    alpha: float = 0.75,
    *,
    temperature: float | None = None,
    solver: str | Solver = "auto",
    starts: Tensor | ArrayLike | None = None,
    min_share: float = MIN_SHARE,
    vary: UncertaintySet | None = None,
    offset_free: bool = True,
    seed: int = 0,
    init: Controller | None = None,
    callback: Callable[[SolverStep], None] | None = None,
    device: str | torch.device | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Controller:
    """Solve the game on `model`, check the answer by rollouts on that model, and return its controller.

    Args:
        model: Any module or function `(x, u) -> next x`, batched. A module is copied. It may return members, a
            mean and a log-variance, or a distribution, and a list of models is an ensemble.
        alpha: Robustness, from 0 to 1.
        temperature: λ. The default is the task's.
        solver: An object from `lmg.solvers`, or the name of one.
        starts: States of shape (n, state) from which the controller must work.
        min_share: The share of the starts from which it must work.
        vary: An uncertainty set to solve against, as `choose_alpha` takes it. A grid takes none.
        offset_free: Whether `start()` cancels a constant load near the target. A tuned loop always does.
        seed: Fixes whatever is random in the solve and the check.
        init: A controller to start from.
        callback: Called after every step.
        device: Where to compute. The default is where the model's tensors are.
        checkpoint: A folder in which a long solve keeps its progress, and from which the same one resumes.
        options: Those of the named solver, such as `resolution`.

    Raises:
        SolveError: The solve did not converge, or its controller failed the check.
    """
    return controller_for(
        *prepare(
            task,
            model,
            alpha,
            temperature=temperature,
            solver=solver,
            starts=starts,
            min_share=min_share,
            vary=vary,
            offset_free=offset_free,
            seed=seed,
            init=init,
            callback=callback,
            device=device,
            checkpoint=checkpoint,
            **options,
        )
    )


@torch.no_grad()
def prepare(
    task: Task,
    model: Models,
    alpha: float,
    *,
    temperature: float | None = None,
    solver: str | Solver = "auto",
    starts: Tensor | ArrayLike | None = None,
    min_share: float = MIN_SHARE,
    vary: UncertaintySet | None = None,
    offset_free: bool = True,
    seed: int = 0,
    init: Controller | None = None,
    callback: Callable[[SolverStep], None] | None = None,
    device: str | torch.device | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> tuple[Problem, Solver]:
    """The first half of `solve`, for a caller that goes on to solve several games on one model."""
    if init is not None and not (isinstance(init, Controller) and init.state.has_axes_of(task.state)):
        raise InputError(f"init must be a controller for the same state space, {task.state}")
    folder = None if checkpoint is None else Path(checkpoint).expanduser()
    if folder is not None and not folder.is_dir():
        raise InputError(f"checkpoint must be a folder that exists, not {folder}")
    device, chosen = hardware.usable_device(_device_of(model) if device is None else device), solver_of(solver, options)
    given, min_share, declared = checked_starts(task, starts), checked_share(min_share), task
    whole_starts = given
    if isinstance(model, Process):
        if model.memory.system != task.system:
            raise InputError(f"the model was identified for {model.memory.system}, not for the task's {task.system}")
        task, known = model.memory.whole_task(task), task.state.confine(model.data_starts) if given is None else given
        whole_starts = model.state_at_rest(known) if len(known) else None
    if alone_or_crossed(vary) and not (chosen.tunes_loops and is_a_loop(declared, model)):
        if (robust := chosen.for_uncertainty(task)) is None:
            raise InputError("vary needs the neural solver; with a grid, use choose_alpha")
        chosen = robust
    chosen.validate(task, device)

    modelled = ModelledTask(task, model, device)
    target, temperature = Target(modelled), task.temperature if temperature is None else temperature
    default_temperature = _DEFAULT_TEMPERATURE * modelled.costs.scale if task.bounded else 1.0
    problem = Problem(
        declared=declared,
        starts=given,
        offset_free=checks.flag("offset_free", offset_free),
        modelled=modelled,
        target=target,
        check=Check(modelled, target, whole_starts, min_share, seeds.stream(seed, "check")),
        game=Game(alpha, default_temperature if temperature is None else temperature, task.discount or 1.0),
        penalty=task.penalty,
        temperature_is_default=temperature is None,
        guess=None,
        init=None,
        uncertainty=[],
        log=StepLog(callback),
        checkpoint=folder,
        seed=seed,
    )
    return problem.starting_from(init).against(vary), chosen


def solver_of(solver: str | Solver, options: dict[str, Any]) -> Solver:
    given = without_nones(options)
    if isinstance(solver, Solver):
        if given:
            raise InputError(f"a solver object has its own options, so pass {next(iter(given))} to it and not to solve")
        return solver
    if not isinstance(solver, str) or solver not in SOLVERS:
        raise InputError(f"solver must be an object from lmg.solvers or one of {', '.join(SOLVERS)}, not {solver!r}")
    known = inspect.signature(SOLVERS[solver]).parameters
    if unknown := [name for name in given if name not in known]:
        raise InputError(
            f"{unknown[0]} does not apply to solver={solver}, which takes {', '.join(known) or 'no options'}"
        )
    return SOLVERS[solver](**given)


def _device_of(model: Models) -> torch.device:
    if is_list(model) and len(model):
        return _device_of(model[0])
    tensors = itertools.chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else ()
    return next((tensor.device for tensor in tensors), hardware.CPU)
