"""The parts that a controller is made of, and how each becomes plain data for a file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from lmgtorch.errors import FileError


class Part(ABC):
    """An object that a controller file can hold."""

    name: ClassVar[str]

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that construct this part again. Each is a JSON value, a tensor or another part."""


class PartCodec:
    """Converts between parts and their JSON descriptions. Tensors are kept beside the descriptions, by name.

    Args:
        kinds: The only classes that a description may name, so that reading one never runs a file's code.
        shared: Objects that several parts refer to, such as the model. A description holds only their names.
    """

    def __init__(self, kinds: Mapping[str, type[Part]], shared: dict[str, object], tensors: dict[str, Tensor]) -> None:
        self._kinds, self.shared, self.tensors = kinds, shared, tensors

    def describe(self, value: object, path: str) -> Any:
        for name, shared in self.shared.items():
            if value is shared or (type(value) is type(shared) and value == shared):
                return {"shared": name}
        if isinstance(value, Tensor):
            self.tensors[path] = value
            return {"tensor": path}
        if not isinstance(value, Part):
            return value
        if self._kinds.get(getattr(value, "name", "")) is not type(value):
            raise FileError(f"a controller file cannot hold a {type(value).__name__}, which is not part of lmgtorch")
        arguments = {name: self.describe(each, f"{path}.{name}") for name, each in value.arguments().items()}
        return {"part": value.name, "arguments": arguments}

    def build(self, description: Any) -> Any:
        match description:
            case {"shared": name}:
                return self.shared[name]
            case {"tensor": path}:
                return self.tensors[path]
            case {"part": name, "arguments": {**arguments}}:
                return self._kinds[name](**{str(key): self.build(each) for key, each in arguments.items()})
        return description
