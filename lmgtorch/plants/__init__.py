"""Plants: physics only."""

from lmgtorch.plants.base import Plant, Simulator
from lmgtorch.plants.pendulum import PaperPendulum

# The only plants that a stored file can name.
BUILT_IN: dict[str, type[Simulator]] = {"paper_pendulum": PaperPendulum}

__all__ = ["PaperPendulum", "Plant", "Simulator"]
