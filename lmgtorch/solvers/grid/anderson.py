"""Anderson's acceleration of an iteration v ← G(v), with a safeguard.

The next iterate is the combination of past ones whose changes cancel best. If it then changes more than the plain
iterate did before it, the plain one is taken after all, so a bad guess costs one round and no progress.
"""

import torch
from torch import Tensor

_RIDGE = 1e-6


class Anderson:
    def __init__(self) -> None:
        # Differences are small against v, so float32 holds them.
        self._moves: list[Tensor] = []
        self._turns: list[Tensor] = []
        self._last: tuple[Tensor, Tensor, float] | None = None

    def __call__(self, values: Tensor, result: Tensor, *, extrapolate: bool = True) -> Tensor:
        """The iterate after `values`, given `result` = G(values)."""
        change = (result - values).float()
        size = float(change.norm())
        if self._last is not None:
            last_result, last_change, last_size = self._last
            if self._moves and not size <= last_size:
                self._moves, self._turns, self._last = [], [], None
                return last_result
            self._moves.append((result - last_result).float())
            self._turns.append(change - last_change)
        self._last = result, change, size
        if not (extrapolate and self._moves):
            return result
        gram = torch.stack([torch.stack([a @ b for a in (*self._turns, change)]) for b in self._turns]).cpu().double()
        products, target = gram[:, :-1], gram[:, -1]
        shares = torch.linalg.pinv(products + _RIDGE * products.diag().diag(), hermitian=True) @ target
        guess = result.clone()
        for share, move in zip(shares.tolist(), self._moves, strict=True):
            guess.sub_(move, alpha=share)
        return guess
