"""A finite game's policy as a controller, and its file."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from torch import Tensor, nn

from lmgtorch import checks
from lmgtorch.archive import write_archive
from lmgtorch.errors import FileError, InputError
from lmgtorch.game import Game

KIND = "tabular"


class TabularController(nn.Module):
    """Maps states, as whole numbers of any shape, to the probability of each action. NumPy in, NumPy out."""

    policy: Float[Tensor, "states actions"]
    values: Float[Tensor, " states"]
    cells: Int[Tensor, "states 2"]
    """For a grid world, each state's column and row; otherwise empty."""

    def __init__(self, policy: Tensor, values: Tensor, game: Game, average_cost: float, residual: float) -> None:
        super().__init__()
        self.register_buffer("policy", policy)
        self.register_buffer("values", values)
        self.register_buffer("cells", torch.empty(0, 2, dtype=torch.int32))
        self.game, self.average_cost, self.residual = game, average_cost, residual

    def forward(self, state: Tensor | ArrayLike) -> Any:
        return self._look_up(self.policy, state)

    def value(self, state: Tensor | ArrayLike) -> Any:
        return self._look_up(self.values, state)

    def act(self, state: int, rng: np.random.Generator | None = None) -> int:
        """Draws one action. Always taking the likeliest would be another policy, which may never arrive."""
        chances = self(checks.whole("the state", state, least=0)).astype(np.float64)
        return int(np.random.default_rng(rng).choice(len(chances), p=chances / chances.sum()))

    def state_at(self, column: int, row: int) -> int:
        """For a grid world, the state of a cell."""
        found = (self.cells == self.cells.new_tensor([column, row])).all(-1).nonzero()
        if not len(found):
            raise InputError(f"({column}, {row}) is not a cell of this controller's grid that connects to a goal")
        return int(found)

    def save(self, path: str | os.PathLike[str]) -> None:
        figures = {"average_cost": self.average_cost, "residual": self.residual}
        document = {"kind": KIND, "game": dataclasses.asdict(self.game), **figures}
        write_archive(Path(path).expanduser(), document, self.state_dict())

    @classmethod
    def from_archive(
        cls, path: Path, document: Mapping[str, Any], tensors: Mapping[str, Tensor]
    ) -> "TabularController":
        try:
            figures = float(document["average_cost"]), float(document["residual"])
            controller = cls(tensors["policy"], tensors["values"], Game(**document["game"]), *figures)
            controller.cells = tensors["cells"]
        except (LookupError, TypeError, ValueError) as error:
            raise FileError(f"{path} is damaged, or needs a newer lmgtorch: {error!r}") from error
        return controller

    def _look_up(self, table: Tensor, state: Tensor | ArrayLike) -> Any:
        index = checks.as_tensor("the state", state)
        if not ((index >= 0) & (index < len(table)) & (index == index.long())).all():
            raise InputError(f"a state must be a whole number from 0 to {len(table) - 1}, not {state!r}")
        found = table[index.long().to(table.device)].clone()
        return found.to(index.device) if isinstance(state, Tensor) else found.cpu().numpy()
