"""A linear model in an engineer's terms: dead times, gains and time constants."""

import cmath
import math
from typing import Any

import numpy as np
import torch

from lmgtorch.dynamics.processes import LinearProcess

_INTEGRATES_FROM = 1000  # periods. No log tells a longer time constant from an integrator
_FASTEST_POLE = 0.05


def figures(model: LinearProcess) -> dict[str, Any]:
    """Times are in seconds. Gains and dead times are by input and then by reading."""
    system, memory, (a, b) = model.memory.system, model.memory, model.matrices
    rates = [cmath.log(pole) / system.dt for pole in _poles(model) if pole.imag >= 0 and abs(pole) > _FASTEST_POLE]
    rates = sorted((each for each in rates if each.imag < 0.9 * math.pi / system.dt), key=abs)
    slowest = 1 / (_INTEGRATES_FROM * system.dt)
    integrates = any(abs(each) < slowest for each in rates)
    rates = [each for each in rates if abs(each) >= slowest]
    measured, size = system.sensing.measured, len(a)
    if integrates:  # the slope of the step response, once all else has settled
        settled = round(min(5 / min((abs(each) for each in rates), default=math.inf) / system.dt, 500)) + memory.depth
        gains = (a.matrix_power(settled) @ b)[measured] / system.dt
    else:
        gains = torch.linalg.solve(torch.eye(size) - a, b)[measured]
    taps = [model.weights[:, [size + number, *axes]] for number, axes in enumerate(memory.earlier)]
    delays = torch.stack([(each != 0).int().argmax(1) for each in taps], dim=1) * system.dt

    def by_pair(table: torch.Tensor) -> dict[str, dict[str, float]]:
        columns = zip(system.inputs.names, table.T.tolist(), strict=True)
        return {name: dict(zip(system.measured.names, column, strict=True)) for name, column in columns}

    return {
        "order": memory.order,
        "dead_time": by_pair(delays),
        "gain": by_pair(gains),
        "integrates": integrates,
        "time_constants": [-1 / each.real for each in rates if not each.imag and each.real < 0],
        "growth_times": [1 / each.real for each in rates if each.real > 0],
        "resonances": [
            {"hertz": abs(each) / math.tau, "damping": -each.real / abs(each)}
            for each in rates
            if each.imag and each.real < 0
        ],
        "valve": model.valve
        and (model.valve.slopes[:, 1:-1].amax(1) / model.valve.slopes[:, 1:-1].amin(1)).max().item(),
    }


def describe(model: LinearProcess) -> str:
    found = figures(model)
    unit = " per second, since it integrates" * found["integrates"]
    sentences = [
        f"From {name} to {reading}, the dead time (delay) is {found['dead_time'][name][reading]:.3g} s"
        + (f" and the gain {gain:.3g}{unit}" if not found["growth_times"] else "")
        for name, gains in found["gain"].items()
        for reading, gain in gains.items()
    ]
    if times := found["time_constants"]:
        listed = ", ".join(f"{float(f'{each:.3g}'):g} s" for each in times)
        sentences.append(f"The time constants are {listed}" if len(times) > 1 else f"The time constant is {listed}")
    sentences += [
        f"It resonates at {each['hertz']:.3g} Hz with a damping ratio of {each['damping']:.2g}"
        for each in found["resonances"]
    ]
    if found["growth_times"]:
        sentences.append(f"It is unstable, and grows by a factor of e in {min(found['growth_times']):.3g} s")
    if found["valve"]:
        sentences.append(f"The gain is a mean: over the action's range it varies {found['valve']:.2g}-fold")
    return ". ".join(sentences)


def _poles(model: LinearProcess) -> list[complex]:
    motion = len(model.centre) - sum(model.memory.lags)
    return [complex(each) for each in np.linalg.eigvals(model.matrices[0][:motion, :motion].numpy())]
