"""Run the entry points as a user would, but in this process, which has imported torch already."""

import contextlib
import io
import json
import runpy
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from matplotlib.figure import Figure
from PIL import Image

ROOT = Path(__file__).parents[1]
QUICK = ("model=exact", "solver.resolution=[24,25]", "task.trial.episodes=20")


class Result(NamedTuple):
    code: int
    out: str
    err: str


def save_blank(figure, file, **options):
    Image.new("RGB", (1, 1)).save(file, "PNG")


def run(script, *arguments, renders=False):
    """Figures are always made. Rendering them takes most of a small run, so it is left to the docs' examples."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", [str(ROOT / script), *map(str, arguments)]),
        contextlib.nullcontext() if renders else mock.patch.object(Figure, "savefig", save_blank),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            runpy.run_path(str(ROOT / script), run_name="__main__")
        except SystemExit as stop:
            code = stop.code
    return Result(code, out.getvalue(), err.getvalue())


def train(folder, *arguments):
    return run("train.py", *arguments, f"hydra.run.dir='{folder}'")


def evaluate(trained, folder, *arguments):
    return run("evaluate.py", *arguments, f"run='{trained}'", f"hydra.run.dir='{folder}'")


def assert_succeeded(result):
    assert result.code == 0, result.err


def assert_refused(result, message):
    assert result.code == 1
    assert message in result.err
    assert "Traceback" not in result.err


def snapshot(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def read_json(path):
    return json.loads(path.read_text())
