"""The exports that a run or an evaluation asks for."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.config.build import Setup
from lmgtorch.control.c.source import PREFIX, file_names
from lmgtorch.control.controller import Controller
from lmgtorch.dynamics.as_plant import model_as_plant
from lmgtorch.errors import ExportError, InputError, TooLargeError
from lmgtorch.export.c_files import CExport, export_c
from lmgtorch.export.onnx_file import export_onnx, require_onnx
from lmgtorch.report.findings import Findings
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import by_name, comparison
from lmgtorch.runs.files import ONNX
from lmgtorch.tabular import TabularController
from lmgtorch.task import System

_FORMATS = ("onnx", "c")
_STARTS = 100

Told = tuple[str, dict[str, Any]]
"""A line of the summary, and the metrics."""


class Exports:
    """Checks its settings at once, so that a mistake costs no training. A finite game has no `task`."""

    def __init__(
        self, formats: object, resolution: int | Sequence[int] | None, prefix: str, task: System | None
    ) -> None:
        listed = [] if formats is None else [formats] if isinstance(formats, str) else formats
        if not isinstance(listed, list) or not all(entry in _FORMATS for entry in listed):
            raise InputError(f"export must list some of {', '.join(_FORMATS)}, such as [onnx,c], not {formats!r}")
        self._formats, self.has_onnx = [name for name in _FORMATS if name in listed], "onnx" in listed
        self._resolution, self._prefix = resolution, prefix
        file_names(prefix)
        if "c" not in listed and (resolution is not None or prefix != PREFIX):
            raise InputError(
                f"{'c_prefix' if resolution is None else 'table_resolution'} does not apply without export=[c]"
            )
        if task is None:
            if self.has_onnx:
                raise InputError("export=[onnx] does not apply to a tabular task; use export=[c]")
            return
        if self.has_onnx:
            require_onnx(task)
        if resolution is not None:
            Multilinear(task.state, resolution)

    def write(
        self, controller: Controller, setup: Setup, seed: int, folder: Path, findings: Findings, progress: Progress
    ) -> None:
        writers = {"onnx": partial(_onnx, controller, folder), "c": partial(self._c, controller, setup, seed, folder)}
        self._write(writers, findings, progress)

    def write_finite(self, controller: TabularController, folder: Path, findings: Findings, progress: Progress) -> None:
        self._write({"c": lambda: _told(export_c(controller, folder, prefix=self._prefix))}, findings, progress)

    def _write(self, writers: Mapping[str, Callable[[], Told]], findings: Findings, progress: Progress) -> None:
        metrics = {}
        for name in self._formats:
            with progress.stage(f"export {name}", f"Exporting to {name.upper()}"):
                try:
                    findings.facts[f"export {name}"], metrics[name] = writers[name]()
                except (ExportError, TooLargeError) as error:
                    findings.failures.append(str(error))
        if metrics:
            findings.metrics["export"] = metrics

    def _c(self, controller: Controller, setup: Setup, seed: int, folder: Path) -> Told:
        plant = setup.required_plant()
        if setup.cannot_predict:  # the export must still do what the controller does
            plant = model_as_plant(setup.task, controller.model, plant.varied({}).reset(_STARTS, seed))
        made = export_c(
            controller,
            folder,
            setup.task,
            plant,
            setup.trial,
            resolution=self._resolution,
            prefix=self._prefix,
            seed=seed,
        )
        assert made.table is not None
        assert made.controller is not None
        (sizes, metrics), table = _told(made), " x ".join(map(str, made.resolution))
        without_table = "a network; link with -lm" if made.needs_math_library else "no table"
        form = f"a table of {table} nodes" if table else without_table
        return (
            f"{sizes}, with {form}. "
            + f"Export against controller: {comparison(made.table, made.controller)}; " * (not setup.cannot_predict)
            + f"RMS difference of {by_name(made.action_error)}",
            {**metrics, "controller": made.controller.describe(), "table": made.table.describe()},
        )


def _told(made: CExport) -> Told:
    sizes = f"at most {made.flash / 1000:,.1f} kB of flash and {made.ram / 1000:,.1f} kB of RAM on a Cortex-M4 at -Os"
    return f"{' and '.join(made.files)}: {sizes}", made._asdict()


def _onnx(controller: Controller, folder: Path) -> Told:
    made = export_onnx(controller, folder / ONNX)
    return f"{ONNX}: {made.bytes / 1000:,.1f} kB. Median difference of {by_name(made.action_error)}", made._asdict()
