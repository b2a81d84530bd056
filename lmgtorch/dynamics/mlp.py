"""A multilayer perceptron on top of a least-squares linear part, with angles as sine and cosine.

The network learns what the linear part leaves. It is kept for the state components where it clearly lowers the
held-out error: on noisy data a network always finds something, and a controller would act on it.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lmgtorch import checks, hardware, seeds
from lmgtorch.data.transitions import Transitions
from lmgtorch.dynamics.descent import Descent, Errors, Loss
from lmgtorch.dynamics.learned import FitCallback, FitStep, LearnedModel, spread
from lmgtorch.dynamics.regression import NO_PENALTY, Regression, with_constant
from lmgtorch.errors import InputError
from lmgtorch.networks.layers import layers, through
from lmgtorch.task import System

# A component that the linear part all but explains must not have its rounding errors magnified and learned.
_SMALLEST_REMAINDER = 1e-3
_STANDARD_ERRORS = 2


class MLP(LearnedModel):
    most_refits = 1  # outliers hardly move its network
    is_quick = False
    """Whether the network computes in float32. That is enough for rollouts, but not for finite differences."""
    linear: Tensor
    output_scale: Tensor

    def __init__(
        self,
        task: System,
        hidden: Sequence[int] = (64, 64),
        steps: int = 2000,
        batch_size: int = Descent.batch_size,
        learning_rate: float = 0.02,
    ) -> None:
        super().__init__(task)
        if not isinstance(hidden, Sequence):
            raise InputError(f"hidden must list the width of each layer, such as [64, 64], not {hidden!r}")
        self.hidden = [checks.whole("a hidden layer's width", width, least=1) for width in hidden]
        self.descent = Descent(checks.whole("steps", steps, least=1), batch_size, learning_rate)
        self._declare("linear", "output_scale")
        self.forget(0)

    def arguments(self) -> dict[str, Any]:
        return {"hidden": self.hidden, **dataclasses.asdict(self.descent)}

    def forget(self, seed: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seeds.stream(seed, "first weights"))
            self.network = self._new_network()

    def _new_network(self) -> nn.Sequential:
        state = self.system.state
        sizes = [len(state) + len(state.angles) + len(self.system.action), *self.hidden, len(state)]
        pairs = list(itertools.pairwise(sizes))
        # The weights with their gradients, moments and best copy, and SOAP's matrices on both sides of each layer.
        hardware.require_memory(
            20 * self._copies * sum((a + b) ** 2 for a, b in pairs), "this network", "use narrower hidden layers"
        )
        return self._layers(sizes)

    def _layers(self, sizes: Sequence[int]) -> nn.Sequential:
        return layers(sizes)

    @property
    def _copies(self) -> int:
        return 1

    def _change(self, x: Tensor, u: Tensor) -> Tensor:
        inputs = self._inputs(x, u)
        return with_constant(inputs) @ self.linear + self._network(inputs) * self.output_scale

    def _network(self, inputs: Tensor) -> Tensor:
        return through(self.network, inputs.float() if self.is_quick else inputs).to(inputs)

    def _fit(self, data: Transitions, change: Tensor, held_out: Tensor, seed: int, callback: FitCallback) -> Tensor:
        training = data[~held_out]
        regression = Regression(
            lambda x, u: [with_constant(self._inputs(x, u))], training, change[~held_out], training.folds()
        )
        self.linear = regression.fit(change.new_full((len(self.input_mean) + 1,), NO_PENALTY)).weights

        inputs = self._inputs(data.state, data.action)
        target = self._remainder(change - with_constant(inputs) @ self.linear, change)
        inputs = inputs.to(target)

        def errors(rows: Tensor) -> Tensor:
            predicted: Tensor = self.network(inputs[rows])
            return predicted - target[rows]

        return self._train(errors, target, spread(change), held_out, seed, callback)

    def _remainder(self, remainder: Tensor, change: Tensor) -> Tensor:
        """Sets the network's unit, and gives its target on the device, in float32, which trains twice as fast."""
        self.output_scale = remainder.abs().flatten(0, -2).mean(0).maximum(_SMALLEST_REMAINDER * spread(change))
        return (remainder / self.output_scale).to(hardware.device_in_use(), torch.float32)

    def _train(
        self,
        errors: Errors,
        target: Tensor,
        scale: Tensor,
        held_out: Tensor,
        seed: int,
        callback: FitCallback,
        loss: Loss | None = None,
    ) -> Tensor:
        """Returns the held-out RMSE. `scale` is that of the losses that are reported."""
        to_loss = (self.output_scale / scale) ** 2

        def report(step: int, trained: Tensor, unseen: Tensor) -> None:
            callback(FitStep(step, float((trained.cpu() * to_loss).mean()), float((unseen.cpu() * to_loss).mean())))

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            is_fresh = not any(each.any() for each in self.network[-1].parameters())
            descent = (
                self.descent if is_fresh else dataclasses.replace(self.descent, steps=(self.descent.steps + 1) // 2)
            )
            descent.train_layers(self.network.to(target).requires_grad_(), errors, held_out, report, loss)
        with torch.no_grad():
            with_network, without = (each.abs().cpu().double() for each in (errors(held_out), target[held_out]))
        self.network.to("cpu", torch.float64)
        gain = without - with_network
        helps = gain.mean(0) > _STANDARD_ERRORS * gain.std(0) / math.sqrt(len(gain))
        rmse = torch.where(helps, with_network, without).square().mean(0).sqrt() * self.output_scale
        self.output_scale = self.output_scale * helps
        return rmse
