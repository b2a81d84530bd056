"""Plants: physics only."""

from lmgtorch.plants.base import Plant, Simulator, Step
from lmgtorch.plants.environment import Gymnasium
from lmgtorch.plants.pendulum import PaperPendulum

# The only equations that a stored file can name.
SIMULATORS: dict[str, type[Simulator]] = {"paper_pendulum": PaperPendulum}

__all__ = ["Gymnasium", "PaperPendulum", "Plant", "Simulator", "Step"]
