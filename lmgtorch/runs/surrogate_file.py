"""The surrogate model on which a run without a plant is evaluated, in the same container as a controller."""

from pathlib import Path

from lmgtorch import dynamics
from lmgtorch.archive import damage_reported, read_archive, write_archive
from lmgtorch.errors import FileError
from lmgtorch.plants.stand_in import StandIn
from lmgtorch.task import System


def write_surrogate(plant: StandIn, path: Path) -> None:
    assert isinstance(plant.model, dynamics.LearnedModel)
    name = next(name for name, kind in dynamics.LEARNED.items() if type(plant.model) is kind)
    tensors = {"starts": plant.starts, "noise": plant.reading_noise, **plant.model.state_dict(prefix="model.")}
    write_archive(path, {"model": {"name": name, "arguments": plant.model.arguments()}}, tensors)


def read_surrogate(path: Path, system: System) -> StandIn:
    if not path.is_file():
        raise FileError(f"{path} is missing, and the task has no plant to evaluate on; restore it or train again")
    document, tensors = read_archive(path)
    with damage_reported(path):
        model = dynamics.LEARNED[document["model"]["name"]](system, **document["model"]["arguments"])
        starts, noise = tensors.pop("starts"), dict(zip(system.state.names, tensors.pop("noise").tolist(), strict=True))
        model.load_state_dict({name.removeprefix("model."): tensor for name, tensor in tensors.items()})
    return StandIn(system, model, starts, noise)
