"""When one attempt of the neural solver slows down and stops, judged by the checks of its policy so far."""

from dataclasses import dataclass, field
from typing import NamedTuple

CHECK_EVERY = 100
# The search ends once this many steps have not gained this share: with a policy that passes, and without one.
_PATIENCE, _WORTHWHILE = 200, 0.1
_PATIENCE_WHILE_FAILING, _WORTHWHILE_WHILE_FAILING = 800, 0.05
_FEWEST_SETTLING_STEPS = 200
_EASED_STEPS = 400
_FAR_WORSE = 0.3
_ROUGH_SHARE = 0.3


class Standing(NamedTuple):
    """How a policy did in the check."""

    passes: bool
    share: float
    cost: float
    """The mean over all of the starts, and over the uncertainty set if there is one."""

    def beats(self, other: "Standing", margin: float = 0.0) -> bool:
        if self.passes != other.passes:
            return self.passes
        # A policy that only just misses the target has a low share, and may yet be the best one to go on from.
        if abs(self.share - other.share) > (margin if self.passes else _ROUGH_SHARE):
            return self.share > other.share
        return self.cost < other.cost - margin * abs(other.cost)


@dataclass
class Schedule:
    """An attempt searches at the full learning rate, and then settles while that rate falls to nothing.

    Args:
        end: The last step. It is brought forward once the search no longer gains.
        settles_from: The last step of the search.
    """

    end: int
    settles_from: int
    step: int = 0
    standings: list[Standing] = field(default_factory=list)

    @classmethod
    def of_at_most(cls, steps: int) -> "Schedule":
        return cls(steps, 2 * steps // 3)

    @property
    def rate(self) -> float:
        """As a share of the full rate."""
        return min((self.end - self.step) / (self.end - self.settles_from), 1)

    @property
    def easing(self) -> float:
        """Falls from 1 to 0 over the first steps, during which the problem is made easier."""
        return max(1 - self.step / self._eased_steps, 0)

    @property
    def _eased_steps(self) -> int:
        return max(min(_EASED_STEPS, self.end // 3), 1)

    def is_best(self, standing: Standing, margin: float) -> bool:
        """Whether no earlier policy is better by this margin. One for an easier problem yields to any that passes."""
        first = (self._eased_steps - 1) // CHECK_EVERY if standing.passes and not self.easing else 0
        return not any(earlier.beats(standing, margin) for earlier in self.standings[first:])

    @property
    def has_relapsed(self) -> bool:
        """Whether the last two checks were far worse than an earlier one that passed."""
        *earlier, before, last = self.standings[:1] + self.standings
        return any(each.passes and each.beats(before, _FAR_WORSE) and each.beats(last, _FAR_WORSE) for each in earlier)

    @property
    def is_time_to_check(self) -> bool:
        return self.step % CHECK_EVERY == 0 or self.step == self.end

    def end_search_if_stalled(self) -> None:
        passed = any(each.passes for each in self.standings)
        patience, gain = (_PATIENCE, _WORTHWHILE) if passed else (_PATIENCE_WHILE_FAILING, _WORTHWHILE_WHILE_FAILING)
        earlier, recent = self.standings[: -patience // CHECK_EVERY], self.standings[-patience // CHECK_EVERY :]
        gains = any(all(each.beats(other, gain) for other in earlier) for each in recent)
        if self.step < self.settles_from and not gains:
            self.settles_from = self.step
            self.end = min(self.end, self.step + max(self.step // 3, _FEWEST_SETTLING_STEPS))
