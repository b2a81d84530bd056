"""The container of a controller file: safetensors, with one JSON document that holds a version and a checksum."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from lmgtorch.errors import FileError
from lmgtorch.storage import require_version, write_atomically

FORMAT_VERSION = 2
_KEY = "lmgtorch"


def write_archive(path: Path, document: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
    }
    versioned = {"format_version": FORMAT_VERSION, **document}
    text = json.dumps({**versioned, "checksum": _checksum(versioned, copies)}, allow_nan=False)
    write_atomically(path, safetensors.torch.save(copies, metadata={_KEY: text}))


def read_archive(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not path.is_file():
        raise FileError(f"there is no controller file at {path}")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            text = (file.metadata() or {}).get(_KEY)
            if text is None:
                raise ValueError("it has no lmgtorch metadata")
            # Copies, so that the controller does not depend on a mapped file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118  (not a dict)
        document = dict(json.loads(text))
    except (safetensors.SafetensorError, OSError, ValueError, TypeError, RuntimeError) as error:
        raise FileError(
            f"{path} is damaged, or is not a controller file ({error}); restore it or train again"
        ) from error
    require_version(document.get("format_version"), FORMAT_VERSION, path)
    if document.pop("checksum", None) != _checksum(document, tensors):
        raise FileError(f"{path} is damaged: its checksum does not match; restore it or train again")
    return document, tensors


@contextmanager
def damage_reported(path: Path) -> Iterator[None]:
    """For the block that builds objects from an archive, whose contents may be anything."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise FileError(f"{path} is damaged, or needs a newer lmgtorch: {error!r}") from error


def _checksum(document: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(document).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), list(tensor.shape)]).encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
