"""Join the local law to a global policy, and choose by rollouts how far from the target it takes over."""

import dataclasses

from lmgtorch.policies.joined import JoinedPolicy
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.local.region import SIZES
from lmgtorch.solvers.local.target import VerifiedLaw
from lmgtorch.solvers.problem import Problem

_NOTICEABLY_CHEAPER = 0.05


def with_local_law(problem: Problem, answer: Answer) -> Answer:
    """The answer as it is if the task has no local law, or if its own policy finds something cheaper than resting."""
    law, check = problem.target.law(), problem.check
    if not isinstance(law, VerifiedLaw):
        return answer
    if problem.target.may_be_beaten:
        final_costs = check(answer).rollouts.final_cost
        if final_costs.median() < (1 - _NOTICEABLY_CHEAPER) * law.regulator.cost:
            return answer

    best = _joined(problem, answer, law, SIZES[0])
    if check(best).failure is None:
        if (size := _cheapest_size(problem, best, law)) == SIZES[0]:
            return best
        wider = _joined(problem, answer, law, size)
        return wider if is_better(problem, wider, best) else best
    for size in SIZES[1:]:  # a coarse policy may never bring the state into the region, and yet reach a wider one
        wider = _joined(problem, answer, law, size)
        if check(wider).failure is None:
            return wider
        best = wider if check(wider).score > check(best).score else best
    return best


def is_better(problem: Problem, one: Answer, other: Answer) -> bool:
    """Whether `one` passes the check too, works from as many starts, and is cheaper."""
    ours, theirs = problem.check(one), problem.check(other)
    if ours.failure is not None or ours.share < theirs.share:
        return False
    return bool(problem.check.gains(ours.rollouts, theirs.rollouts).sum() > 0)


def _cheapest_size(problem: Problem, joined: Answer, law: VerifiedLaw) -> float:
    """Past its own region the law is not optimal, but may beat the grid. Starts inside a region get the law's cost."""
    check = problem.check
    gains = check.gains(check.local_law, check(joined).rollouts)
    gains = gains * (gains.abs() > _NOTICEABLY_CHEAPER)
    distances = law.region(problem.task.state.wrap(check.starts.states - law.regulator.state))
    safe = [size for size in SIZES if size <= law.safe_size]
    return max(safe, key=lambda size: float(gains[distances <= size**2].sum()))


def _joined(problem: Problem, answer: Answer, law: VerifiedLaw, size: float) -> Answer:
    policy = JoinedPolicy(answer.policy, law.policy(problem.task, problem.game), law.region.scaled(size))
    return dataclasses.replace(answer, policy=policy, local_law=law)
