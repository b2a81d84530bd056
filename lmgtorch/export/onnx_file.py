"""Export to ONNX: the controller itself, with its model, in float32."""

import contextlib
import copy
import importlib.util
import io
import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from lmgtorch.control.controller import Controller
from lmgtorch.errors import ExportError, InputError
from lmgtorch.policies.base import Policy
from lmgtorch.storage import write_atomically
from lmgtorch.task import System

_PROBES = 1000
# Of an action's spread. A few states lie so near a tie that float32 decides it the other way.
_TOLERANCE = 0.01
_MOST_TIES = 0.02


class OnnxExport(NamedTuple):
    bytes: int
    action_error: dict[str, float]
    """The median difference from the controller in onnxruntime, over scattered states."""


class _Graph(nn.Module):
    def __init__(self, controller: Controller, example: Tensor) -> None:
        super().__init__()
        self.controller = copy.deepcopy(controller).to("cpu", torch.float32)
        try:  # this also fills the caches of constants, which must not be filled while tracing
            self._try_every_part(example)
        except RuntimeError:  # the model holds float64 tensors that are not its module's
            original = copy.deepcopy(controller.model).cpu()
            self.controller.model.inner, self.controller.model.precision = original.inner, original.precision
            self._try_every_part(example)

    def _try_every_part(self, example: Tensor) -> None:
        for part in self.controller.policy.modules():
            if isinstance(part, Policy):
                part(example)
        self(example)

    def forward(self, state: Tensor) -> Tensor:
        # A graph cannot raise, so a state that is not finite gives NaN, and never a plausible action.
        usable = state.isfinite().all(-1, keepdim=True)
        action = self.controller.policy(torch.where(usable, state, 0.0))
        return torch.where(usable & ~action.isnan(), self.controller.action.confine(action), torch.nan)


def require_onnx(system: System) -> None:
    if system.needs_feedback:
        raise InputError("an ONNX file keeps no state, so it has no set-points, measured inputs or slew limits; use C")
    if missing := [name for name in ("onnxscript", "onnxruntime") if importlib.util.find_spec(name) is None]:
        raise InputError(f"the ONNX export needs {' and '.join(missing)}: pip install {' '.join(missing)}")


def export_onnx(controller: Controller, path: str | os.PathLike[str]) -> OnnxExport:
    """Write one file that maps `state` (batch, state) to `action` (batch, action).

    Raises:
        ExportError: The model cannot be exported, or onnxruntime does not reproduce the controller.
    """
    require_onnx(controller.system)
    if controller.has_memory or (controller.tracking and controller.tracking.valve):
        raise ExportError(
            "no ONNX file was written: it keeps no state, and this controller has memory or a valve curve. Use "
            "export=[c], or train with memory=false"
        )
    x = controller.state.scatter(_PROBES).float()
    try:
        with _without_validation():
            content, got = _convert(controller, x)
    except Exception as error:  # the exporter and the runtime raise kinds of their own, and whatever a model does
        cause = error.__cause__ or error
        reason = next(iter(str(cause).strip().splitlines()), type(cause).__name__)
        raise ExportError(
            f"no ONNX file was written: the model cannot be exported ({reason}). It must use torch operations "
            "alone, not branch on its inputs' values, and use x.shape[0] for len(x); export=[c] takes any model"
        ) from error
    expected = controller(x.double())
    errors = (got - expected).abs()
    differing = float((~(errors <= _TOLERANCE * expected.std(0) + 1e-6 * expected.abs())).any(-1).double().mean())
    if differing > _MOST_TIES:
        raise ExportError(
            f"no ONNX file was written: in float32 its actions differ from the controller's at {differing:.0%} of the "
            "states. Raise the temperature, or centre the states' ranges near zero; or use export=[c]"
        )
    write_atomically(Path(path).expanduser(), content)
    return OnnxExport(len(content), dict(zip(controller.action.names, errors.median(0).values.tolist(), strict=True)))


@contextmanager
def _without_validation() -> Iterator[None]:
    """A torch distribution branches on its arguments to check them, which no graph can do."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)


def _convert(controller: Controller, x: Tensor) -> tuple[bytes, Tensor]:
    """The file's content, and its actions at `x`."""
    import onnxruntime  # noqa: PLC0415  (an extra)

    example = x[:7].clone()
    graph = _Graph(controller, example).eval()
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        logging.disable(logging.ERROR)
        try:
            program = torch.onnx.export(
                graph,
                (example,),
                dynamo=True,
                input_names=["state"],
                output_names=["action"],
                dynamic_shapes=[{0: torch.export.Dim("batch")}],
                verbose=False,
            )
        finally:
            logging.disable(logging.NOTSET)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    system = controller.system
    program.model.metadata_props["lmgtorch"] = json.dumps(
        {"state": system.state.describe(), "action": system.action.describe(), "dt": system.dt}
    )
    content: bytes = program.model_proto.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return content, torch.from_numpy(session.run(None, {"state": x.numpy()})[0])
