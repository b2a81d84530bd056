"""Checks of the numbers, arrays and functions that users hand in."""

import math
import re
from collections.abc import Callable
from numbers import Integral, Real

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lmgtorch.errors import InputError, ShapeError, TooLargeError
from lmgtorch.hardware import memory_errors_reported

_ABOUT_DTYPES = re.compile(r"dtype|double|float", re.IGNORECASE)


def finite(name: str, value: object) -> float:
    if isinstance(value, Tensor | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def positive(name: str, value: object) -> float:
    number = finite(name, value)
    if number <= 0:
        raise InputError(f"{name} must be positive, not {value!r}")
    return number


def whole(name: str, value: object, *, least: int) -> int:
    """An integer. 1e5 counts as one, since that is how large counts are typed."""
    exact = isinstance(value, Integral) and not isinstance(value, bool)
    number = int(value) if isinstance(value, Integral) and exact else finite(name, value)
    if number != int(number) or number < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(number)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):  # the text "no" would count as true
        raise InputError(f"{name} must be true or false, not {value!r}")
    return value


def as_tensor(name: str, value: object) -> Tensor:
    """A tensor as it is, and anything else as a float64 copy."""
    return value if isinstance(value, Tensor) else torch.from_numpy(as_array(name, value))


def as_array(name: str, value: object) -> NDArray[np.float64]:
    """A float64 copy, whatever the strides, the byte order or the device."""
    if isinstance(value, Tensor):
        value = value.double().numpy(force=True)
    try:
        return np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error


def call_with_shape(name: str, function: Callable[..., object], shape: tuple[int, ...], *inputs: Tensor) -> Tensor:
    """Call a user's batched function, and insist on the shape of its result. The result keeps its gradient."""
    result = call_in_own_precision(name, function, *inputs)[0]
    if result.shape != shape:
        given = " and ".join(str(tuple(tensor.shape)) for tensor in inputs)
        raise InputError(f"{name} returned shape {tuple(result.shape)} for input of shape {given}; expected {shape}")
    return result.to(inputs[0])


def call_checked(name: str, function: Callable[..., object], shape: tuple[int, ...], *inputs: Tensor) -> Tensor:
    """Call a user's batched function, and insist on a finite result of the given shape."""
    result = call_with_shape(name, function, shape, *inputs).detach()
    if not math.isfinite(result.sum().item()) and (bad := ~result.isfinite().reshape(shape[0], -1).all(dim=1)).any():
        where = " and ".join(str(tensor[bad][0].tolist()) for tensor in inputs)
        raise InputError(f"{name} returned a non-finite number at {where}; it must be finite over the declared ranges")
    return result


def call_in_own_precision(name: str, function: Callable[..., object], *inputs: Tensor) -> tuple[Tensor, torch.dtype]:
    """The function's result, and the dtype that it accepts.

    torch refuses `x @ A` for float64 states and a float32 A, which is what `torch.tensor` and `nn.Linear` make. So a
    call whose error is about dtypes is repeated in float32. No other error is.
    """
    failures: list[Exception] = []
    for dtype in (torch.float64, torch.float32):
        try:
            with memory_errors_reported(name):
                # Copies, so that a function that works in place cannot move the caller's states.
                result = function(*(tensor.to(dtype, copy=True) for tensor in inputs))
        except (TooLargeError, ShapeError):
            raise
        except (RuntimeError, IndexError, TypeError, ValueError, AttributeError) as error:
            failures.append(error)
            if not _ABOUT_DTYPES.search(str(error)):
                break
        else:
            return as_tensor(f"the result of {name}", result), dtype
    given = " and ".join(str(tuple(tensor.shape)) for tensor in inputs)
    raise InputError(f"{name} failed on a batch: tensors of shape {given}: {failures[-1]}") from failures[-1]
