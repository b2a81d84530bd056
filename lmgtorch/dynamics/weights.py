"""A pretrained module's weights, from a file. No code in the file is run."""

import pickle
from pathlib import Path

import safetensors
import torch
from torch import nn

from lmgtorch.errors import FileError, InputError


def load_weights(model: object, path: Path) -> None:
    """The file holds a `state_dict`. torch reads one that ends in .safetensors as that format."""
    if not isinstance(model, nn.Module):
        raise InputError("model.training.weights needs a torch module as the model")
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise FileError(f"cannot read the weights in {path.absolute()}: {error.strerror or error}") from error
    except (pickle.UnpicklingError, safetensors.SafetensorError, RuntimeError, EOFError, LookupError) as error:
        raise FileError(f"{path} holds no plain weights; write it with torch.save(model.state_dict(), path)") from error
    try:
        model.load_state_dict(weights)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"the weights in {path} do not fit the model: {error}") from error
