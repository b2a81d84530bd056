"""Build and run a controller's C as a user would."""

import ctypes
import math
import shutil
import subprocess

import numpy as np
import pytest
import torch

import lmgtorch as lmg
from lmgtorch.control.c.portable import Portable
from lmgtorch.control.c.source import render

needs_compiler = pytest.mark.skipif(shutil.which("cc") is None, reason="no C compiler")
FLAGS = ["-std=c99", "-pedantic", "-O2", "-Wall", "-Wextra", "-Werror", "-Wconversion", "-Wdouble-promotion"]


class Compiled:
    def __init__(self, folder, system):
        subprocess.run(
            ["cc", *FLAGS, "-shared", "-fPIC", "controller.c", "-o", "controller.so", "-lm"], cwd=folder, check=True
        )
        self.library, self.actions = ctypes.CDLL(str(folder / "controller.so")), len(system.action)
        self.feedback = (ctypes.c_float * 1000)()  # more than the struct takes
        self.library.lmg_start(self.feedback)

    def call(self, function, *arguments):
        *context, inputs = arguments
        action = (ctypes.c_float * self.actions)()
        status = function(*context, (ctypes.c_float * len(inputs))(*inputs), action)
        return status, list(action)

    def action(self, state):
        return self.call(self.library.lmg_action, state)

    def step(self, readings):
        return self.call(self.library.lmg_step, self.feedback, readings)


def written(controller, folder, prefix="lmg", width=None):
    """Its C, without the trial that an export needs."""
    portable = Portable(controller.contents, controller.value_function.resolution, width)
    for file, text in render(portable, prefix).files.items():
        (folder / file).write_text(text, "ascii")
    return portable


def assert_fits_a_cortex_m(controller, folder):
    """The stated sizes hold, and are not far too high. It does nothing where there is no cross-compiler."""
    if shutil.which("arm-none-eabi-gcc") is None:
        return
    finite = isinstance(controller, lmg.tabular.TabularController)
    said = lmg.export_c(controller, folder) if finite else render(written(controller, folder))
    (folder / "main.c").write_text('#include "controller.h"\n' + ("" if finite else "lmg_feedback feedback;\n"))
    kept = ["action"] if finite else ["action", "start", "take_over", "step"]
    kept = [f"-Wl,--undefined={name}" for name in ("feedback", "lmg_state_at", *(f"lmg_{each}" for each in kept))]
    target = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os", "-fstack-usage"]
    linking = ["--specs=nano.specs", "-nostartfiles", "-Wl,--gc-sections,--entry=lmg_action", *kept, "-lm"]
    command = ["arm-none-eabi-gcc", *FLAGS, *target, "controller.c", "main.c", "-o", "firmware", *linking]
    subprocess.run(command, cwd=folder, check=True)
    text, data, zeros = map(int, subprocess.check_output(["arm-none-eabi-size", "firmware"], cwd=folder).split()[6:9])
    (frames,) = folder.glob("*controller.su")
    stack = sum(int(line.split()[1]) for line in frames.read_text().splitlines())
    assert said.flash - 6000 < text + data <= said.flash
    assert said.ram / 4 - 200 < data + zeros + stack <= said.ram
    assert b"__aeabi_d" not in subprocess.check_output(["arm-none-eabi-nm", "firmware"], cwd=folder)  # no double


def assert_compiled_acts_alike(controller, readings, atol, **signals):
    eager, compiled, applied = controller.start(), controller.start(compiled=True), None
    for step, row in enumerate(readings):
        given = {name: values[step] for name, values in signals.items()}
        found, applied = (feedback(row, applied, **given) for feedback in (compiled, eager))
        np.testing.assert_allclose(found, applied, atol=atol)


def far_and_near(space):
    """Scattered states, with angles turns away and other axes up to half a range outside."""
    x = space.scatter(400)
    low, high, periodic = space.bounds(x)
    return torch.where(
        periodic, x + math.tau * (torch.arange(400.0)[:, None] % 7 - 3), 2 * x - (low + high) / 2
    ).float()
