"""The surrogate model on which a run without a plant is evaluated, in the same container as a controller."""

from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from lmgtorch.archive import damage_reported, read_archive, write_archive
from lmgtorch.control.model_file import built_model, described_model, with_tensors
from lmgtorch.dynamics.as_plant import model_as_plant
from lmgtorch.errors import FileError
from lmgtorch.plants import Plant
from lmgtorch.task import System


class Surrogate(NamedTuple):
    model: nn.Module
    starts: Tensor
    noise: dict[str, float]
    cannot_predict: str | None = None
    """The reason, if no result on it is to be believed."""
    cure: str | None = None
    """If it is good enough to refuse a controller that fails on it, what to do then."""

    def plant(self, system: System) -> Plant:
        return model_as_plant(system, self.model, self.starts, self.noise)


def write_surrogate(surrogate: Surrogate, system: System, path: Path) -> None:
    model, starts, noise, cannot_predict, cure = surrogate
    tensors = {"starts": starts, "noise": system.state.vector("the noise", noise, others=0)}
    document = {"model": described_model(model), "cannot_predict": cannot_predict, "cure": cure}
    write_archive(path, document, tensors | model.state_dict(prefix="model."))


def read_surrogate(path: Path, system: System) -> Surrogate:
    if not path.is_file():
        raise FileError(f"{path} is missing, and the task has no plant to evaluate on; restore it or train again")
    document, tensors = read_archive(path)
    with damage_reported(path):
        starts, noise = tensors.pop("starts"), dict(zip(system.state.names, tensors.pop("noise").tolist(), strict=True))
        weights = {name.removeprefix("model."): tensor for name, tensor in tensors.items()}
        model = with_tensors(built_model(document["model"], system), weights, path)
    return Surrogate(model, starts, noise, document.get("cannot_predict"), document.get("cure"))
