"""How a controller is judged."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch import checks, hardware, seeds
from lmgtorch.errors import InputError
from lmgtorch.space import Range, Space
from lmgtorch.task import Function

DEFAULT_STEPS = 500
_BYTES_PER_EPISODE = 5000


@dataclass(kw_only=True)
class Trial:
    """Args:
    steps: The length of an episode, unless it ends sooner.
    success: True for the states that count as arrived. The default is the task's goal, if it has one.
    hold: With 0, an episode succeeds and ends when it arrives. Otherwise it runs in full, and succeeds if
        it is there throughout its last `hold` steps. So does one that starts there, for its
            last step. Entering a forbidden state always fails it.
    within: True for the states that an episode must keep to, or it fails. The solver is not told of it.
    start: For each state axis, a value or a `[low, high]` to draw from. The default is the plant's own starts.
    termination: In place of `success`, what it means when an environment ends an episode itself. With "failure", one
        succeeds unless it is ended. With "success", it must be ended, and without a penalty.
    success_above: With "success", the reward that an ending must exceed, in place of that rule.
    seed: Fixes the starts and the noise, whatever seed the evaluation is given.
    """

    steps: int
    episodes: int = 100
    success: Function | None = None
    hold: int = 0
    within: Function | None = None
    start: Mapping[str, float | Sequence[float]] | None = None
    termination: Literal["success", "failure"] | None = None
    success_above: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if not all(region is None or callable(region) for region in (self.success, self.within)):
            raise InputError("a trial's success or within must be a function of the state")
        self.steps = checks.whole("the trial's steps", self.steps, least=1)
        self.episodes = checks.whole("episodes", self.episodes, least=1)
        self.hold = checks.whole("hold", self.hold, least=0)
        if self.hold > self.steps:
            raise InputError(f"a trial of {self.steps} steps cannot hold for {self.hold}")
        if self.termination not in (None, "success", "failure") or (self.termination and (self.success or self.hold)):
            raise InputError("a trial's termination is success or failure, and takes the place of its success and hold")
        if self.success_above is not None:
            checks.finite("success_above", self.success_above)
        if self.seed is not None:
            self.seed = checks.whole("the trial's seed", self.seed, least=0)
        hardware.require_memory(
            self.episodes * _BYTES_PER_EPISODE, f"a trial of {self.episodes:,} episodes", "run fewer"
        )

    def with_at_most(self, episodes: int) -> Self:
        trial = copy.copy(self)
        trial.episodes = min(self.episodes, episodes)
        return trial

    def evaluation_seed(self, seed: int) -> int:
        return seeds.stream(seed, "evaluation") if self.seed is None else self.seed

    def starts(self, space: Space, seed: int) -> Float[Tensor, "episodes state"] | None:
        if self.start is None:
            return None
        if len(space.indices("the trial's start", self.start)) < len(space):
            raise InputError(f"the trial's start must name each of {', '.join(space.names)}")
        generator = torch.Generator().manual_seed(seeds.stream(seed, "starts"))
        draws = torch.rand(len(space), self.episodes, generator=generator, dtype=torch.float64)
        return torch.stack(
            [_column(name, self.start[name], draw) for name, draw in zip(space.names, draws, strict=True)], -1
        )


def _column(name: str, given: float | Sequence[float], draws: Tensor) -> Tensor:
    if isinstance(given, Sequence) and len(given) == 2:
        ends = Range(given[0], given[1])
        return ends.low + (ends.high - ends.low) * draws
    return torch.full_like(draws, checks.finite(f"the start of {name}", given))
