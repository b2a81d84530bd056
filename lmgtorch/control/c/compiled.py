"""A controller's C, built by the system's compiler and called from Python."""

import copy
import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lmgtorch.control.c.portable import Portable
from lmgtorch.control.c.source import PREFIX, Templates, render
from lmgtorch.control.feedback import Array, BaseFeedback
from lmgtorch.errors import ExportError, InputError

_COMPILERS = ("cc", "gcc", "clang")


def find_compiler() -> list[str]:
    try:
        named = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise ExportError(f"the environment variable CC is not a command: {error}") from error
    candidates = [named] if named else [[each] for each in _COMPILERS]
    if (command := next((each for each in candidates if shutil.which(each[0])), None)) is None:
        tried = f"CC={shlex.join(named)}" if named else ", ".join(_COMPILERS)
        raise ExportError(
            f"start(compiled=True) needs a C compiler, and found none (it tried {tried}). Install gcc or clang, name "
            "one in the environment variable CC, or call start()"
        )
    return command


class Library:
    def __init__(self, portable: Portable, compiler: list[str]) -> None:
        self.system, self.axes, self.observes = portable.system, len(portable.whole.state), bool(portable.tracking)
        files = render(portable, dtype=torch.float64).files
        files["python.c"] = Templates(PREFIX).text("python.c", system=self.system)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text, "ascii")
            source, built = (str(Path(folder, name)) for name in ("python.c", "controller.so"))
            command = [*compiler, "-std=c99", "-O3", "-shared", "-fPIC", source, "-o", built, "-lm"]
            try:
                subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
                # This kind keeps the interpreter's lock. Another thread could hold it for far longer than a step takes.
                self.functions = ctypes.PyDLL(built)
            except (subprocess.CalledProcessError, OSError) as error:
                reason = getattr(error, "stderr", "").strip()[-500:] or error
                raise ExportError(
                    f"the C compiler {compiler[0]} could not build the controller: {reason}. The environment variable "
                    "CC, if it is set, must name a compiler for this computer and not a cross-compiler"
                ) from error


class _Estimate(NamedTuple):
    state: Tensor


class CompiledFeedback(BaseFeedback):
    def __init__(self, library: Library) -> None:
        super().__init__(system := library.system, observes=library.observes)
        self._axes, self._functions = library.axes, library.functions
        self._length = self._functions.feedback_bytes() // ctypes.sizeof(ctypes.c_double)
        spaces = (system.measured, system.action, system.setpoint, system.exogenous, system.action)
        self._ends = np.cumsum([len(space or ()) for space in spaces])
        self._allocate(0)

    @property
    def estimator(self) -> _Estimate:
        """Its `state` is the latest estimate for each rig."""
        return _Estimate(torch.tensor(np.array(self._structs).reshape(-1, self._length)[: self._rigs, : self._axes]))

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """It goes on from the same estimate, and shares the build."""
        other = copy.copy(self)
        other._allocate(self._rigs)
        ctypes.memmove(other._structs, self._structs, ctypes.sizeof(other._structs))
        return other

    def _allocate(self, rigs: int) -> None:
        self._structs = (ctypes.c_double * (2 * rigs * self._length))()
        self._rows = (ctypes.c_double * (rigs * int(self._ends[-1])))()
        *self._given, self._actions = np.split(np.asarray(self._rows).reshape(rigs, self._ends[-1]), self._ends[:-1], 1)
        self._functions.start_all(self._structs, rigs)

    def _step(self, readings: Array, applied: Array | None, setpoint: Array | None, exogenous: Array | None) -> Array:
        if not self._rigs:
            self._allocate(len(readings))
        for columns, values in zip(self._given, (readings, applied, setpoint, exogenous), strict=True):
            if values is not None:
                columns[...] = values
        if self._functions.step_all(
            self._structs, len(readings), self._rows, applied is not None, setpoint is not None
        ):
            raise InputError("the inputs are too large for the compiled controller, which takes up to 3e38")
        return self._actions.copy()
