"""Linear feedback around a state that can be held: u = u* − K·(x − x*), clipped to the limits."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.game import Game
from lmgtorch.policies.base import Policy
from lmgtorch.task import System


class LocalLaw(Policy):
    name = "local_law"
    state: Tensor
    action: Tensor
    gain: Tensor

    def __init__(
        self,
        system: System,
        game: Game,
        state: Float[Tensor, " state"],
        action: Float[Tensor, " action"],
        gain: Float[Tensor, "action state"],
    ) -> None:
        super().__init__()
        self.system, self.game = system, game
        for name, tensor in (("state", state), ("action", action), ("gain", gain)):
            self.register_buffer(name, tensor)

    def error(self, x: Float[Tensor, "n state"]) -> Float[Tensor, "n state"]:
        return self.system.state.wrap(x - self.state)

    def respond(self, error: Float[Tensor, "n state"]) -> Float[Tensor, "n action"]:
        return self.system.action.confine(torch.addmm(self.action, error, self.gain.T, alpha=-1))

    def forward(self, x: Tensor) -> Tensor:
        return self.respond(self.error(x))

    def unlimited(self, x: Tensor) -> Tensor:
        return torch.addmm(self.action, self.error(x), self.gain.T, alpha=-1)

    def disturbance(self, x: Tensor) -> Tensor:
        """With a quadratic v and short steps, the adversary takes back the share α of the control."""
        return -self.game.alpha * (self.forward(x) - self.action)

    @property
    def description(self) -> str:
        return f"the local law around {self.system.state.label(self.state)}"

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("system", "game", "state", "action", "gain")}
