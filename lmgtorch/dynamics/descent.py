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

_CHECKS = 40
_POLISH_CHECKS = 6
_POLISH_STEPS = 50
_MOST_ROWS_POLISHED = 4096
_MOST_ROWS_CHECKED = 20_000

Errors = Callable[[Tensor], Float[Tensor, "rows state"]]
"""From row numbers to the module's prediction errors there, each component scaled to about 1."""
Report = Callable[[int, Tensor, Tensor], None]


@dataclass
class Descent:
    """Adam with a cosine schedule, then L-BFGS, which gains digits on clean data that Adam's noise cannot."""

    steps: int = 1000
    batch_size: int = 256
    learning_rate: float = 0.01

    def __post_init__(self) -> None:
        self.steps = checks.whole("steps", self.steps, least=1)
        self.batch_size = checks.whole("batch_size", self.batch_size, least=1)
        self.learning_rate = checks.positive("learning_rate", self.learning_rate)

    def train(self, module: nn.Module, errors: Errors, held_out: Tensor, report: Report) -> None:
        """`held_out` masks the rows. `report` gets the step and each component's mean square, trained and held out.

        Batches come from torch's global generator, as dropout does, so seed that.
        """
        rows, best = (~held_out).nonzero()[:, 0], _Best(module, errors, held_out, report)
        adam = torch.optim.Adam(module.parameters(), lr=self.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, self.steps)
        best.check(0)
        for step in range(1, self.steps + 1):
            module.train()
            _backward(adam, errors, rows[torch.randint(len(rows), (self.batch_size,))])
            adam.step()
            schedule.step()
            if step % max(1, self.steps // _CHECKS) == 0 or step == self.steps:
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
        batch, floor = _thinned(rows, _MOST_ROWS_POLISHED), best.loss
        for done in range(1, _POLISH_CHECKS + 1):
            # Scaled to about 1, because L-BFGS ignores curvature below a fixed size.
            lbfgs.step(partial(_backward, lbfgs, errors, batch, 1 / (floor or 1)))
            if not best.check(self.steps + done * _POLISH_STEPS):
                break
        module.load_state_dict(best.weights)


class _Best:
    """The weights with the lowest held-out loss so far."""

    def __init__(self, module: nn.Module, errors: Errors, held_out: Tensor, report: Report) -> None:
        self._module, self._errors, self._report = module, errors, report
        self._rows = [_thinned(mask.nonzero()[:, 0], _MOST_ROWS_CHECKED) for mask in (~held_out, held_out)]
        self.loss, self.weights = math.inf, copy.deepcopy(module.state_dict())

    @torch.no_grad()
    def check(self, step: int) -> bool:
        """Whether the module, as it is now, is the new best."""
        self._module.eval()
        trained, unseen = (self._errors(rows).square().mean(0) for rows in self._rows)
        if not trained.isfinite().all():
            raise InputError("the model's loss is not finite; check its output, or lower the learning_rate")
        self._report(step, trained, unseen)
        if not unseen.mean() < self.loss:
            return False
        self.loss, self.weights = float(unseen.mean()), copy.deepcopy(self._module.state_dict())
        return True


@torch.enable_grad()
def _backward(optimiser: torch.optim.Optimizer, errors: Errors, rows: Tensor, scale: float = 1.0) -> Tensor:
    optimiser.zero_grad()
    loss = scale * errors(rows).square().mean()
    loss.backward()
    return loss.detach()


def _thinned(rows: Tensor, most: int) -> Tensor:
    return rows[:: len(rows) // most + 1]
