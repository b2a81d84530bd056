"""A dynamics model in a controller file: its description, its tensors, and outputs that prove it is the same one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lmgtorch import dynamics, plants
from lmgtorch.archive import damage_reported
from lmgtorch.dynamics.frozen import FrozenModel, Members, Model, Models, copy_of, is_list
from lmgtorch.dynamics.kinds import name_of
from lmgtorch.dynamics.processes import PROCESSES, Process
from lmgtorch.errors import InputError, OwnModelError
from lmgtorch.hardware import CPU
from lmgtorch.plants.base import numeric_attributes
from lmgtorch.task import System

_PREFIX = "model."
_PROBES = 64


def stored_model(model: FrozenModel, system: System) -> tuple[dict[str, Any], dict[str, Tensor]]:
    x = model.state.scatter(_PROBES, model.precision.device)
    u = system.random_actions(_PROBES, torch.Generator().manual_seed(0)).to(x)
    tensors = {"probe.state": x, "probe.action": u, "probe.next_state": model(x, u)}
    return described_model(model.inner), tensors | {
        _PREFIX + name: each for name, each in _tensors_of(model.inner).items()
    }


def restored_model(
    description: dict[str, Any], tensors: dict[str, Tensor], system: System, own: Models | None, path: Path
) -> FrozenModel:
    """`own` is the user's model, which takes the place of a built-in one."""
    with damage_reported(path):
        x, u, expected = (tensors[f"probe.{name}"] for name in ("state", "action", "next_state"))
        built_in = built_model(description, system)
    if own is None and built_in is None:
        raise OwnModelError(
            f"{path} was solved on your own model ({description.get('type')}), which it cannot rebuild; "
            "pass that in: lmg.load(path, model=MyModel()), "
            "or model=lmg.dynamics.Exact(MyPlant()) for a plant's equations"
        )
    stored = {name.removeprefix(_PREFIX): tensor for name, tensor in tensors.items() if name.startswith(_PREFIX)}
    model = FrozenModel(with_tensors(built_in if own is None else own, stored, path), system, CPU)
    _require_same_outputs(model, x, u, expected, path)
    return model


def described_model(model: Model) -> dict[str, Any]:
    if isinstance(model, dynamics.LearnedModel) and (kind := name_of(model)):
        return {"name": kind, "arguments": model.arguments()}
    if isinstance(model, Process):
        return {"name": model.name, "arguments": model.arguments()}
    if isinstance(model, Members):
        return {"name": "members", "type": "a list", "members": [described_model(each.inner) for each in model.frozen]}
    for name, simulator in plants.SIMULATORS.items():
        if type(model) is dynamics.Exact and type(model.plant) is simulator:
            return {"name": "exact", "plant": name, "arguments": numeric_attributes(model.plant)}
    return {"name": "custom", "type": getattr(model, "__qualname__", type(model).__qualname__)}


def built_model(description: dict[str, Any], system: System) -> Any:
    """None if it is, or holds, a user's model. The members of a list come as a list."""
    if description["name"] == "members":
        members = [built_model(each, system) for each in description["members"]]
        return None if None in members else members
    if description["name"] == "custom":
        return None
    if description["name"] == "exact":
        return dynamics.Exact(plants.SIMULATORS[description["plant"]](**description["arguments"]))
    kinds: dict[str, Callable[..., nn.Module]] = {**dynamics.LEARNED, **PROCESSES}
    return kinds[description["name"]](system, **description["arguments"])


def _tensors_of(model: Model) -> dict[str, Tensor]:
    """Parameters and buffers, and tensors that a module's own `fit` left in plain attributes."""
    if not isinstance(model, nn.Module):
        return {}
    plain = {
        f"{prefix}.{name}".lstrip("."): value
        for prefix, part in model.named_modules()
        for name, value in vars(part).items()
    }
    return {name: value for name, value in {**plain, **model.state_dict()}.items() if isinstance(value, Tensor)}


def with_tensors(model: Any, stored: dict[str, Tensor], path: Path) -> Any:
    """A copy of a module with the stored tensors, in their stored shapes. A function has none, and is only checked."""
    if is_list(model):
        prefixes = (f"models.{index}.inner." for index in range(len(model)))
        own = (
            {name.removeprefix(prefix): each for name, each in stored.items() if name.startswith(prefix)}
            for prefix in prefixes
        )
        return [with_tensors(member, tensors, path) for member, tensors in zip(model, own, strict=True)]
    if not isinstance(model, nn.Module):
        return model
    model = copy_of(model)
    for name, tensor in stored.items():
        prefix, _, leaf = name.rpartition(".")
        try:
            part = model.get_submodule(prefix)
            if isinstance(getattr(part, leaf, None), nn.Parameter):
                setattr(part, leaf, nn.Parameter(tensor, requires_grad=False))
            elif hasattr(part, leaf):
                setattr(part, leaf, tensor)
            else:
                part.register_buffer(leaf, tensor)
        except (AttributeError, TypeError, KeyError, RuntimeError) as error:
            raise InputError(f"the model does not fit the weights in {path}: {error}") from error
    return model


def _require_same_outputs(model: FrozenModel, x: Tensor, u: Tensor, expected: Tensor, path: Path) -> None:
    # The allowance is for another machine's rounding.
    rounding = max(torch.finfo(dtype).eps for dtype in (x.dtype, model.precision.dtype))
    allowed = max(100 * rounding, 1e-8) * expected.abs().amax(0)
    if not (model.state.wrap(model(x, u) - expected).abs() <= allowed).all():
        raise InputError(
            f"the model's outputs differ from those stored in {path}; pass the model that it was solved on, "
            "and keep all that it learns in tensors"
        )
