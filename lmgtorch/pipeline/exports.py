"""The exports that a run or an evaluation asks for."""

from collections.abc import Sequence
from pathlib import Path

from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.config.build import Setup
from lmgtorch.control.controller import Controller
from lmgtorch.dynamics.as_plant import model_as_plant
from lmgtorch.errors import ExportError, InputError, TooLargeError
from lmgtorch.export.c_files import export_c
from lmgtorch.export.c_source import HEADER, SOURCE
from lmgtorch.export.onnx_file import export_onnx, require_onnx
from lmgtorch.report.findings import Findings
from lmgtorch.report.progress import Progress
from lmgtorch.report.tables import by_name, comparison
from lmgtorch.runs.files import ONNX
from lmgtorch.task import System

_FORMATS = ("onnx", "c")
_STARTS = 100


class Exports:
    """Checks its settings at once, so that a mistake costs no training."""

    def __init__(self, formats: object, resolution: int | Sequence[int] | None, task: System) -> None:
        listed = [] if formats is None else [formats] if isinstance(formats, str) else formats
        if not isinstance(listed, list) or not all(entry in _FORMATS for entry in listed):
            raise InputError(f"export must list some of {', '.join(_FORMATS)}, such as [onnx,c], not {formats!r}")
        self._formats, self._resolution = [name for name in _FORMATS if name in listed], resolution
        self.has_onnx = "onnx" in listed
        if self.has_onnx:
            require_onnx(task)
        if resolution is not None:
            if "c" not in listed:
                raise InputError("table_resolution does not apply without export=[c]")
            Multilinear(task.state, resolution)

    def write(
        self, controller: Controller, setup: Setup, seed: int, folder: Path, findings: Findings, progress: Progress
    ) -> None:
        metrics = {}
        for name in self._formats:
            with progress.stage(f"export {name}", f"Exporting to {name.upper()}"):
                try:
                    findings.facts[f"export {name}"], metrics[name] = (
                        _onnx(controller, folder) if name == "onnx" else self._c(controller, setup, seed, folder)
                    )
                except (ExportError, TooLargeError) as error:
                    findings.failures.append(str(error))
        if metrics:
            findings.metrics["export"] = metrics

    def _c(self, controller: Controller, setup: Setup, seed: int, folder: Path) -> tuple[str, object]:
        plant = setup.required_plant()
        if setup.cannot_predict:  # the export must still do what the controller does
            plant = model_as_plant(setup.task, controller.model, plant.varied({}).reset(_STARTS, seed))
        made = export_c(controller, folder, setup.task, plant, setup.trial, resolution=self._resolution, seed=seed)
        size = f"{' x '.join(map(str, made.resolution))} nodes" if made.resolution else "no table"
        return (
            f"{SOURCE} and {HEADER}: {size}, {made.bytes / 1000:,.1f} kB of constants. "
            + f"Export against controller: {comparison(made.table, made.controller)}; " * (not setup.cannot_predict)
            + f"RMS difference of {by_name(made.action_error)}",
            {**made._asdict(), "controller": made.controller.describe(), "table": made.table.describe()},
        )


def _onnx(controller: Controller, folder: Path) -> tuple[str, object]:
    made = export_onnx(controller, folder / ONNX)
    return f"{ONNX}: {made.bytes / 1000:,.1f} kB. Median difference of {by_name(made.action_error)}", made._asdict()
