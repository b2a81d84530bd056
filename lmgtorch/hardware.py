"""The device that does the work, and how much it can hold."""

import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import psutil
import torch

from lmgtorch.errors import InputError, TooLargeError

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For cgroups version 2 and version 1: the limit, the usage, and the cached files that the kernel can drop.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
}
_OUT_OF_MEMORY = re.compile(r"can(no|')t allocate memory|out of memory|not enough memory|bad_alloc", re.IGNORECASE)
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


class Resources(NamedTuple):
    device: torch.device = CPU
    """Where networks are fitted, and where the rounds of learning solve."""
    memory_gb: float | None = None


_RESOURCES: ContextVar[Resources] = ContextVar("resources", default=Resources())  # noqa: B039  (it is immutable)


@contextmanager
def using(device: torch.device, memory_gb: float | None) -> Iterator[None]:
    """For every stage within the block."""
    token = _RESOURCES.set(Resources(device, memory_gb))
    try:
        yield
    finally:
        _RESOURCES.reset(token)


def device_in_use() -> torch.device:
    return _RESOURCES.get().device


def free_bytes(device: torch.device) -> int:
    return int(min(_unused_bytes(device), 1e9 * (_RESOURCES.get().memory_gb or math.inf)))


def _unused_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    return max(min([psutil.virtual_memory().available, *_room_in_cgroups(), *_room_under_ulimits()]), 0)


def _room_in_cgroups() -> Iterator[int]:
    """What is left under the limit of each control group that holds this process. psutil reports only the host's."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers not in _CGROUP_FILES:
            continue
        limit_file, usage_file, cache_keys = _CGROUP_FILES[controllers]
        own = Path(path.lstrip("/"))
        for folder in (_CGROUP_ROOT / controllers / each for each in (own, *own.parents)):
            with suppress(OSError, ValueError):  # a container shows only some of the groups, and a limit may be "max"
                limit, usage = (int((folder / name).read_text()) for name in (limit_file, usage_file))
                statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield limit - usage + sum(int(statistics.get(key, 0)) for key in cache_keys)


def _room_under_ulimits() -> Iterator[int]:
    """What is left under `ulimit -v` and `ulimit -d`, which only Linux enforces."""
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - size


@contextmanager
def memory_errors_reported(what: str) -> Iterator[None]:
    """Turns a failed allocation into `TooLargeError`. On a CPU, torch reports one as a plain RuntimeError."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error))):
            raise
        raise TooLargeError(
            f"{what} ran out of memory ({str(error).strip()[:200] or type(error).__name__}); "
            "free some memory, or use a smaller model or a lower resolution"
        ) from error


def require_memory(needed: int, what: str, advice: str, device: torch.device = CPU) -> None:
    free = free_bytes(device)
    if needed > free:
        raise TooLargeError(f"{what} needs about {needed / 1e9:,.3g} GB, and {free / 1e9:,.3g} GB is free; {advice}")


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
