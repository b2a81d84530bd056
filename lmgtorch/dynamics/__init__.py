"""Dynamics models. Any module or function `(x, u) -> next x` serves as well as these."""

from lmgtorch.dynamics.descent import Descent
from lmgtorch.dynamics.ensemble import Ensemble
from lmgtorch.dynamics.exact import Exact
from lmgtorch.dynamics.fitting import assess, fit
from lmgtorch.dynamics.kinds import LEARNED
from lmgtorch.dynamics.learned import FitStep, LearnedModel
from lmgtorch.dynamics.linear import Linear
from lmgtorch.dynamics.mlp import MLP
from lmgtorch.dynamics.nrbf import NRBF

__all__ = [
    "LEARNED",
    "MLP",
    "NRBF",
    "Descent",
    "Ensemble",
    "Exact",
    "FitStep",
    "LearnedModel",
    "Linear",
    "assess",
    "fit",
]
