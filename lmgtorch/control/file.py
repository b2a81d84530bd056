"""What a controller file holds. Reading one runs no code from it: its parts are looked up in a fixed table."""

import dataclasses
from pathlib import Path
from typing import Any

from torch import Tensor

from lmgtorch.archive import damage_reported, write_archive
from lmgtorch.baselines.bounded import BoundedBaseline
from lmgtorch.baselines.gaussian import GaussianBaseline
from lmgtorch.baselines.joint_cost import JointCost
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.basis.paper import PaperBasis
from lmgtorch.basis.rbf import RBF
from lmgtorch.basis.spline import Spline
from lmgtorch.control.contents import Contents, Diagnostics
from lmgtorch.control.estimator import RateEstimator
from lmgtorch.control.history import History
from lmgtorch.control.migration import migrated
from lmgtorch.control.model_file import restored_model, stored_model
from lmgtorch.control.tracking import Tracking
from lmgtorch.dynamics.frozen import FrozenModel, Models
from lmgtorch.dynamics.processes import memory_of
from lmgtorch.dynamics.valve import Valve
from lmgtorch.game import Game
from lmgtorch.networks.features import Features
from lmgtorch.networks.perceptron import Perceptron
from lmgtorch.parts import Part, PartCodec
from lmgtorch.plants.translation import Translation
from lmgtorch.policies.action_nodes import ActionNodePolicy
from lmgtorch.policies.gradient import GradientPolicy
from lmgtorch.policies.joined import JoinedPolicy, LawRegion
from lmgtorch.policies.local_law import LocalLaw
from lmgtorch.policies.network import NetworkPolicy
from lmgtorch.regions import RegionMap
from lmgtorch.space import Space
from lmgtorch.task import System
from lmgtorch.values.grid import GridValue
from lmgtorch.values.network import NetworkValue
from lmgtorch.values.quadratic import QuadraticValue

_KINDS: tuple[type[Part], ...] = (
    *(GridValue, QuadraticValue, NetworkValue),
    *(Multilinear, Spline, RBF, PaperBasis),
    *(ActionNodePolicy, GradientPolicy, LocalLaw, JoinedPolicy, NetworkPolicy),
    *(BoundedBaseline, GaussianBaseline, JointCost, RegionMap, LawRegion, Features, Perceptron),
    *(RateEstimator, History, Tracking, Valve),
)
_SPACES = ("state", "action", "setpoint", "exogenous")
PARTS = {kind.name: kind for kind in _KINDS}


def write_contents(contents: Contents, path: Path) -> None:
    system = contents.system
    model, tensors = stored_model(contents.model, system)
    codec = _codec(system, contents.game, contents.model, tensors)
    value = codec.describe(contents.value_function, "value")
    codec.shared["value"] = contents.value_function
    document = {
        "kind": "continuous",
        "state": system.state.describe(),
        "action": system.action.describe(),
        "dt": system.dt,
        **{name: space.describe() for name, space in system.signals.items()},
        "game": dataclasses.asdict(contents.game),
        "average_cost": contents.average_cost,
        "diagnostics": contents.diagnostics._asdict(),
        "model": model,
        "value": value,
        "policy": codec.describe(contents.policy, "policy"),
        "estimator": codec.describe(contents.estimator, "estimator"),
        "tracking": codec.describe(contents.tracking, "tracking"),
        "translation": contents.translation and contents.translation.arguments(),
    }
    write_archive(path, document, tensors)


def read_contents(path: Path, document: dict[str, Any], tensors: dict[str, Tensor], own: Models | None) -> Contents:
    """`own` is the user's model, if the controller was solved on one."""
    with damage_reported(path):
        document = migrated(document)
        spaces = {name: Space.from_description(document[name]) for name in _SPACES if name in document}
        system, game = System(**spaces, dt=document["dt"]), Game(**document["game"])
        description = document["model"]
    model = restored_model(description, tensors, system, own, path)
    with damage_reported(path):
        codec, diagnostics = _codec(system, game, model, tensors), Diagnostics(**document["diagnostics"])
        value = codec.shared["value"] = codec.build(document["value"])
        return Contents(
            system,
            game,
            model,
            value,
            codec.build(document["policy"]),
            codec.build(document["estimator"]),
            float(document["average_cost"]),
            Diagnostics(*(tuple(each) if isinstance(each, list) else each for each in diagnostics)),  # type: ignore[arg-type]
            document["translation"] and Translation(system, **document["translation"]),
            codec.build(document.get("tracking")),
        )


def _codec(system: System, game: Game, model: FrozenModel, tensors: dict[str, Tensor]) -> PartCodec:
    whole = system if (memory := memory_of(model.inner)) is None else memory.whole
    shared = {"system": whole, "declared": system, "space": whole.state, "game": game, "model": model}
    return PartCodec(PARTS, shared, tensors)
