"""A global policy that hands over to the local law near the target."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch.parts import Part
from lmgtorch.policies.base import Policy
from lmgtorch.policies.local_law import LocalLaw


class LawRegion(nn.Module, Part):
    """The errors e from the target at which the local law is in control. It is the union of two sets:

    - an ellipsoid, |e·F|² ≤ 1, in which the law works although its actions may be clipped;
    - the errors from which it never clips, max|e·D| ≤ 1, within the wider ellipsoid `shrink`·|e·F|² ≤ 1.

    Args:
        factor: F.
        demand: D. Each column gives one action of the unclipped law at one later time, as a share of its limit.
    """

    name = "law_region"
    factor: Tensor
    demand: Tensor

    def __init__(
        self, factor: Float[Tensor, "state state"], demand: Float[Tensor, "state columns"], shrink: float
    ) -> None:
        super().__init__()
        self.register_buffer("factor", factor)
        self.register_buffer("demand", demand)
        self.shrink = float(shrink)

    def forward(self, error: Float[Tensor, "*batch state"]) -> Float[Tensor, "*batch"]:
        """A squared distance from the target, which is 1 on the region's boundary."""
        whitened, demands = error @ self.factor, error @ self.demand
        level = (whitened * whitened).sum(-1)
        return (demands * demands).amax(-1).clamp(level * self.shrink, level)

    @property
    def first_clip(self) -> float:
        """The lowest value of |e·F|² at which the law clips, then or later."""
        return float(1 / torch.linalg.solve(self.factor, self.demand).square().sum(0).max())

    def scaled(self, size: float) -> "LawRegion":
        """The region that is `size` times as wide."""
        return LawRegion(self.factor / size, self.demand / size, self.shrink)

    def arguments(self) -> dict[str, Any]:
        return {"factor": self.factor, "demand": self.demand, "shrink": self.shrink}


class JoinedPolicy(Policy):
    """The law's weight is 1 in its region, and falls linearly to 0 at twice the squared distance."""

    name = "joined"

    def __init__(self, outer: Policy, law: LocalLaw, region: LawRegion) -> None:
        super().__init__()
        self.outer, self.law, self.region = outer, law, region
        self.rows_at_once, self.lookahead = outer.rows_at_once, outer.lookahead

    def forward(self, x: Tensor) -> Tensor:
        law, error = self.law, self.law.error(x)
        distance = self.region.forward(error)
        if torch.compiler.is_exporting():
            return _blend(self.outer.forward(x), law.respond(error), distance)
        # Most states need only one of the two policies, and the global one is by far the slower.
        if not len(x) or float(distance.min()) >= 2:
            return self.outer.forward(x)
        action, rows = law.respond(error), (~(distance <= 1)).nonzero()[:, 0]
        if not len(rows):
            return action
        return action.index_copy(0, rows, _blend(self.outer.forward(x[rows]), action[rows], distance[rows]))

    def disturbance(self, x: Tensor) -> Tensor:
        return self.outer.disturbance(x)

    @property
    def description(self) -> str:
        outer = "a gentler law" if isinstance(self.outer, LocalLaw) else self.outer.description
        return f"{outer}, joined to {self.law.description}"

    def arguments(self) -> dict[str, Any]:
        return {"outer": self.outer, "law": self.law, "region": self.region}


def _blend(outer: Tensor, local: Tensor, distance: Tensor) -> Tensor:
    weight = (2 - distance).clamp(max=1)[:, None]
    return torch.where(weight > 0, outer.lerp(local, weight), outer)  # far away, the distance may overflow
