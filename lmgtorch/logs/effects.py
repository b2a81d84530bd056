"""Regress the change of a log's readings on its state and actions, with block-jackknife errors."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from lmgtorch.logs.series import Series

BLOCKS = 20
LAGS = (0, 1, 2, -1)
_MOST_ROWS = 200_000
_NEIGHBOURS, _MOST_NEIGHBOURHOODS = 40, 2000


class Design(NamedTuple):
    change: Float[Tensor, "n measured"]
    """Per second, or per second squared for a position."""
    state: Float[Tensor, "n feature"]
    """A constant, then the state."""
    action: Float[Tensor, "n action"]
    history: Float[Tensor, "n _"]


class Gain(NamedTuple):
    value: Tensor
    error: Tensor
    unexplained: float
    leverage: float
    """The standard deviation of what the other regressors leave of this one."""


def design_over(series: Series, periods: int, lag: int = 0, history: int = 0) -> Design:
    system, y, u, _ = series
    positions, span = _positions(series), periods * system.dt
    behind = periods if positions else 0
    # The same rows for every lag.
    rows = thinned(series.rows(-max(behind + max(LAGS), history), periods - min(LAGS)))
    change, rates = (y[rows + periods] - y[rows]) / span, ((y[rows] - y[rows - behind]) / span)[:, positions]
    change[:, positions] = (change[:, positions] - rates) / span
    # A second difference feels the action through a triangular window.
    window = {offset: periods - abs(offset + 0.5) if positions else 1.0 for offset in range(-behind, periods)}
    action = torch.stack([weight * u[rows + offset - lag] for offset, weight in window.items()]).sum(0)
    state = torch.cat([y.new_ones(len(rows), 1), system.measured.embed(y[rows]), rates], dim=1)
    past = torch.cat([past_of(y, rows, 0, history), past_of(u, rows, behind + 1, history)], dim=1)
    return Design(change, state, action / sum(window.values()), past if history else past[:, :0])


def past_of(table: Tensor, rows: Tensor, newest: int, oldest: int) -> Tensor:
    """The newest of those rows and the differences before it, which are far less alike than the rows themselves."""
    window = table[rows[:, None] - torch.arange(newest, max(oldest, newest) + 1)]
    return torch.cat([window[:, :1], window.diff(dim=1)], dim=1).flatten(1)


def thinned(rows: Tensor) -> Tensor:
    return rows[:: len(rows) // _MOST_ROWS + 1]


def unexplained_share(targets: Tensor, regressors: Tensor) -> Tensor:
    """The share of each target's variance. The first regressor is the constant."""
    known = _standardised(regressors)
    return (targets - known @ _solve(known.T @ known, known.T @ targets)).var(0) / targets.var(0)


def unexplained_by_neighbours(design: Design, action: int) -> float:
    """The share of an action's variance that its mean over nearby states leaves, however the two are related."""
    rows = torch.randperm(len(design.state), generator=torch.Generator().manual_seed(0))[:_MOST_NEIGHBOURHOODS]
    state, values = _standardised(design.state[rows]), design.action[rows, action]
    nearest = torch.cdist(state, state).topk(min(_NEIGHBOURS + 1, len(rows)), largest=False).indices[:, 1:]
    return float(((values - values[nearest].mean(1)).var() / values.var()).nan_to_num(1))


def _positions(series: Series) -> list[int]:
    measured, _, positions = series.system.sensing
    return [measured.index(position) for position in positions]


def usual_size(series: Series) -> Tensor:
    """The spread of what each change is the change of: the reading itself, or its rate."""
    rows, positions = series.rows(0, 1), _positions(series)
    sizes = series.system.measured.wrap(series.readings).std(0)
    sizes[positions] = (series.readings[rows + 1] - series.readings[rows]).std(0)[positions] / series.system.dt
    return sizes.masked_fill(sizes == 0, math.inf)


def regressors_for(design: Design, action: int, feature: int) -> Tensor:
    """The last is the one under test, in its own units."""
    _, state, actions, history = design
    others = torch.cat([actions[:, :action], actions[:, action + 1 :]], dim=1)
    known = torch.cat([with_products(state), (others[:, :, None] * state[:, None]).flatten(1), history], dim=1)
    return torch.cat([_standardised(known), actions[:, action, None] * state[:, feature, None]], dim=1)


def gain_of(design: Design, action: int, feature: int) -> Gain:
    regressors = regressors_for(design, action, feature)
    tested, size = regressors[:, -1].clone(), regressors[:, -1].std().clamp(min=1e-300)
    regressors[:, -1] = (tested - tested.mean()) / size
    table = torch.cat([regressors, design.change], dim=1)
    blocks = torch.stack([block.T @ block for block in table.tensor_split(BLOCKS)])
    total, count = blocks.sum(0), regressors.shape[1]
    moments = torch.cat([total[None], total - blocks])
    gains = _solve(moments[:, :count, :count], moments[:, :count, count:])[:, -1] / size
    unexplained = float(unexplained_share(regressors[:, -1:], regressors[:, :-1]).nan_to_num())
    error = gains[1:].std(0) * (BLOCKS - 1) / math.sqrt(BLOCKS)
    return Gain(gains[0], error, unexplained, float(size) * math.sqrt(unexplained))


def with_products(state: Tensor) -> Tensor:
    """Quadratic features, so that a curved plant or feedback law is not taken for the action's effect."""
    first, second = torch.triu_indices(state.shape[1], state.shape[1])
    centred = _standardised(state)
    return centred[:, first] * centred[:, second]


def _standardised(table: Tensor) -> Tensor:
    """The first column stays the constant."""
    deviation = table.std(0)
    scaled = (table - table.mean(0)) / deviation.masked_fill(deviation <= 1e-12 * table.abs().amax(0), math.inf)
    scaled[:, 0] = 1
    return scaled


def _solve(gram: Tensor, moments: Tensor) -> Tensor:
    solution: Tensor = torch.linalg.pinv(gram, rtol=1e-10, hermitian=True) @ moments
    return solution
