"""A policy that is a network: the mean of Eq. 8's tilt, with no call of the model or of v."""

from typing import Any

from jaxtyping import Float
from torch import Tensor

from lmgtorch.networks.features import Features
from lmgtorch.networks.perceptron import Perceptron
from lmgtorch.networks.truncated_normal import TruncatedNormal
from lmgtorch.policies.base import Policy
from lmgtorch.task import System


class NetworkPolicy(Policy):
    """Args:
    network: It gives the controller's distribution of actions (Eq. 8).
    tilt: π⁰ ∝ exp(tilt·u), with u scaled to [−1, 1].
    """

    name = "network_policy"
    rows_at_once = 2**13
    tilt: Tensor

    def __init__(
        self, system: System, features: Features, network: Perceptron, alpha: float, tilt: Float[Tensor, " action"]
    ) -> None:
        super().__init__()
        self.system, self.features, self.network, self.alpha = system, features, network, float(alpha)
        self.register_buffer("tilt", tilt)

    def chain(self, features: Float[Tensor, "n feature"]) -> TruncatedNormal:
        """The distribution of actions under controller and adversary together (Eq. 9), in the precision of `tilt`."""
        outputs = self.network.forward(features).to(self.tilt.dtype)
        return TruncatedNormal.from_outputs(outputs).softened(self.alpha, self.tilt)

    def forward(self, x: Tensor) -> Tensor:
        return self._unscaled(TruncatedNormal.from_outputs(self.network.forward(self.features.forward(x))).mean())

    def disturbance(self, x: Tensor) -> Tensor:
        return self._unscaled(self.chain(self.features.forward(x)).mean()) - self.forward(x)

    @property
    def description(self) -> str:
        return f"a {' x '.join(map(str, self.network.sizes[1:-1]))} policy network"

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("system", "features", "network", "alpha", "tilt")}

    def _unscaled(self, scaled: Tensor) -> Tensor:
        low, high, _ = self.system.action.bounds(scaled)
        return low + (high - low) * (scaled + 1) / 2
