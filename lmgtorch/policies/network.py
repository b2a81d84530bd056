"""A policy that is a network. It gives Eq. 8's tilt directly, with no call of the model or of v."""

from typing import Any

from jaxtyping import Float
from torch import Tensor

from lmgtorch.networks.action_layout import ActionLayout
from lmgtorch.networks.categorical import Categorical
from lmgtorch.networks.features import Features
from lmgtorch.networks.normal import Normal
from lmgtorch.networks.perceptron import Perceptron
from lmgtorch.networks.truncated_normal import TruncatedNormal
from lmgtorch.policies.base import Policy
from lmgtorch.task import System


def family_for(system: System) -> type[TruncatedNormal] | type[Normal]:
    return TruncatedNormal if system.bounded else Normal


class NetworkPolicy(Policy):
    """A continuous action is the mean of its distribution, and the choices are the best combination.

    Args:
        network: It gives the controller's distribution of the continuous actions (Eq. 8), and then for each combination
            of choices the exponent by which the chain tilts π⁰ (Eq. 9).
        tilt: π⁰ ∝ exp(tilt·u), with u scaled to [−1, 1].
    """

    name = "network_policy"
    rows_at_once = 2**13
    tilt: Tensor
    continuous_tilt: Tensor
    choice_log_weights: Tensor

    def __init__(
        self, system: System, features: Features, network: Perceptron, alpha: float, tilt: Float[Tensor, " action"]
    ) -> None:
        super().__init__()
        self.system, self.features, self.network, self.alpha = system, features, network, float(alpha)
        self.layout, self.family = (layout := ActionLayout(system, tilt)), family_for(system)
        # Whatever the continuous actions add to the exponent is the same for every combination.
        actions = layout.joined(layout.centre.expand(len(layout.combinations), -1), layout.combinations)
        self.register_buffer("tilt", tilt)
        self.register_buffer("continuous_tilt", tilt[layout.continuous], persistent=False)
        self.register_buffer("choice_log_weights", (layout.scaled(actions) @ tilt).log_softmax(0), persistent=False)

    @property
    def choice_baseline(self) -> Categorical:
        return Categorical(self.choice_log_weights)

    def chain(self, features: Float[Tensor, "n feature"]) -> tuple[TruncatedNormal | Normal, Categorical | None]:
        """The distribution of actions under controller and adversary together (Eq. 9), in the precision of `tilt`."""
        continuous, exponents = self._decoded(self.network.forward(features).to(self.tilt.dtype))
        choices = None if exponents is None else self.choice_baseline.tilted(exponents)
        return continuous.softened(self.alpha, self.continuous_tilt), choices

    def forward(self, x: Tensor) -> Tensor:
        continuous, exponents = self._decoded(self.network.forward(self.features.forward(x)))
        if exponents is None:
            return self.layout.unscaled(continuous.mean())
        # As on a grid, π⁰ stays out of a choice. The product with 0 lets NaN through.
        chosen = self.layout.combinations[exponents.argmax(-1)] + 0 * exponents[:, :1]
        return self.layout.joined(self.layout.unscaled(continuous.mean()), chosen) if self.layout.continuous else chosen

    def disturbance(self, x: Tensor) -> Tensor:
        continuous, exponents = self._decoded(self.network.forward(self.features.forward(x)))
        shift = self.layout.unit * (continuous.softened(self.alpha, self.continuous_tilt).mean() - continuous.mean())
        if exponents is None:
            return shift
        chain, control = (
            self.choice_baseline.tilted(exponents / each).log_shares.exp() for each in (1, 1 - self.alpha)
        )
        return self.layout.joined(shift, (chain - control) @ self.layout.combinations)

    @property
    def description(self) -> str:
        return f"a {' x '.join(map(str, self.network.sizes[1:-1]))} policy network"

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("system", "features", "network", "alpha", "tilt")}

    def _decoded(self, outputs: Tensor) -> tuple[TruncatedNormal | Normal, Float[Tensor, "n k"] | None]:
        if not self.layout.choices:
            return self.family.from_outputs(outputs), None
        of_continuous, exponents = outputs.split(self.layout.output_sizes, dim=-1)
        return self.family.from_outputs(of_continuous), exponents
