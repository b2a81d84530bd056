"""Goals and forbidden states along the whole of a move.

A user gives a region as a function that says whether a state is inside. Testing only where a move ends would miss a
region that is thinner than the move. So the region is surveyed once, and moves that come near it are sampled finely.
A move is taken to follow the straight line between its two states.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from torch import Tensor

from lmgtorch.hardware import PerDevice
from lmgtorch.parts import Part
from lmgtorch.space import Angle, Range, Space

# A map reaches this share of a range past each end, since a region may begin exactly at the end.
_MARGIN = 0.05
_MOST_PIXELS, _MOST_PIXELS_AN_AXIS = 2**18, 512
_FIRST_SAMPLES, _SAMPLES = 2**16, 2**20
_ENOUGH_POINTS = 64
_MOST_SAMPLES_A_MOVE, _MOVES_AT_ONCE = 2**14, 256
# As shares of the ranges: parts thinner than the first are traced further, and the second is a fine step.
_THIN, _FINE = 2**-9, 2**-11
_DEEPEST = 3
_HALVES = (0.25, 0.75)  # the middles of the two halves of a move


class RegionMap(Part):
    """A region as pixels over the axes that it depends on. It is plain data, so a stored controller can hold it.

    Args:
        clearance: For each pixel, how many pixels away the nearest one that the region touches is, by the largest
            difference along any axis.
    """

    name = "region_map"

    def __init__(self, space: Space, axes: Sequence[int], clearance: Int[Tensor, "..."]) -> None:
        self.space, self.axes, self.clearance = space, list(axes), clearance
        self.extent = _widened(space).part(self.axes)
        if clearance.ndim != len(self.axes):
            raise ValueError("the map does not fit its axes")
        self._constants = PerDevice(self._make_constants)

    def arguments(self) -> dict[str, Any]:
        return {"space": self.space, "axes": self.axes, "clearance": self.clearance}

    def clearance_at(self, x: Float[Tensor, "*batch state"]) -> Float[Tensor, "*batch"]:
        return self._constants(x)[-1].take(self.pixel_of(x))

    def pixel_of(self, x: Float[Tensor, "*batch state"]) -> Int[Tensor, "*batch"]:
        to_pixels, origin, last, strides, _ = self._constants(x)
        position = (self.space.wrap(x) @ to_pixels - origin).nan_to_num().clamp(min=0).minimum(last)
        return (position.long() * strides).sum(-1)

    def intrusion(self, start: Tensor, end: Tensor) -> Float[Tensor, "*batch"]:
        """For each move, 0 if it keeps clear of the region, and 1 to 3 the nearer it comes.

        It errs toward touching, by up to a quarter of the move and a pixel. The grades matter to a state that is within
        that margin already, from which a move away must look better than a move through.
        """
        return self._depth(start, end).add(1).floor().clamp(0, _DEEPEST)

    def is_touched(self, start: Tensor, end: Tensor, slack: float = 0.0) -> Bool[Tensor, "*batch"]:
        return self._depth(start, end) >= -slack

    def _depth(self, start: Tensor, end: Tensor) -> Float[Tensor, "*batch"]:
        move = self.space.wrap(end - start)
        reach = (move @ self._constants(end)[0]).abs().amax(-1) / 4
        nearest = self.clearance_at(torch.stack([start.add(move, alpha=share) for share in _HALVES])).amin(0)
        # Rounding to pixels can hide one pixel of reach. A short move gets less, or the region would grow by a pixel.
        return reach + reach.clamp(max=1) - nearest

    def within(self, distances: Sequence[float]) -> Callable[[Tensor], Tensor]:
        """A test of whether the region comes within the given distance, along each axis, of each state."""
        counts = self.clearance.shape
        sizes = [
            2 * max(math.ceil(distances[index] * count / (axis.high - axis.low) - 0.5), 0) + 1
            for index, axis, count in zip(self.axes, self.extent.axes, counts, strict=True)
        ]
        modes: Any = ["wrap" if isinstance(axis, Angle) else "nearest" for axis in self.extent.axes]
        near = torch.from_numpy(ndimage.maximum_filter((self.clearance == 0).numpy(), sizes, mode=modes))
        return lambda x: near.to(x.device).take(self.pixel_of(x))

    def _make_constants(self, like: Tensor) -> tuple[Tensor, ...]:
        low, high, _ = self.extent.bounds(like)
        shape = self.clearance.shape
        per_unit = like.new_tensor(shape) / (high - low)
        to_pixels = torch.eye(len(self.space)).to(like)[:, self.axes] * per_unit
        strides = torch.tensor([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], device=like.device)
        return to_pixels, low * per_unit, like.new_tensor(shape) - 1, strides, self.clearance.to(like).flatten()


class Region:
    """The states of a space at which `contains` is true. It is surveyed when a result is first needed."""

    def __init__(self, space: Space, contains: Callable[[Tensor], Tensor], device: torch.device) -> None:
        self.space, self._contains, self._device = space, contains, device

    @cached_property
    def points(self) -> Float[Tensor, "n state"]:
        """States in the region. It has none if it covers less than about a millionth of the ranges."""
        found = self._inside(_widened(self.space).scatter(_FIRST_SAMPLES))
        return found if len(found) >= _ENOUGH_POINTS else torch.cat([self._survey, self._thin_parts])

    @cached_property
    def thickness(self) -> Float[Tensor, " state"]:
        """Along each axis, the length that three quarters of the chords through the region exceed."""
        return self._chords(self.points)

    @cached_property
    def finest_detail(self) -> Float[Tensor, " state"]:
        """Along each axis, a step that misses no part of the region, even a thin wall beside a thick block."""
        low, high, _ = self.space.bounds(self._survey)
        return self._chords(self._thin_parts).minimum(_FINE * (high - low))

    @cached_property
    def map(self) -> RegionMap:
        points, extent = torch.cat([self._survey, self._thin_parts]), _widened(self.space)
        axes = [axis for axis in range(len(self.space)) if not self._test(self._redrawn(points, axis)).all()] or [0]
        shape = [min(round(_MOST_PIXELS ** (1 / len(axes))), _MOST_PIXELS_AN_AXIS)] * len(axes)
        touched = torch.zeros(shape, dtype=torch.bool)
        touched.view(-1)[RegionMap(self.space, axes, touched).pixel_of(points)] = True
        if len(points):
            inner = distances_around(
                extent.part(axes), touched.numpy(), lambda inside: ndimage.distance_transform_cdt(~inside)
            )
        else:
            inner = np.full(shape, 255)
        return RegionMap(self.space, axes, torch.from_numpy(inner.clip(max=255).astype(np.uint8)))

    def is_met(self, start: Tensor, end: Tensor, detail: Float[Tensor, " state"]) -> Bool[Tensor, "*batch"]:
        """Whether each move ends in the region, or is longer than `detail` along some axis and passes through it."""
        start, shape = start.expand_as(end).reshape(-1, end.shape[-1]), end.shape[:-1]
        met, move = self._contains(end.reshape(start.shape)), self.space.wrap(end.reshape(start.shape) - start)
        lengths = (move.abs() / detail.to(move)).amax(-1)
        long = (~met & (lengths > 1)).nonzero()[:, 0]
        if len(long):
            for rows in long[self.map.is_touched(start[long], start[long] + move[long], slack=1)].split(_MOVES_AT_ONCE):
                counts = (4 * lengths[rows]).clamp(max=_MOST_SAMPLES_A_MOVE).long()
                owner = rows.repeat_interleave(counts)
                place = torch.arange(len(owner), device=rows.device) - (counts.cumsum(0) - counts).repeat_interleave(
                    counts
                )
                shares = (place.to(move) + 0.5) / counts.repeat_interleave(counts)
                met[owner[self._contains(start[owner] + shares[:, None] * move[owner])]] = True
        return met.reshape(shape)

    @cached_property
    def _survey(self) -> Float[Tensor, "n state"]:
        return self._inside(_widened(self.space).scatter(_SAMPLES))

    @cached_property
    def _thin_parts(self) -> Float[Tensor, "n state"]:
        """A survey finds only a few points of a thin wall. Moving those along one axis at a time finds the rest."""
        points = self._thin_among(self._survey)
        for attempt in range(3 * len(self.space)):
            if 0 < len(points) < _FIRST_SAMPLES:
                repeated = points.repeat(_FIRST_SAMPLES // len(points), 1)
                found = self._inside(self._redrawn(repeated, attempt % len(self.space)))
                points = torch.cat([points, self._thin_among(found)])
        return points

    def _thin_among(self, points: Tensor) -> Tensor:
        low, high, _ = self.space.bounds(points)
        is_thin = torch.zeros(len(points), dtype=torch.bool)
        for step in (_THIN * (high - low)).diag():
            ends_ahead = (~self._test(points + step)).nonzero()[:, 0]
            is_thin[ends_ahead[~self._test(points[ends_ahead] - step)]] = True
        return points[is_thin]

    def _chords(self, points: Tensor) -> Float[Tensor, " state"]:
        low, high, _ = self.space.bounds(points)
        if not len(points):
            return torch.full_like(low, math.inf)
        lengths = 2 ** torch.linspace(-24, 0, 97, dtype=torch.float64)
        offsets = torch.stack([lengths, -lengths])[:, None, :, None] * (high - low).diag()[:, None]
        stays = self._test(points[:: len(points) // _ENOUGH_POINTS + 1, None, None, None] + offsets).cumprod(-1)
        reaches = torch.where(stays[..., -1] > 0, math.inf, (stays * lengths).amax(-1).clamp(min=lengths[0]))
        return reaches.sum(1).quantile(0.25, dim=0, interpolation="lower") * (high - low)

    def _redrawn(self, points: Tensor, axis: int) -> Tensor:
        """At most `_FIRST_SAMPLES` of the points, each with a new random position along one axis."""
        moved, ends = points[:: len(points) // (_FIRST_SAMPLES + 1) + 1].clone(), _widened(self.space).axes[axis]
        moved[:, axis].uniform_(ends.low, ends.high, generator=torch.Generator().manual_seed(len(points) + axis))
        return moved

    def _inside(self, x: Tensor) -> Tensor:
        return x[self._test(x)]

    def _test(self, x: Tensor) -> Tensor:
        parts = x.reshape(-1, x.shape[-1]).split(_FIRST_SAMPLES)
        return torch.cat([self._contains(part.to(self._device)).cpu() for part in parts]).reshape(x.shape[:-1])


def distances_around(extent: Space, is_inside: np.ndarray, transform: Callable[[np.ndarray], Any]) -> np.ndarray:
    """A distance transform of a map. Half a turn is added at each end of an angle, so that it goes the short way."""
    padding = [count // 2 * isinstance(axis, Angle) for axis, count in zip(extent.axes, is_inside.shape, strict=True)]
    padded = np.pad(is_inside, [(each, each) for each in padding], mode="wrap")
    return np.asarray(transform(padded))[tuple(slice(each, -each or None) for each in padding)]


def _widened(space: Space) -> Space:
    def widen(axis: Any) -> Any:
        margin = _MARGIN * (axis.high - axis.low)
        return axis if isinstance(axis, Angle) else Range(axis.low - margin, axis.high + margin)

    return Space(**dict(zip(space.names, map(widen, space.axes), strict=True)))
