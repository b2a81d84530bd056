"""Plants: physics only."""

from lmgtorch.plants.base import Plant, Simulator, Step
from lmgtorch.plants.cartpole import CartPole
from lmgtorch.plants.disk import Disk
from lmgtorch.plants.environment import Gymnasium
from lmgtorch.plants.pendulum import PaperPendulum
from lmgtorch.plants.stand_in import StandIn

# The only equations that a stored file can name.
SIMULATORS: dict[str, type[Simulator]] = {"paper_pendulum": PaperPendulum, "disk": Disk, "cartpole": CartPole}

__all__ = ["CartPole", "Disk", "Gymnasium", "PaperPendulum", "Plant", "Simulator", "StandIn", "Step"]
