"""Robust feedback control of a low-dimensional system whose model is wrong, by linearly solvable Markov games."""

from lmgtorch import dynamics, plants
from lmgtorch.control.controller import Controller
from lmgtorch.data.collect import collect
from lmgtorch.data.transitions import Transitions
from lmgtorch.errors import FileError, InputError, LmgError, SolveError, TooLargeError
from lmgtorch.evaluation.evaluate import Outcome, evaluate
from lmgtorch.evaluation.trial import Trial
from lmgtorch.pipeline.learning import learn
from lmgtorch.runs.stored import load
from lmgtorch.solver.solve import solve
from lmgtorch.space import Angle, Choice, Gaussian, Range, Space
from lmgtorch.task import Task

__version__ = "0.1.0"

__all__ = [
    "Angle",
    "Choice",
    "Controller",
    "FileError",
    "Gaussian",
    "InputError",
    "LmgError",
    "Outcome",
    "Range",
    "SolveError",
    "Space",
    "Task",
    "TooLargeError",
    "Transitions",
    "Trial",
    "collect",
    "dynamics",
    "evaluate",
    "learn",
    "load",
    "plants",
    "solve",
]
