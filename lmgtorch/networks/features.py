"""The inputs of the networks, computed from the state's error e from a centre.

Each range gives its error over half its width, and each angle gives its sine and cosine. The region in which a plant
can be balanced may be tiny against the ranges, so a task with a local law gets further inputs that magnify it: the
law's action, tanh(K·e)/(1 + ρ/1000), and the nearness 2/√(1 + ρ/10), where ρ = |e·F|² is 1 on that region's boundary.
Both fade out as any angle's error nears half a turn, where e jumps.
"""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch.hardware import PerDevice
from lmgtorch.parts import Part
from lmgtorch.space import Space


class Features(nn.Module, Part):
    """Args:
    gain: K, in half ranges of each action.
    factor: F.
    """

    name = "features"
    ACTION_FADES_AT, NEARNESS_FADES_AT = 1000.0, 10.0
    centre: Tensor
    projection: Tensor

    def __init__(
        self,
        space: Space,
        centre: Float[Tensor, " state"],
        gain: Float[Tensor, "action state"] | None = None,
        factor: Float[Tensor, "state columns"] | None = None,
    ) -> None:
        super().__init__()
        low, high, periodic = space.bounds(centre)
        identity = torch.eye(len(space)).to(centre)
        of_law = [identity[:, :0]] * 2 if gain is None or factor is None else [gain.T, factor]
        blocks = [(identity * 2 / (high - low))[:, ~periodic], identity[:, periodic], *of_law]
        self.space, self.block_sizes = space, [block.shape[1] for block in blocks]
        self.register_buffer("centre", centre)
        self.register_buffer("projection", torch.cat(blocks, dim=1))

    @property
    def count(self) -> int:
        ranges, angles, actions, _ = self.block_sizes
        return ranges + 2 * angles + actions + bool(actions)

    def forward(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n feature"]:
        projection, (_, angle_count, action_count, _) = self.projection, self.block_sizes
        projected = self.space.wrap(x - self.centre).to(projection.dtype) @ projection
        ranges, angles, actions, whitened = projected.split_with_sizes(self.block_sizes, -1)
        parts = [ranges, angles.sin(), cosines := angles.cos()]
        if action_count:
            one, action_fading, nearness_fading, quarter = _CONSTANTS(projected)
            level = (whitened * whitened).sum(-1, keepdim=True)
            of_law = [
                actions.tanh() / torch.addcmul(one, level, action_fading),
                torch.addcmul(quarter, level, nearness_fading).rsqrt(),
            ]
            if angle_count:
                fade = (cosines.amin(-1, keepdim=True) + one).minimum(one)
                of_law = [each * fade for each in of_law]
            parts += of_law
        return torch.cat(parts, -1)

    def in_terms_of(self, older: "Features", like: Tensor) -> tuple[Tensor, Tensor]:
        """The matrix and the shift that give the older features from these, so that a network can outlive its ranges.

        The inputs of the local law are taken as they are.
        """
        ranges, angles = self.block_sizes[:2]
        moved = (self.centre - older.centre.to(self.centre)).to(like)
        ours, theirs = (each.projection.to(like)[:, : ranges + angles] for each in (self, older))
        matrix, shift, turns = torch.eye(self.count).to(like), like.new_zeros(self.count), (moved @ theirs)[ranges:]
        matrix[:ranges, :ranges], shift[:ranges] = (
            (theirs.sum(0) / ours.sum(0))[:ranges].diag(),
            (moved @ theirs)[:ranges],
        )
        cosines, sines, rows = turns.cos().diag(), turns.sin().diag(), slice(ranges, ranges + 2 * angles)
        matrix[rows, rows] = torch.cat([torch.cat([cosines, sines], 1), torch.cat([-sines, cosines], 1)])
        return matrix, shift

    def arguments(self) -> dict[str, Any]:
        *_, gain, factor = self.projection.split(self.block_sizes, dim=1)
        return {"space": self.space, "centre": self.centre, "gain": gain.T.clone(), "factor": factor.clone()}


# An operation is quicker with a tensor than with a number.
_CONSTANTS = PerDevice(
    lambda like: like.new_tensor([1, 1 / Features.ACTION_FADES_AT, 0.25 / Features.NEARNESS_FADES_AT, 0.25]).unbind()
)
