"""A dynamics model of your own: any module from (x, u) to the next x."""

import torch
from torch import Tensor, nn

import lmgtorch as lmg


class Residual(nn.Module):
    def __init__(self, task: lmg.Task, width: int = 64) -> None:
        super().__init__()
        self.state = task.state
        inputs = len(task.state) + len(task.state.angles) + len(task.action)
        self.shortcut = nn.Linear(inputs, len(task.state))
        self.layers = nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, len(task.state)))

    def forward(self, x: Tensor, u: Tensor) -> Tensor:
        inputs = torch.cat([self.state.embed(x), u], dim=-1)  # angles become sine and cosine
        change: Tensor = self.shortcut(inputs) + self.layers(inputs)
        return x + change
