"""Reacher-v5's reward as a written cost, on the state that `task=gymnasium` infers for it."""

import torch
from torch import Tensor


def cost(x: Tensor, u: Tensor) -> Tensor:
    shoulder, elbow = x[..., 0], x[..., 0] + x[..., 1]
    tip = torch.stack([0.1 * shoulder.cos() + 0.11 * elbow.cos(), 0.1 * shoulder.sin() + 0.11 * elbow.sin()], dim=-1)
    distance: Tensor = (tip - x[..., 2:4]).norm(dim=-1)
    return distance + u.square().sum(-1)
