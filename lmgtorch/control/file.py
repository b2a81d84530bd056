"""What a controller file holds. Reading one runs no code from it: built-ins are looked up in fixed tables."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lmgtorch import dynamics, plants
from lmgtorch.basis.base import Basis
from lmgtorch.basis.multilinear import Multilinear
from lmgtorch.basis.paper import PaperBasis
from lmgtorch.basis.rbf import RBF
from lmgtorch.basis.spline import Spline
from lmgtorch.control.archive import write_archive
from lmgtorch.control.baseline import Baseline
from lmgtorch.control.bounded import BoundedBaseline
from lmgtorch.control.controller import Controller, Diagnostics
from lmgtorch.control.gaussian import GaussianBaseline
from lmgtorch.dynamics.frozen import FrozenModel, Model, copy_of
from lmgtorch.errors import FileError, InputError
from lmgtorch.game import Game
from lmgtorch.hardware import CPU
from lmgtorch.plants.base import numeric_attributes
from lmgtorch.plants.translation import Translation
from lmgtorch.space import Space
from lmgtorch.task import System

BASES: dict[str, type[Basis]] = {basis.name: basis for basis in (Spline, Multilinear, RBF, PaperBasis)}
_BASELINES: dict[str, Callable[..., Baseline]] = {kind.name: kind for kind in (GaussianBaseline, BoundedBaseline)}
_MODEL_PREFIX = "model."
_PROBES = 64


def write_controller(controller: Controller, path: str | os.PathLike[str]) -> None:
    system, model = controller.system, controller.model.inner
    document = {
        "kind": "continuous",
        "state": system.state.describe(),
        "action": system.action.describe(),
        "dt": system.dt,
        "game": dataclasses.asdict(controller.game),
        "average_cost": controller.average_cost,
        "diagnostics": controller.diagnostics._asdict(),
        "basis": {"name": controller.basis.name, "arguments": controller.basis.arguments()},
        "baseline": {"name": controller.baseline.name, "arguments": controller.baseline.arguments()},
        "model": _describe_model(model),
        "translation": controller.translation and controller.translation.arguments(),
        "smoothing": controller.smoothing,
    }
    x = system.state.scatter(_PROBES).to(controller.weights)
    u = system.random_actions(_PROBES, torch.Generator().manual_seed(0)).to(x)
    tensors = {
        "weights": controller.weights,
        "goal_nodes": controller.goal_nodes,
        "probe.state": x,
        "probe.action": u,
        "probe.next_state": controller.model(x, u),
    }
    tensors |= {_MODEL_PREFIX + name: tensor for name, tensor in _tensors_of(model).items()}
    write_archive(Path(path).expanduser(), document, tensors)


def controller_from(
    path: Path, document: dict[str, Any], tensors: dict[str, Tensor], model: Model | None
) -> Controller:
    try:
        system = System(
            state=Space.from_description(document["state"]),
            action=Space.from_description(document["action"]),
            dt=document["dt"],
        )
        game, diagnostics = Game(**document["game"]), Diagnostics(**document["diagnostics"])
        basis = BASES[document["basis"]["name"]](system.state, **document["basis"]["arguments"])
        baseline = _BASELINES[document["baseline"]["name"]](system, **document["baseline"]["arguments"])
        weights, goal_nodes, average_cost = tensors["weights"], tensors["goal_nodes"], float(document["average_cost"])
        if weights.shape != (basis.weight_count,) or len(goal_nodes) not in (0, basis.node_count):
            raise ValueError("the weights do not fit the basis")
        x, u, expected = (tensors[f"probe.{name}"] for name in ("state", "action", "next_state"))
        translation = document["translation"] and Translation(system, **document["translation"])
        smoothing = [float(share) for share, _ in zip(document["smoothing"], system.sensing.rates, strict=True)]
        built_in = _build_model(document["model"], system)
    except (LookupError, TypeError, ValueError) as error:
        raise FileError(f"{path} is damaged, or needs a newer lmgtorch: {error!r}") from error

    if model is None and built_in is None:
        raise FileError(
            f"{path} was solved on your own model ({document['model'].get('type')}), which it cannot rebuild; "
            "pass that in: lmg.load(path, model=MyModel())"
        )
    stored = {
        name.removeprefix(_MODEL_PREFIX): tensor for name, tensor in tensors.items() if name.startswith(_MODEL_PREFIX)
    }
    frozen = FrozenModel(_with_tensors(built_in if model is None else model, stored, path), system, CPU)
    _require_same_outputs(frozen, x, u, expected, path)
    controller = Controller(system, game, frozen, basis, baseline, weights, goal_nodes, average_cost, diagnostics)
    controller.translation, controller.smoothing = translation, smoothing
    return controller


def _describe_model(model: Model) -> dict[str, Any]:
    # Exact types: a user's subclass has code of its own.
    for name, kind in dynamics.LEARNED.items():
        if type(model) is kind:
            return {"name": name, "arguments": model.arguments()}
    for name, simulator in plants.SIMULATORS.items():
        if type(model) is dynamics.Exact and type(model.plant) is simulator:
            return {"name": "exact", "plant": name, "arguments": numeric_attributes(model.plant)}
    return {"name": "custom", "type": getattr(model, "__qualname__", type(model).__qualname__)}


def _build_model(description: dict[str, Any], system: System) -> nn.Module | None:
    if description["name"] == "custom":
        return None
    if description["name"] == "exact":
        return dynamics.Exact(plants.SIMULATORS[description["plant"]](**description["arguments"]))
    return dynamics.LEARNED[description["name"]](system, **description["arguments"])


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


def _with_tensors(model: Any, stored: dict[str, Tensor], path: Path) -> Any:
    """A copy of a module with the stored tensors, in their stored shapes. A function has none, and is only checked."""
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
