"""Dynamics models. Any module or function `(x, u) -> next x` serves as well as these."""

from lmgtorch.dynamics.descent import Descent
from lmgtorch.dynamics.exact import Exact
from lmgtorch.dynamics.fitting import fit
from lmgtorch.dynamics.learned import FitStep, LearnedModel
from lmgtorch.dynamics.linear import Linear
from lmgtorch.dynamics.mlp import MLP
from lmgtorch.dynamics.nrbf import NRBF

# The only learned models that a stored file can name.
LEARNED: dict[str, type[LearnedModel]] = {"linear": Linear, "nrbf": NRBF, "mlp": MLP}

__all__ = ["MLP", "NRBF", "Descent", "Exact", "FitStep", "LearnedModel", "Linear", "fit"]
