"""Set-points and offset removal for any policy, by an observer that is too slow to disturb it."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from lmgtorch.control.tracking import Tracking
from lmgtorch.logs.table import Array
from lmgtorch.plants.variations import Changes
from lmgtorch.policies.joined import LawRegion
from lmgtorch.solvers.local.target import VerifiedLaw
from lmgtorch.solvers.loop.linearised import Linearised
from lmgtorch.solvers.loop.simulation import Case, Loop, ObserverLaws, cases_of

_CASES = (*map(Case, (1, 0.5, 0.67, 1.5, 2)), *(Case(delay=periods) for periods in (1, 2, 3)))
_FASTEST_RATE, _HALVINGS = 0.1, 6
# A load leaves the state within this multiple of the law's region, or within this share of the ranges.
_REGION_SIZE, _NEAR = 4, 0.1
_SHORTEST_WAIT, _LONGEST_WAIT = 10, 2000


def gentle_tracking(plant: Linearised, law: VerifiedLaw | None, uncertainty: Sequence[Changes]) -> Tracking:
    """The policy sees the whole state as it is. Without a local law there is no load, since nothing gives its rate."""
    observed = list(range(plant.size))
    loads = np.eye(plant.size) if plant.process is None else plant.loads_on_readings
    rate, wait, region = 0.0, _SHORTEST_WAIT, None
    if law is None:
        loads = loads[:, :0]
    else:
        sizes = np.abs(np.linalg.eigvals(law.regulator.closed_loop.cpu().numpy()))
        time_constant = -1 / math.log(sizes[sizes < 1 - 1e-5].max(initial=0.1))
        cases = [*dict.fromkeys([*_CASES, *cases_of(uncertainty)])]
        rate = _stable_rate(
            plant, loads, law.regulator.gain.cpu().numpy(), min(1 / time_constant, _FASTEST_RATE), cases
        )
        wait = round(min(max(4 * time_constant, _SHORTEST_WAIT), _LONGEST_WAIT))
        box = np.diag(1 / (_NEAR * plant.widths[: plant.size]))[:, : len(plant.task.state)]
        region = LawRegion(law.region.factor.cpu() / _REGION_SIZE, torch.from_numpy(box), 0)
    aim = plant.aim(loads, to_cheapest=plant.task.setpoint is not None)
    return plant.tracking(loads, observed, _correction(loads, rate), aim, wait, region)


def _correction(loads: Array, rate: float) -> Array:
    return np.vstack([np.eye(len(loads)), rate * np.linalg.pinv(loads)])


def _stable_rate(plant: Linearised, loads: Array, gain: Array, fastest: float, cases: Sequence[Case]) -> float:
    """The fastest at twice which the loop is still stable wherever the law alone is."""
    rates = np.append(fastest / 2.0 ** np.arange(_HALVINGS), 0)
    corrections = np.array([_correction(loads, 2 * rate) for rate in rates])
    laws = ObserverLaws(plant, loads, list(range(plant.size)), np.tile(gain, (len(rates), 1, 1)), corrections)
    is_stable = Loop(plant, laws, cases).poles().max(-1) < 1 + 1e-5
    return float(rates[(is_stable | ~is_stable[-1]).all(1).argmax()])
