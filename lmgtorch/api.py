"""The public names, which the package hands out."""

from lmgtorch import dynamics, plants, solvers, tabular
from lmgtorch.control.controller import Controller
from lmgtorch.data.collect import collect
from lmgtorch.data.transitions import Transitions
from lmgtorch.errors import ExportError, FileError, InputError, LmgError, SolveError, TooLargeError
from lmgtorch.evaluation.evaluate import Outcome, evaluate
from lmgtorch.evaluation.members import evaluate_on_members
from lmgtorch.evaluation.prediction import predict
from lmgtorch.evaluation.robustness import robustness
from lmgtorch.evaluation.trial import Trial
from lmgtorch.export.c_files import export_c
from lmgtorch.export.onnx_file import export_onnx
from lmgtorch.identification.choice import identify
from lmgtorch.logs.log import Log
from lmgtorch.logs.read import read_log
from lmgtorch.runs.stored import load
from lmgtorch.solvers.solve import solve
from lmgtorch.space import Angle, Choice, Gaussian, Range, Space
from lmgtorch.task import Task
from lmgtorch.tuning.choose_alpha import choose_alpha
from lmgtorch.tuning.rounds import learn

__all__ = [
    "Angle",
    "Choice",
    "Controller",
    "ExportError",
    "FileError",
    "Gaussian",
    "InputError",
    "LmgError",
    "Log",
    "Outcome",
    "Range",
    "SolveError",
    "Space",
    "Task",
    "TooLargeError",
    "Transitions",
    "Trial",
    "choose_alpha",
    "collect",
    "dynamics",
    "evaluate",
    "evaluate_on_members",
    "export_c",
    "export_onnx",
    "identify",
    "learn",
    "load",
    "plants",
    "predict",
    "read_log",
    "robustness",
    "solve",
    "solvers",
    "tabular",
]
