"""An episode as a GIF, for a plant that can be drawn."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw

from lmgtorch.evaluation.episodes import Trajectory
from lmgtorch.plants import Gymnasium, Plant, Simulator
from lmgtorch.report.canvas import Picture
from lmgtorch.task import System

_MOST_FRAMES, _MOST_STEPS, _SIZE = 100, 500, 320
_SHORTEST_FRAME, _LONGEST_FRAME = 0.04, 0.1  # seconds
_COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c")


def animation(system: System, plant: Plant, episode: Trajectory, seed: int) -> Picture | None:
    """`seed` is the episode's, from which an environment repeats it."""
    steps = min(len(episode.actions), _MOST_STEPS)
    stride = max(-(-steps // _MOST_FRAMES), round(_SHORTEST_FRAME / system.dt), 1) if steps > _MOST_FRAMES else 1
    frames: list[Image.Image] = []
    if isinstance(plant, Simulator):
        frames = _drawn([plant.sketch(x) for x in episode.states[: steps + 1 : stride]])
    elif isinstance(plant, Gymnasium):
        with warnings.catch_warnings(action="ignore"):
            frames = [_small(Image.fromarray(each)) for each in plant.film(episode.actions[:steps], seed, stride)]
    if len(frames) < 2:
        return None
    seconds, buffer = min(max(stride * system.dt, _SHORTEST_FRAME), _LONGEST_FRAME), io.BytesIO()
    frames[0].save(
        buffer, "GIF", save_all=True, append_images=frames[1:], duration=round(1000 * seconds), loop=0, optimize=False
    )
    return Picture("episode/animation", f"The first episode, over {steps} steps.", buffer.getvalue(), "gif")


def _small(frame: Image.Image) -> Image.Image:
    frame.thumbnail((_SIZE, _SIZE), Image.Resampling.BILINEAR)
    return frame.quantize(64, Image.Quantize.FASTOCTREE)


def _drawn(sketches: Sequence[Sequence[Sequence[tuple[float, float]]]]) -> list[Image.Image]:
    """All in one view, which holds the whole motion."""
    if not (points := [point for lines in sketches for line in lines for point in line]):
        return []
    low, high = torch.tensor(points).aminmax(dim=0)
    centre, scale = ((low + high) / 2).numpy(), 0.85 * _SIZE / (float((high - low).max()) or 1)
    frames = []
    for lines in sketches:
        frames.append(Image.new("P", (_SIZE, _SIZE), "white"))
        pen = ImageDraw.Draw(frames[-1])
        for number, line in enumerate(lines):
            pixels = _SIZE / 2 + (np.array(line) - centre) * [scale, -scale]
            pen.line(pixels.flatten().tolist(), _COLOURS[number % len(_COLOURS)], width=4)
            for x, y in pixels.tolist():
                pen.ellipse((x - 4, y - 4, x + 4, y + 4), "#1c2330")
    return frames
