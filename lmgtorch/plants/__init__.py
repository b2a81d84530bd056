"""Plants: physics only."""

from lmgtorch.plants.base import Plant, Simulator, Step
from lmgtorch.plants.cartpole import CartPole
from lmgtorch.plants.disk import Disk
from lmgtorch.plants.double_cartpole import DoubleCartPole
from lmgtorch.plants.double_pendulum import Acrobot, Pendubot
from lmgtorch.plants.environment import Gymnasium
from lmgtorch.plants.partly_observed import PartlyObserved
from lmgtorch.plants.pendulum import PaperPendulum
from lmgtorch.plants.quadrotors import PlanarQuadrotor, Quadrotor
from lmgtorch.plants.stand_in import StandIn
from lmgtorch.plants.tclab import TCLab

# The only equations that a stored file can name.
SIMULATORS: dict[str, type[Simulator]] = {
    "paper_pendulum": PaperPendulum,
    "disk": Disk,
    "cartpole": CartPole,
    "acrobot": Acrobot,
    "pendubot": Pendubot,
    "double_cartpole": DoubleCartPole,
    "planar_quadrotor": PlanarQuadrotor,
    "quadrotor": Quadrotor,
}

__all__ = [
    "Acrobot",
    "CartPole",
    "Disk",
    "DoubleCartPole",
    "Gymnasium",
    "PaperPendulum",
    "PartlyObserved",
    "Pendubot",
    "PlanarQuadrotor",
    "Plant",
    "Quadrotor",
    "Simulator",
    "StandIn",
    "Step",
    "TCLab",
]
