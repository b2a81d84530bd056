"""Join the local law to a global policy, and choose how far from the target it takes over."""

import dataclasses

from lmgtorch.policies.joined import JoinedPolicy
from lmgtorch.solvers.answer import Answer
from lmgtorch.solvers.local.target import VerifiedLaw
from lmgtorch.solvers.problem import Problem

# In multiples of the law's own region. Past that region the law is no longer optimal, but may still beat a coarse grid.
_WIDER = (2, 4, 16)
_NOTICEABLY_CHEAPER, _NOTICEABLE_SHARE, _WORTHWHILE = 0.05, 0.02, 0.005


def with_local_law(problem: Problem, answer: Answer) -> Answer:
    """The answer as it is if the task has no local law, or if its own policy finds something cheaper than resting."""
    law, check = problem.target.law, problem.check
    if not isinstance(law, VerifiedLaw):
        return answer

    def joined(size: float) -> Answer:
        policy = JoinedPolicy(answer.policy, law.policy(problem.task, problem.game), law.region.scaled(size))
        return dataclasses.replace(answer, policy=policy, has_local_law=True)

    best = joined(1)
    for size in _WIDER:
        law_is_cheaper = check.gains(check.local_law, check(best).rollouts) > _NOTICEABLY_CHEAPER
        if check(best).failure is None and law_is_cheaper.double().mean() <= _NOTICEABLE_SHARE:
            break
        if is_better(problem, wider := joined(size), best):
            best = wider
        elif check(best).failure is None:
            break
    if problem.target.may_be_beaten:
        final_costs = check(answer).rollouts.final_cost
        if final_costs.median() < (1 - _NOTICEABLY_CHEAPER) * law.regulator.cost:
            return answer
    return best


def is_better(problem: Problem, one: Answer, other: Answer) -> bool:
    """An answer that passes the check is better than one that fails. Otherwise the rollouts decide."""
    ours, theirs = problem.check(one), problem.check(other)
    if (ours.failure is None) != (theirs.failure is None):
        return ours.failure is None
    return bool(problem.check.gains(ours.rollouts, theirs.rollouts).mean() > _WORTHWHILE)
