"""Where an environment ends its episodes, and whether that is a success or a failure."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from lmgtorch.data.transitions import Transitions
from lmgtorch.environments.scalar_network import ScalarNetwork
from lmgtorch.errors import InputError
from lmgtorch.space import Space

_WIDTH, _STEPS, _MOST_ROWS = 24, 120, 3000
_WEIGHT_DECAY = 1e-5
_STEPS_LOST = 10
_FOLDS, _FEWEST_TESTED = 3, 5


class Boundary(nn.Module):
    """Gives the log-odds that an episode ends on reaching a state."""

    def __init__(self, state: Space) -> None:
        super().__init__()
        self.state, self.network = state, ScalarNetwork(len(state) + len(state.angles), _WIDTH).requires_grad_(False)

    def forward(self, x: Float[Tensor, "n state"]) -> Float[Tensor, " n"]:
        return self.network.forward(self.state.embed(x))

    def fit(self, x: Float[Tensor, "n state"], ends: Bool[Tensor, " n"]) -> "Boundary":
        # The steps just before an ending show where the boundary lies, so only the others are thinned.
        is_near = functional.max_pool1d(ends.float()[None], 9, stride=1, padding=4)[0].bool()
        rows = is_near | (torch.arange(len(x)) % (len(x) // _MOST_ROWS + 1) == 0)
        self.network.scale_for(inputs := self.state.embed(x))
        inputs, labels = self.network.standardised(inputs[rows]).float(), ends[rows].float()
        weights = list(self.network.layers.requires_grad_().parameters())
        optimiser = torch.optim.LBFGS(weights, max_iter=_STEPS, history_size=20, line_search_fn="strong_wolfe")

        @torch.enable_grad()
        def loss() -> Tensor:
            optimiser.zero_grad()
            odds = self.network.layers(inputs)[:, 0]
            total = functional.binary_cross_entropy_with_logits(odds, labels, reduction="sum") / labels.sum()
            total = total + _WEIGHT_DECAY * sum(each.square().sum() for each in weights[::2])
            total.backward()
            return total.detach()

        optimiser.step(loss)
        return self.requires_grad_(False)


def successes(data: Transitions, rate: float) -> Bool[Tensor, " n"]:
    """The endings whose reward is more than some further good steps would have earned. The others are failures."""
    assert data.reward is not None
    assert data.terminated is not None
    return data.terminated & (data.reward > break_even(rate))


def break_even(rate: float) -> float:
    return _STEPS_LOST * rate


def is_falling(data: Transitions, rate: float) -> Bool[Tensor, " n"]:
    """The last steps of each episode that fails, but at most half of them. A good controller will not go there."""
    assert data.terminated is not None
    falling, first = torch.zeros_like(data.terminated), data.first_rows
    for last in (data.terminated & ~successes(data, rate)).nonzero()[:, 0].tolist():
        steps = last + 1 - int(first[first <= last].max())
        falling[last + 1 - min(steps // 2, _STEPS_LOST) : last + 1] = True
    return falling


def best_rate(data: Transitions) -> float:
    """The reward of a good step that does not end its episode."""
    assert data.reward is not None
    assert data.terminated is not None
    if data.terminated.all():
        raise InputError("every episode ended at its first step, so there are no dynamics to control")
    return float(data.reward[~data.terminated].quantile(0.9))


def held_out_rank(state: Space, data: Transitions, ends: Bool[Tensor, " n"]) -> float | None:
    """The chance that an ending gets higher odds than another step does, in episodes that the fit did not see.

    It is 0.5 if the state says nothing, and None if the endings are too few to tell.
    """
    if ends.sum() < _FEWEST_TESTED:
        return None
    # Episodes are dealt out in turn, first those that end in this way, so that each fold has its share of them.
    has_ended = torch.zeros(int(data.episode.max()) + 1, dtype=torch.bool).index_fill(0, data.episode[ends], True)
    folds, ranks = (has_ended.int().argsort(stable=True).argsort() % _FOLDS)[data.episode], []
    for tested in (folds == fold for fold in range(_FOLDS)):
        odds = Boundary(state).fit(data.next_state[~tested], ends[~tested]).forward(data.next_state[tested])
        if len(others := odds[~ends[tested]].sort().values):
            ranks.append(torch.searchsorted(others, odds[ends[tested]]) / len(others))
    return float(torch.cat(ranks).mean())
