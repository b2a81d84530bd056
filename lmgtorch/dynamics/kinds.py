"""The only learned models without memory that a stored file can name."""

from lmgtorch.dynamics.ensemble import Ensemble
from lmgtorch.dynamics.learned import LearnedModel
from lmgtorch.dynamics.linear import Linear
from lmgtorch.dynamics.mlp import MLP
from lmgtorch.dynamics.nrbf import NRBF

LEARNED: dict[str, type[LearnedModel]] = {"linear": Linear, "nrbf": NRBF, "mlp": MLP, "ensemble": Ensemble}


def name_of(model: object) -> str | None:
    """None for any other model. A user's subclass has code of its own, so it has no name either."""
    return next((name for name, kind in LEARNED.items() if type(model) is kind), None)


def can_have_memory(model: object) -> bool:
    """A model with memory gives one next state, so an ensemble would lose its members."""
    return name_of(model) is not None and not isinstance(model, Ensemble)
