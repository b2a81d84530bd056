"""The paper's linear-NRBF model, Δx = W·[x, u, 1, ψ(x), ψ(x)·u], with ψ normalised Gaussians at k-means centres.

Angles enter as sine and cosine. Cross-validation chooses the number of centres and their widths, and then,
for each state component, the ridge penalty on the ψ terms and whether it has the ψ(x)·u terms at all.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from scipy.cluster.vq import kmeans
from torch import Tensor, nn

from lmgtorch import checks
from lmgtorch.data.transitions import FOLDS, Transitions
from lmgtorch.dynamics.learned import FitCallback, FitStep, LearnedModel, sample_of
from lmgtorch.dynamics.regression import NO_PENALTY, Fit, Regression, with_constant
from lmgtorch.errors import InputError
from lmgtorch.task import System

_CENTRE_COUNTS = (16, 64, 256)
_ROWS_PER_CENTRE = 4
_ROWS_FOR_KMEANS = 4000
# In units of the mean distance from a centre to its nearest neighbour.
_WIDTHS = (4.0, 2.0, 1.0, 0.5)
# Strongest first: the first is as good as having no ψ terms.
_PENALTIES = (1e3, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-10)
# A more complex candidate must lower the geometric mean of the held-out errors by this share.
_WORTHWHILE = 0.005
# Still more centres are tried only if the last increase lowered it by this share.
_WORTH_MORE_CENTRES = 0.2
# Of the variance. No controller gains from less, and a smaller model is quicker.
_GOOD_ENOUGH = 1e-7


class _Candidate(NamedTuple):
    centres: Tensor
    widths: Tensor
    fit: Fit
    rmse: Tensor

    @property
    def score(self) -> float:
        return float(self.fit.fold_errors.mean(0).clamp(min=_GOOD_ENOUGH).log().mean())

    def beats(self, other: "_Candidate") -> bool:
        return self.score < other.score - _WORTHWHILE


class NRBF(LearnedModel):
    """Args:
    centres: How many ψ to use. By default it is chosen on held-out data, like everything else.
    """

    centres: Tensor
    widths: Tensor
    affine: Tensor
    bias: Tensor
    weights: Tensor

    def __init__(self, task: System, centres: int | None = None) -> None:
        super().__init__(task)
        self.centre_count = None if centres is None else checks.whole("centres", centres, least=2)
        self._declare("centres", "widths", "affine", "bias", "weights")

    def arguments(self) -> dict[str, Any]:
        return {"centres": self.centre_count}

    @property
    def has_state_dependent_gain(self) -> dict[str, bool]:
        """For each state component, whether held-out error favoured the ψ(x)·u terms."""
        self._require_fitted()
        used = self.weights.unflatten(1, (-1, len(self.system.state)))[:, :-1].any(dim=(0, 1))
        return dict(zip(self.system.state.names, used.tolist(), strict=True))

    def _change(self, x: Tensor, u: Tensor) -> Tensor:
        weights, count = self.weights, self.centres.shape[0]
        mapped = nn.functional.linear(self._raw_inputs(x, u), self.affine, self.bias)
        linear, logits = mapped.tensor_split([-count], -1)
        # Each ψ carries an offset and a gain for each action. Summing over ψ first keeps the products small.
        local: Tensor = (logits.softmax(-1) @ weights).unflatten(-1, (u.shape[-1] + 1, x.shape[-1]))
        return linear + (local * with_constant(u).unsqueeze(-1)).sum(-2)

    def advance_each(self, x: Tensor, u: Tensor) -> Tensor:
        """The model is affine in u, so ψ is needed once a state and not once an action."""
        size, count = x.shape[-1], u.shape[-1]
        of_state, of_action = self.affine.tensor_split([-count], 1)
        linear, logits = torch.addmm(self.bias, self.system.state.embed(x), of_state.T).tensor_split([size], 1)
        gains, offset = (logits.softmax(-1) @ self.weights).view(-1, count + 1, size).tensor_split([count], 1)
        return (x + linear).unsqueeze(1) + offset + u @ (gains + of_action[:size].T)

    def _adopt(self, best: _Candidate) -> None:
        """Fold the standardisation into the weights, which leaves a control step few operations."""
        inputs, actions, count = len(self.input_mean), len(self.system.action), len(best.centres)
        slopes, constant, offsets, gains = best.fit.weights.split([inputs, 1, count, actions * count])
        pull = nn.functional.pad(best.centres / best.widths**2, (0, actions))
        self.affine = torch.cat([slopes.T, pull]) / self.input_scale
        self.bias = (
            torch.cat([constant[0], -0.5 * (best.centres / best.widths).square().sum(-1)])
            - self.affine @ self.input_mean
        )
        gains = gains.unflatten(0, (actions, count)) / self.input_scale[-actions:, None, None]
        offsets = offsets - (gains * self.input_mean[-actions:, None, None]).sum(0)
        self.centres, self.widths, self.weights = best.centres, best.widths, torch.cat([*gains, offsets], dim=1)

    def _features(self, centres: Tensor, widths: Tensor, x: Tensor, u: Tensor) -> list[Tensor]:
        inputs = self._inputs(x, u)
        state, action = inputs.split([len(widths), u.shape[-1]], dim=-1)
        # The state's own squared length is the same for every centre, so normalising removes it.
        pull = centres / widths**2
        psi = torch.addmm(-0.5 * (pull * centres).sum(-1), state, pull.T).softmax(-1)
        return [with_constant(inputs), psi, *(psi * each for each in action.split(1, dim=1))]

    def _fit(self, data: Transitions, change: Tensor, held_out: Tensor, seed: int, callback: FitCallback) -> Tensor:
        tried, searched = 0, sample_of(len(data))  # the weights then use all rows
        sample = data[searched]

        def attempt(centres: Tensor, widths: Tensor) -> _Candidate:
            nonlocal tried
            tried += 1
            candidate = self._candidate(sample, change[searched], centres, widths)
            callback(
                FitStep(tried, float(candidate.fit.training_error.mean()), float(candidate.fit.fold_errors.mean()))
            )
            return candidate

        best = None
        for count in self._centre_counts(len(data)):
            centres = self._cluster(data, count, seed)
            unit = _neighbour_distance(centres) * centres.new_ones(centres.shape[1])
            winner = self._widen_axes(_narrow_while_better(centres, unit, attempt), attempt)
            if best is not None and winner.score > best.score - _WORTH_MORE_CENTRES:
                best = winner if winner.beats(best) else best
                break
            best = winner
            if best.score < math.log(_GOOD_ENOUGH) + _WORTH_MORE_CENTRES:
                break
        assert best is not None
        self._adopt(best)
        return best.rmse if len(sample) == len(data) else self._fit_to_more(data, change, held_out, seed, callback)

    def _fit_to_more(
        self, data: Transitions, change: Tensor, held_out: Tensor, seed: int, callback: FitCallback
    ) -> Tensor:
        self._adopt(candidate := self._candidate(data, change, self.centres, self.widths))
        return candidate.rmse

    def _centre_counts(self, rows: int) -> list[int]:
        most = min(rows, _ROWS_FOR_KMEANS) // _ROWS_PER_CENTRE
        if self.centre_count is None:
            return sorted({min(count, most) for count in _CENTRE_COUNTS})
        if self.centre_count > most:
            raise InputError(f"{self.centre_count} centres are too many: {rows} transitions support at most {most}")
        return [self.centre_count]

    def _cluster(self, data: Transitions, count: int, seed: int) -> Float[Tensor, "centres dim"]:
        generator = np.random.default_rng(seed)
        sample = data[torch.from_numpy(generator.permutation(len(data))[:_ROWS_FOR_KMEANS])]
        points = self._inputs(sample.state, sample.action)[:, : -len(self.system.action)]
        return torch.from_numpy(kmeans(points.numpy(), count, iter=1, rng=generator)[0])

    def _widen_axes(self, best: _Candidate, attempt: Callable[[Tensor, Tensor], _Candidate]) -> _Candidate:
        """Widen ψ along each axis that the nonlinearity turns out not to depend on."""
        state = self.system.state
        axis_of_column = torch.tensor([*range(len(state)), *state.angles])
        for axis in range(len(state) if len(state) > 1 else 0):
            while (wider := attempt(best.centres, best.widths * (1 + 3 * (axis_of_column == axis)))).beats(best):
                best = wider
        return best

    def _candidate(self, data: Transitions, change: Tensor, centres: Tensor, widths: Tensor) -> _Candidate:
        regression = Regression(partial(self._features, centres, widths), data, change, data.folds())
        additive = len(self.input_mean) + 1 + len(centres)
        full = additive + len(centres) * len(self.system.action)
        is_psi = (torch.arange(full) > len(self.input_mean)).double()
        by_penalty = [regression.nested_fits(is_psi * penalty + NO_PENALTY, [additive, full]) for penalty in _PENALTIES]
        by_size = [_simplest_good(fits, full, standard_errors=1) for fits in zip(*by_penalty, strict=True)]
        fit = _simplest_good(by_size, full, standard_errors=2)
        return _Candidate(centres, widths, fit, regression.rmse(fit))


def _narrow_while_better(centres: Tensor, unit: Tensor, attempt: Callable[[Tensor, Tensor], _Candidate]) -> _Candidate:
    best = attempt(centres, _WIDTHS[0] * unit)
    for width in _WIDTHS[1:]:
        narrower = attempt(centres, width * unit)
        if narrower.beats(best):
            best = narrower
        elif best.beats(narrower):  # a tie may only mean that both are too wide to see anything
            break
    return best


def _simplest_good(fits: Sequence[Fit], size: int, standard_errors: float) -> Fit:
    """For each output, the first fit that the best one does not clearly beat, fold by fold."""
    errors = torch.stack([fit.fold_errors for fit in fits])
    outputs = torch.arange(errors.shape[-1])
    excess = errors.log() - errors[errors.mean(1).argmin(0), :, outputs].T.log()
    good = excess.mean(1) <= standard_errors * excess.std(1) / math.sqrt(FOLDS) + _WORTHWHILE / 10
    chosen = [fits[index] for index in good.int().argmax(0)]
    weights = errors.new_zeros(size, len(outputs))
    for output, fit in enumerate(chosen):
        weights[: len(fit.weights), output] = fit.weights[:, output]
    return Fit(
        weights,
        torch.stack([fit.training_error[output] for output, fit in enumerate(chosen)]),
        torch.stack([fit.fold_errors[:, output] for output, fit in enumerate(chosen)], dim=1),
    )


def _neighbour_distance(centres: Tensor) -> float:
    nearest = float(torch.cdist(centres, centres).fill_diagonal_(math.inf).amin(1).mean())
    return nearest if 0 < nearest < math.inf else 1.0
