"""The device that does the work, and how much it can hold."""

from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import psutil
import torch

from lmgtorch.errors import InputError, TooLargeError

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
CPU = torch.device("cpu")

Constants = TypeVar("Constants")


def usable_device(name: str | torch.device) -> torch.device:
    """The named device, once it has shown that it computes in float64."""
    try:
        probe = torch.ones((), dtype=torch.float64, device=name)
        probe.item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise InputError(f"device {name!r} cannot compute in float64 here ({reason}); use device=cpu") from error
    return probe.device


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    # Inside a container psutil reports the host's memory.
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    used = psutil.Process().memory_info().rss
    return int(min([psutil.virtual_memory().available, *(int(limit) - used for limit in limits if limit.isdigit())]))


def require_memory(needed: int, what: str, advice: str, device: torch.device = CPU) -> None:
    free = free_bytes(device)
    if needed > free:
        raise TooLargeError(f"{what} needs about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free; {advice}")


class PerDevice(Generic[Constants]):
    """Constant tensors, made once for each dtype and device. A control step is too short to make them anew."""

    def __init__(self, make: Callable[[torch.Tensor], Constants]) -> None:
        self._make = make
        self._made: dict[tuple[torch.dtype, torch.device], Constants] = {}

    def __call__(self, like: torch.Tensor) -> Constants:
        key = (like.dtype, like.device)
        if key not in self._made:
            with torch.inference_mode(False):  # or autograd could never use them
                self._made[key] = self._make(torch.empty(0, dtype=like.dtype, device=like.device))
        return self._made[key]
