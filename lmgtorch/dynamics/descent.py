"""Train a module by gradient descent, and keep the weights that did best on held-out data."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lmgtorch import checks
from lmgtorch.errors import InputError

_CHECKS = 40
_MOST_ROWS_CHECKED = 20_000

Errors = Callable[[Tensor], Float[Tensor, "rows state"]]
"""From row numbers to the module's prediction errors there, each component scaled to about 1."""


@dataclass
class Descent:
    """Adam with a cosine schedule."""

    steps: int = 2000
    batch_size: int = 256
    learning_rate: float = 0.01

    def __post_init__(self) -> None:
        self.steps = checks.whole("steps", self.steps, least=1)
        self.batch_size = checks.whole("batch_size", self.batch_size, least=1)
        self.learning_rate = checks.positive("learning_rate", self.learning_rate)

    def train(
        self, module: nn.Module, errors: Errors, held_out: Tensor, report: Callable[[int, Tensor, Tensor], None]
    ) -> None:
        """`held_out` masks the rows. `report` gets the step and each component's mean square, trained and held out.

        Batches come from torch's global generator, as dropout does, so seed that.
        """
        training_rows, held_out_rows = (~held_out).nonzero()[:, 0], held_out.nonzero()[:, 0]
        checked = [rows[:: len(rows) // _MOST_ROWS_CHECKED + 1] for rows in (training_rows, held_out_rows)]
        optimiser = torch.optim.Adam(module.parameters(), lr=self.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.steps)
        best_loss, best_weights = torch.inf, copy.deepcopy(module.state_dict())
        for step in range(self.steps + 1):
            if step % max(1, self.steps // _CHECKS) == 0 or step == self.steps:
                module.eval()
                with torch.no_grad():
                    trained, unseen = (errors(rows).square().mean(0) for rows in checked)
                if not trained.isfinite().all():
                    raise InputError("the model's loss is not finite; check its output, or lower model.learning_rate")
                report(step, trained, unseen)
                if unseen.mean() < best_loss:
                    best_loss, best_weights = float(unseen.mean()), copy.deepcopy(module.state_dict())
            if step < self.steps:
                module.train()
                optimiser.zero_grad()
                with torch.enable_grad():
                    batch = training_rows[torch.randint(len(training_rows), (self.batch_size,))]
                    errors(batch).square().mean().backward()
                optimiser.step()
                schedule.step()
        module.load_state_dict(best_weights)
