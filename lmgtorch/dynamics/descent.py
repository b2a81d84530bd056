"""Train a module by gradient descent, and keep the weights that did best on held-out data."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch import checks
from lmgtorch.errors import InputError
from lmgtorch.networks.layers import StackedLinear
from lmgtorch.networks.soap import regress, robust_loss

_CHECKS = 40
_POLISH_CHECKS = 6
_POLISH_STEPS = 50
_MOST_ROWS_POLISHED = 4096
_MOST_ROWS_CHECKED = 20_000

Errors = Callable[[Tensor], Float[Tensor, "rows state"]]
"""From row numbers to the module's prediction errors there, each component scaled to about 1."""
Loss = Callable[[Tensor], Tensor]
"""From row numbers to what is minimised there."""
Report = Callable[[int, Tensor, Tensor], None]


@dataclass
class Descent:
    """How a module is trained. With no steps, it is used as it is.

    In both methods, `held_out` masks the rows, and `report` gets the step and each component's mean square, trained and
    held out. Batches come from torch's global generator, as dropout does, so seed that.
    """

    steps: int = 1000
    batch_size: int = 256
    learning_rate: float = 0.01

    def __post_init__(self) -> None:
        self.steps = checks.whole("steps", self.steps, least=0)
        self.batch_size = checks.whole("batch_size", self.batch_size, least=1)
        self.learning_rate = checks.positive("learning_rate", self.learning_rate)

    def train(
        self, module: nn.Module, errors: Errors, held_out: Tensor, report: Report, loss: Loss | None = None
    ) -> None:
        """For any module: Adam, then L-BFGS, which gains digits on clean data that Adam's noise cannot.

        The default loss is the errors' mean square.
        """
        is_square, loss = loss is None, loss or (lambda rows: errors(rows).square().mean())
        rows, best = (~held_out).nonzero()[:, 0], _Best(module, errors, held_out, report, loss)
        adam = torch.optim.Adam(module.parameters(), lr=self.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, self.steps)
        best.check(0)
        for step in range(1, self.steps + 1):
            module.train()
            _backward(adam, loss, rows[torch.randint(len(rows), (self.batch_size,))])
            adam.step()
            schedule.step()
            if self._is_time_to_check(step):
                best.check(step)

        module.load_state_dict(best.weights)
        lbfgs = torch.optim.LBFGS(
            module.parameters(),
            max_iter=_POLISH_STEPS,
            history_size=20,
            line_search_fn="strong_wolfe",
            tolerance_grad=0,
            tolerance_change=0,
        )
        batch, floor = _thinned(rows, _MOST_ROWS_POLISHED), best.loss if is_square else 1
        for done in range(1, _POLISH_CHECKS + 1):
            # Scaled to about 1, because L-BFGS ignores curvature below a fixed size.
            lbfgs.step(partial(_backward, lbfgs, loss, batch, 1 / (floor or 1)))
            # At the limit of its precision, the line search can divide zero by zero.
            is_sound = all(each.isfinite().all() for each in module.parameters())
            if not (is_sound and best.check(self.steps + done * _POLISH_STEPS)):
                break
        module.load_state_dict(best.weights)

    def train_layers(
        self, network: nn.Sequential, errors: Errors, held_out: Tensor, report: Report, loss: Loss | None = None
    ) -> None:
        """For a stack of linear layers: SOAP, which is several times as accurate in a third of the time."""
        rows, loss = (~held_out).nonzero()[:, 0], loss or (lambda rows: robust_loss(errors(rows)))
        best = _Best(network, errors, held_out, report, lambda rows: errors(rows).norm(dim=-1).mean())
        layers = [(each.weight, each.bias) for each in network if isinstance(each, nn.Linear | StackedLinear)]
        best.check(0)
        for step in regress(layers, loss, rows, self.steps, self.batch_size, self.learning_rate):
            if self._is_time_to_check(step):
                best.check(step)
        network.load_state_dict(best.weights)

    def _is_time_to_check(self, step: int) -> bool:
        return step % max(1, self.steps // _CHECKS) == 0 or step == self.steps


class _Best:
    """The weights with the lowest held-out loss so far."""

    def __init__(self, module: nn.Module, errors: Errors, held_out: Tensor, report: Report, loss_of: Loss) -> None:
        self._module, self._errors, self._report, self._loss_of = module, errors, report, loss_of
        self._rows = [_thinned(mask.nonzero()[:, 0], _MOST_ROWS_CHECKED) for mask in (~held_out, held_out)]
        self.loss, self.weights = math.inf, copy.deepcopy(module.state_dict())

    @torch.no_grad()
    def check(self, step: int) -> bool:
        """Whether the module, as it is now, is the new best."""
        self._module.eval()
        trained, unseen = map(self._errors, self._rows)
        if not trained.square().mean().isfinite():
            raise InputError("the model's loss is not finite; check its output, or lower the learning_rate")
        self._report(step, trained.square().mean(0), unseen.square().mean(0))
        if not (loss := float(self._loss_of(self._rows[1]))) < self.loss:
            return False
        self.loss, self.weights = loss, copy.deepcopy(self._module.state_dict())
        return True


@torch.enable_grad()
def _backward(optimiser: torch.optim.Optimizer, loss_of: Loss, rows: Tensor, scale: float = 1.0) -> Tensor:
    optimiser.zero_grad()
    loss = scale * loss_of(rows)
    loss.backward()
    return loss.detach()


def _thinned(rows: Tensor, most: int) -> Tensor:
    return rows[:: len(rows) // most + 1]
