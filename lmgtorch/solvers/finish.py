"""From a problem to a checked controller, with its estimator and its tracking."""

import torch
from torch import Tensor

from lmgtorch import hardware
from lmgtorch.control.contents import Contents, Diagnostics
from lmgtorch.control.controller import Controller
from lmgtorch.control.estimator import Estimator, RateEstimator
from lmgtorch.control.history import History
from lmgtorch.control.tracking import Tracking
from lmgtorch.dynamics.processes import LinearProcess, Process
from lmgtorch.errors import SolveError
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.base import Solver
from lmgtorch.solvers.check.closed_loop import Settling, settle
from lmgtorch.solvers.local.target import Target
from lmgtorch.solvers.loop.gentle import gentle_tracking
from lmgtorch.solvers.loop.linearised import Linearised
from lmgtorch.solvers.loop.regulation import regulate, resting_target
from lmgtorch.solvers.problem import Problem

_MOST_AXES_FOR_A_GLOBAL_POLICY = 12
# Of the ranges: how near a controller must settle with a local law, and without one.
_SETTLED, _HOVERING = 0.005, 0.05
_NEAR_STARTS, _NEAR_SHARE = 16, 0.05


@torch.no_grad()
def controller_for(problem: Problem, solver: Solver, *, may_fail: bool = False) -> Controller:
    """`may_fail` is for a controller that only explores, and so is of use even if it fails the check."""
    if solver.tunes_loops and problem.is_a_loop:
        try:
            return _tuned_loop(problem)
        except SolveError:  # a global policy may yet do it, as for a swing-up
            is_linear = isinstance(problem.modelled.model.inner, LinearProcess)
            if is_linear or len(problem.task.state) > _MOST_AXES_FOR_A_GLOBAL_POLICY:
                raise
    return _solved(problem, solver, may_fail)


def _solved(problem: Problem, solver: Solver, may_fail: bool) -> Controller:
    task, target, steps_before = problem.declared, problem.target, problem.log.steps
    with hardware.memory_errors_reported("the solve"):
        answer = solver.solve(problem)
        verdict = problem.check(answer)
    if verdict.failure is not None and not may_fail:
        raise SolveError(verdict.failure.message)
    shares = () if may_fail else problem.check.shares_on_members(answer)
    if 2 * sum(share < problem.check.min_share / 2 for share in shares) > len(shares):
        listed = ", ".join(f"{share:.0%}" for share in shares)
        raise SolveError(
            f"the controller works on the mean of the model's members, but fails on most of them: it works from "
            f"{listed} of the starts. They disagree too much for one controller; gather more data, or raise alpha"
        )
    diagnostics = Diagnostics(
        horizon=task.horizon,
        steps=problem.log.steps - steps_before,
        residual=answer.residual,
        cut_at=answer.cut_at,
        reaches_goal=None if task.goal is None else verdict.share,
        solver=answer.solver,
        starts=problem.check.starts.description,
        working_share=verdict.share,
        cost=verdict.cost,
        idle_cost=verdict.idle_cost,
        rollout_steps=problem.check.steps,
        remedies=answer.remedies,
        remark=target.remark,
        member_shares=shares,
        settling_steps=verdict.settling_steps,
    )
    law, tracking = answer.local_law if problem.offset_free else None, None
    if law is not None or task.needs_feedback:
        # Without a law, the policy may keep moving where that is cheaper than any rest, as when it holds a speed.
        centre = problem.modelled.costs.cheapest if answer.local_law is None and target.may_be_beaten else target.state
        plant = Linearised(
            task,
            problem.modelled.model,
            centre[: len(task.state)],
            _holding(target),
            problem.noise,
            is_tuned=False,
        )
        tracking = gentle_tracking(plant, law, problem.uncertainty)
    controller = _assembled(problem, answer, target, diagnostics, tracking)
    if task.needs_feedback and not may_fail:  # the policy was solved without the set-points and the slew limits
        starts = problem.check.starts.states[problem.check.starts.is_main & verdict.rollouts.works]
        tolerance = _HOVERING if law is None else _SETTLED
        _require_settling(problem, controller, starts[:, : len(task.state)], tolerance, problem.modelled.crossing_steps)
    return controller


def _tuned_loop(problem: Problem) -> Controller:
    task, model = problem.declared, problem.modelled.model
    target = resting_target(task, model) if isinstance(model.inner, Process) else problem.target
    starts, description = getattr(model.inner, "data_starts", torch.empty(0)), "starts taken from the model's data"
    if problem.starts is not None:
        starts, description = problem.starts, "the given starts"
    elif not len(starts):
        offsets = task.state.scatter(_NEAR_STARTS).to(target.state) - task.state.middle(target.state)
        starts, description = target.state + _NEAR_SHARE * offsets, "starts near the target"
    diagnostics = Diagnostics(task.horizon, 0, None, solver="riccati", starts=description, remark=target.remark)
    starts, refusals = task.state.confine(starts), list[SolveError]()
    for answer, tracking in regulate(
        task, problem.task.system, model, target.rest, starts, problem.game, problem.uncertainty, problem.noise
    ):
        controller = _assembled(problem, answer, target, diagnostics, tracking)
        try:
            found = _require_settling(problem, controller, starts, _SETTLED)
        except SolveError as error:
            refusals.append(error)
            continue
        controller.diagnostics = controller.diagnostics._replace(
            working_share=found.share,
            cost=found.cost,
            rollout_steps=found.steps,
            remedies=("a gentler law",) * bool(refusals),
        )
        return controller
    raise refusals[-1]


def _require_settling(
    problem: Problem, controller: Controller, starts: Tensor, tolerance: float, least_steps: int = 0
) -> Settling:
    found = settle(controller, problem.declared, problem.modelled.model, starts, tolerance, least_steps)
    if failure := found.failure(problem.check.min_share):
        advice = (
            "Give each set-point an action of its own, or narrow their ranges"
            if found.failures
            else "Start nearer to the target"
        )
        slew = ", allow a faster slew" * (min(problem.declared.largest_moves) < torch.inf)
        raise SolveError(f"on its own model {failure}. {advice}{slew}, or allow stronger actions")
    controller.diagnostics = controller.diagnostics._replace(unreachable=tuple(found.unreachable))
    return found


def _holding(target: Target) -> Tensor:
    return target.idle_action[0] if target.rest is None else target.rest.action


def _assembled(
    problem: Problem, answer: Answer, target: Target, diagnostics: Diagnostics, tracking: Tracking | None
) -> Controller:
    task, model = problem.declared, problem.modelled.model
    estimator: Estimator = RateEstimator(task.system, model)
    if isinstance(model.inner, Process):
        estimator = History(model, task.with_usual_exogenous(_holding(target)[None])[0])
    average_cost = answer.step_cost + problem.modelled.costs.floor if task.horizon == "average cost" else 0.0
    parts = answer.value, answer.policy, estimator
    return Controller(Contents(task.system, answer.game, model, *parts, average_cost, diagnostics, tracking=tracking))
