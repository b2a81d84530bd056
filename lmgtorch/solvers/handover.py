"""Join the local law to a global policy, and choose by rollouts how far from the target it takes over."""

import dataclasses

from lmgtorch.policies.joined import JoinedPolicy
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.local.region import SIZES
from lmgtorch.solvers.local.target import VerifiedLaw
from lmgtorch.solvers.problem import Problem

_NOTICEABLY_CHEAPER = 0.05
NARROWER = (0.15, 0.04)
_GENTLER = (10, 100, 1000)


def with_local_law(problem: Problem, answer: Answer) -> Answer:
    """The answer as it is if the task has no local law, or if its own policy does better without one."""
    law, check = problem.target.law(), problem.check
    if not isinstance(law, VerifiedLaw):
        return answer
    if problem.target.may_be_beaten:
        final_costs = check(answer).rollouts.final_cost
        if final_costs.median() < (1 - _NOTICEABLY_CHEAPER) * law.regulator.cost:
            return answer

    best = joined(problem, answer, law, SIZES[0])
    if problem.modelled.model.members > 1:  # the law was made for their mean, and knows nothing of where they disagree
        for narrower in (joined(problem, answer, law, size) for size in NARROWER):
            best = narrower if check.is_better(narrower, best) else best
    if check(best).failure is None:
        if (size := _cheapest_size(problem, best, law)) == SIZES[0]:
            return best
        wider = joined(problem, answer, law, size)
        return wider if check.is_better(wider, best) else best
    # A coarse policy may never bring the state into the region, and yet reach a wider one or that of a gentler law.
    options = [(1, size) for size in SIZES[1:]] + [(each, 1) for each in _GENTLER if not law.regulator.has_action_cost]
    for gentleness, size in options:
        if isinstance(other_law := problem.target.law(gentleness), VerifiedLaw):
            other = joined(problem, answer, other_law, size)
            if check(other).failure is None:
                return other
            best = other if check(other).score > check(best).score else best
    return answer if check(answer).failure is None else best  # it may rightly keep away from a wall beside the target


def _cheapest_size(problem: Problem, answer: Answer, law: VerifiedLaw) -> float:
    """Past its own region the law is not optimal, but may beat the grid. Starts inside a region get the law's cost."""
    check = problem.check
    gains = check.gains(check.local_law, check(answer).rollouts)
    gains = gains * (gains.abs() > _NOTICEABLY_CHEAPER)
    distances = law.region(problem.task.state.wrap(check.starts.states - law.regulator.state))
    safe = [size for size in SIZES if size <= law.safe_size]
    return max(safe, key=lambda size: float(gains[distances <= size**2].sum()))


def joined(problem: Problem, answer: Answer, law: VerifiedLaw, size: float) -> Answer:
    policy = JoinedPolicy(answer.policy, law.policy(problem.task, problem.game), law.region.scaled(size))
    # A state is sure to settle only where the law both works and has all the weight.
    return dataclasses.replace(answer, policy=policy, local_law=law._replace(region=law.region.scaled(min(size, 1))))
