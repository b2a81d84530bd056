"""Plain data in files. An interrupted write never replaces a good file."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lmgtorch.errors import FileError

PARTIALS = "." + "[0-9a-f]" * 32 + ".partial"
"""What a write leaves if it is killed."""


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    write_atomically(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise FileError(f"{path} is damaged or cannot be read: {error}") from error


def flattened(settings: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Nested settings by their dotted keys, without those that are None."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def without_nones(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def require_version(version: object, newest: int, path: Path) -> None:
    if type(version) is not int or version < 1:
        raise FileError(f"{path} is damaged: its format version is {version!r}")
    if version > newest:
        raise FileError(
            f"{path} has format version {version}, newer than the {newest} that this release reads; upgrade lmgtorch"
        )
