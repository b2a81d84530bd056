"""The interface between a value function and the policies, checks and reports that use one."""

from abc import abstractmethod

from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch.parts import Part


class ValueFunction(nn.Module, Part):
    """Calling it gives v without `offset`, which is all that a policy needs. A large offset would cost it digits."""

    offset = 0.0
    rows_at_once = 2**16
    """How many states to evaluate in one call, so that its temporary tensors stay small."""
    resolution: tuple[int, ...] | None = None
    """The nodes along each axis, for a value function on a grid."""

    @abstractmethod
    def forward(self, x: Float[Tensor, "n state"]) -> Float[Tensor, " n"]: ...

    @abstractmethod
    def gradient(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n state"]: ...

    @property
    def precision(self) -> Tensor:
        """An empty tensor that has the dtype and the device in which it computes."""
        held: Tensor = next(each for each in self.state_dict().values() if each.is_floating_point())
        return held.new_empty(0)

    @property
    def kind(self) -> str:
        """The name of the representation."""
        return self.name

    @property
    def description(self) -> str:
        """A few words for a summary."""
        return self.kind
