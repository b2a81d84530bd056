"""Observed steps of a system: all that a learned model sees."""

import io
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from torch import Tensor

from lmgtorch import checks
from lmgtorch.errors import FileError, InputError
from lmgtorch.storage import write_atomically

_COLUMNS = ("state", "action", "next_state", "episode", "reward", "terminated")
FOLDS = 5
_BLOCKS_PER_FOLD = 10
_FEWEST_EPISODES, _ENOUGH_STARTS = 5, 100


class Transitions:
    """Rows of (state, action, next state), in the order of time, and optionally each row's episode number.

    Those from an environment also have its `reward`, and whether the step `terminated` the episode.
    """

    def __init__(
        self,
        state: Tensor | ArrayLike,
        action: Tensor | ArrayLike,
        next_state: Tensor | ArrayLike,
        episode: Tensor | ArrayLike | None = None,
        reward: Tensor | ArrayLike | None = None,
        terminated: Tensor | ArrayLike | None = None,
    ) -> None:
        self.state = _table("state", state)
        self.action = _table("action", action)
        self.next_state = _table("next_state", next_state)
        if self.next_state.shape != self.state.shape or len(self.action) != len(self.state):
            shapes = ", ".join(str(tuple(table.shape)) for table in (self.state, self.action, self.next_state))
            raise InputError(
                f"state, action and next_state need shapes (n, state), (n, action), (n, state), not {shapes}"
            )
        labels = torch.zeros(len(self)) if episode is None else checks.as_tensor("episode", episode).cpu()
        if labels.shape != (len(self),) or not torch.equal(labels, labels.long().to(labels)):
            raise InputError(f"episode needs one whole number for each of the {len(self)} rows")
        self.episode = labels.long()
        self.reward = None if reward is None else self._column("reward", reward)
        self.terminated = None if terminated is None else self._column("terminated", terminated) != 0

    def _column(self, name: str, values: Tensor | ArrayLike) -> Tensor:
        if (column := checks.as_tensor(name, values)).shape != (len(self),):
            raise InputError(f"{name} needs one number for each of the {len(self)} rows")
        return _table(name, column[:, None])[:, 0]

    @property
    def columns(self) -> dict[str, Tensor]:
        """The constructor's arguments."""
        return {name: each for name in _COLUMNS if (each := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, rows: Tensor | slice) -> "Transitions":
        return Transitions(**{name: each[rows] for name, each in self.columns.items()})

    @classmethod
    def join(cls, parts: Sequence["Transitions"]) -> "Transitions":
        """One after the other, with their episodes numbered on from 0."""
        episodes, first = [], 0
        for part in parts:
            labels, numbers = part.episode.unique(return_inverse=True)
            episodes.append(first + numbers)
            first += len(labels)
        shared = [name for name in _COLUMNS if all(name in part.columns for part in parts)]
        joined = {name: torch.cat([part.columns[name] for part in parts]) for name in shared}
        return cls(**joined | {"episode": torch.cat(episodes)})

    @property
    def first_rows(self) -> Int[Tensor, " episodes"]:
        lengths: Tensor = self.episode.unique_consecutive(return_counts=True)[1]
        return lengths.cumsum(0) - lengths

    def typical_starts(self) -> Float[Tensor, "n state"]:
        """At most about a hundred of the states at which episodes began, or of all states if the episodes are few."""
        x = self.state[rows] if len(rows := self.first_rows) >= _FEWEST_EPISODES else self.state
        return x[:: len(x) // _ENOUGH_STARTS + 1].clone()

    def folds(self) -> Int[Tensor, " n"]:
        """Each row's fold for validation. Folds are made of blocks, since neighbouring rows resemble each other."""
        return torch.arange(len(self)) * (FOLDS * _BLOCKS_PER_FOLD) // max(len(self), FOLDS * _BLOCKS_PER_FOLD) % FOLDS

    def random_blocks(self, share: float, seed: int) -> Bool[Tensor, " n"]:
        """Marks this share of the blocks. Unlike a fold, they cannot be the same part of every episode."""
        count = min(len(self), FOLDS * _BLOCKS_PER_FOLD)
        is_marked = torch.randperm(count, generator=torch.Generator().manual_seed(seed)) < round(share * count)
        return is_marked[torch.arange(len(self)) * count // len(self)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a NumPy .npz whose arrays are named as the constructor's arguments."""
        buffer = io.BytesIO()
        np.savez(buffer, **self.columns)  # type: ignore[arg-type]
        write_atomically(Path(path).expanduser(), buffer.getvalue())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Transitions":
        try:
            with Path(path).expanduser().open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return cls(**arrays)
        except (OSError, EOFError, ValueError, TypeError, zipfile.BadZipFile) as error:
            raise FileError(f"{path} is damaged, or holds no transitions: {error}") from error


def _table(name: str, values: Tensor | ArrayLike) -> Tensor:
    table = checks.as_tensor(name, values).detach().to("cpu", torch.float64, copy=True)
    if table.ndim != 2:
        raise InputError(f"{name} needs shape (n, dim), not {tuple(table.shape)}; a single column is (n, 1)")
    bad_rows = (~table.isfinite()).any(dim=1).nonzero()
    if len(bad_rows):
        raise InputError(f"{name} holds a non-finite number in row {int(bad_rows[0])}; leave such rows out")
    return table
