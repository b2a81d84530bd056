"""A distribution over the combinations of a task's choices."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

_RARE = 0.3  # of an even share


class Categorical(NamedTuple):
    log_shares: Float[Tensor, "*batch k"]

    def sample(self, uniform: Float[Tensor, "*batch 1"]) -> Float[Tensor, "*batch k"]:
        """A weight of 1 for one combination and 0 for the others, with a gradient.

        The change of cost between two combinations is taken as their difference times the mean of the slopes at both.
        So the gradient is unbiased wherever the cost is quadratic in the weights.
        """
        logits, shares = self.log_shares, self.log_shares.detach().exp()
        index = (shares.cumsum(-1)[..., :-1] < uniform).sum(-1, keepdim=True)
        chosen = torch.zeros_like(shares).scatter_(-1, index, 1.0)
        weighted = shares * logits
        linear = weighted - chosen * weighted.sum(-1, keepdim=True) + logits.gather(-1, index) * (chosen - shares)
        # That gradient fades with a combination's share, so a rare one that would do better gets a lift of its own.
        if (lifted := logits.clone()).requires_grad:
            lifted.register_hook(lambda gradient: gradient.clamp(max=0))
        lift = (_RARE / shares.shape[-1] - shares).clamp(min=0) * (lifted - lifted.detach())
        return chosen + (linear - linear.detach()) / 2 + lift - chosen * lift.sum(-1, keepdim=True)

    def divergence(self, baseline: "Categorical") -> Float[Tensor, "*batch"]:
        return (self.log_shares.exp() * (self.log_shares - baseline.log_shares)).sum(-1)

    def tilted(self, exponents: Float[Tensor, "*batch k"]) -> "Categorical":
        return Categorical((self.log_shares + exponents).log_softmax(-1))
