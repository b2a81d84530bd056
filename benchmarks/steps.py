"""One control step in each of its forms, beside the 256 × 256 policy network that model-free methods use."""

import dataclasses
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from measure import command, policy_network, print_machine, print_table, task_setup

import lmgtorch as lmg

TIMER = r"""
#include <math.h>
#include <stdio.h>
#include <time.h>
#include "controller.h"
static float angles[4096];
volatile float sink;
int main(void) {
    const int steps = 5000000;
    lmg_feedback feedback;
    float action[LMG_ACTIONS];
    for (int i = 0; i < 4096; i++) angles[i] = 4 * sinf(0.1f * i) * sinf(0.0077f * i);
    lmg_start(&feedback);
    clock_t started = clock();
    for (int i = 0; i < steps; i++) { lmg_step(&feedback, &angles[i % 4096], action); sink = action[0]; }
    printf("%f ", 1e6 * (clock() - started) / CLOCKS_PER_SEC / steps);
    started = clock();
    for (int i = 1; i < steps; i++) {
        const float angle = angles[i % 4096], rate = (angle - angles[(i - 1) % 4096]) / LMG_DT;
        sink = tanhf(rate * (128 * (1 + cosf(angle)) - 0.5f * rate * rate));
    }
    printf("%f", 1e6 * (clock() - started) / CLOCKS_PER_SEC / steps);
}
"""


def microseconds(calls: Sequence[tuple[Callable[[Any], object], Any]]) -> list[float]:
    """For each function, the median over its inputs. They take turns, a hundred calls at a time."""
    times: list[list[float]] = [[] for _ in calls]
    for first in range(0, len(calls[0][1]), 100):
        for taken, (function, inputs) in zip(times, calls, strict=True):
            for each in inputs[first : first + 100]:
                started = time.perf_counter()
                function(each)
                taken.append(time.perf_counter() - started)
    return [1e6 * float(np.median(each)) for each in times]


def row(name: str, controller: lmg.Controller) -> list[str]:
    """The readings swing slowly through the ranges, so most steps are far from the target, where they take longest."""
    system, states = controller.system, controller.state.scatter(2000).numpy()
    low, high, _ = system.measured.bounds(torch.zeros((), dtype=torch.float64))
    readings = low.lerp(high, (torch.arange(2000.0).double()[:, None] / (40 + torch.arange(len(low)))).sin() / 2 + 0.5)
    started = time.perf_counter()
    compiled, building = controller.start(compiled=True), time.perf_counter() - started
    peer = policy_network(len(system.state), len(system.action))
    times = microseconds(
        [(peer, states), (controller, states), (controller.start(), readings.numpy()), (compiled, readings.numpy())]
    )
    return [name, *(f"{each:.3g}" if each < 100 else f"{each:.0f}" for each in times), f"{building:.1f}"]


def pendubot() -> lmg.Controller:
    """From its two encoders."""
    setup = task_setup("pendubot")
    rates = {
        f"{joint}_rate": lmg.Range(-most, most, rate_of=joint) for joint, most in (("shoulder", 20), ("elbow", 30))
    }
    task = dataclasses.replace(setup.task, state=lmg.Space(shoulder=lmg.Angle(), elbow=lmg.Angle(), **rates))
    plant = setup.required_plant()
    return lmg.solve(task, lmg.dynamics.Exact(plant), solver="neural", starts=plant.reset(50, 0))


def export_rows(folder: Path) -> list[list[str]]:
    (folder / "timer.c").write_text(TIMER)
    subprocess.run(["cc", "-O2", "timer.c", "controller.c", "-lm", "-o", "timer"], cwd=folder, check=True)
    table, energy = map(float, subprocess.check_output(folder / "timer").split())
    session, states = onnxruntime.InferenceSession(folder / "controller.onnx"), np.ones((2000, 1, 2), np.float32)
    (onnx,) = microseconds([(lambda state: session.run(None, {"state": state}), states)])
    return [
        ["C, with the estimator", f"{table:.3f}"],
        ["Peer: an energy-pumping law in C", f"{energy:.3f}"],
        ["ONNX in onnxruntime, from the state", f"{onnx:.0f}"],
    ]


def main() -> None:
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        disk = command("train.py", Path(folder), "task=disk", "export=[onnx,c]")
        header = ["controller", "peer (µs)", "controller(state)", "start()", "start(compiled=True)", "building (s)"]
        rows = [row("The disk: a grid on NRBF", disk.controller()), row("The pendubot: a network", pendubot())]
        print_table("From Python, with NumPy in and out", header, rows)
        print_table("The disk's exports", ["form", "µs"], export_rows(disk.folder))


if __name__ == "__main__":
    main()
