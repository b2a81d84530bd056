"""Keep a long solve's progress in a folder. A file is named by its problem, so no other problem can find it."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lmgtorch.archive import read_archive, write_archive
from lmgtorch.errors import FileError

PATTERN = "checkpoint-*.safetensors"
_PIECE = 2**22


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    seconds: float
    """The least time between two saves."""


def clear_checkpoints(folder: Path) -> None:
    for file in folder.glob(PATTERN):
        file.unlink(missing_ok=True)


class Saved(NamedTuple):
    tensors: dict[str, Tensor]
    progress: Any
    """Anything that JSON can hold."""


class Checkpoint:
    """One equation's. It is identified only if there is something to read or write, since that takes time."""

    def __init__(self, place: Checkpoints | None, description: object, tensors: Callable[[], Iterable[Tensor]]) -> None:
        self._place, self._description, self._tensors = place, description, tensors
        self._saved_at, self._is_kept = time.monotonic(), False

    def load(self) -> Saved | None:
        if self._place is not None and any(self._place.folder.glob(PATTERN)):
            with suppress(FileError):  # missing or damaged, and then the solve starts afresh
                document, tensors = read_archive(self._place.folder / self._name)
                if document.get("problem") == self._name and "progress" in document:
                    self._is_kept = True
                    return Saved(tensors, document["progress"])
        return None

    def offer(self, saved: Saved, *, is_last: bool) -> None:
        """Saves if it is time, or if this ends a solve that was saved before."""
        place = self._place
        if place is not None and (time.monotonic() - self._saved_at >= place.seconds or (is_last and self._is_kept)):
            write_archive(place.folder / self._name, {"problem": self._name, "progress": saved.progress}, saved.tensors)
            self._saved_at, self._is_kept = time.monotonic(), True

    @cached_property
    def _name(self) -> str:
        digest = hashlib.sha256(json.dumps(self._description).encode())
        for tensor in self._tensors():
            for piece in tensor.reshape(-1).split(_PIECE) if tensor.numel() else ():
                digest.update(piece.cpu().view(torch.uint8).numpy().data)
        return PATTERN.replace("*", digest.hexdigest()[:32])
