"""What TensorBoard shows."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from lmgtorch.dynamics import FitStep
from lmgtorch.report.canvas import Picture
from lmgtorch.solvers.problem import SolverStep
from lmgtorch.storage import flattened


class Board:
    def __init__(self, folder: Path) -> None:
        self._writer = SummaryWriter(str(folder), flush_secs=2)

    def fit_step(self, tag: str, step: FitStep) -> None:
        self._writer.add_scalar(f"{tag}/training_loss", step.training_loss, step.step)
        self._writer.add_scalar(f"{tag}/held_out_loss", step.held_out_loss, step.step)

    def by_axis(self, tag: str, figures: Mapping[str, float], step: int = 0) -> None:
        for name, figure in figures.items():
            self._writer.add_scalar(f"{tag}/{name}", figure, step)

    def solver_step(self, step: SolverStep) -> None:
        self._writer.add_scalar("solver/residual", step.residual, step.step)
        if step.working_share is not None:
            self._writer.add_scalar("solver/working_share", step.working_share, step.step)
            self._writer.add_scalar("solver/cost", step.cost, step.step)

    def results(
        self, settings: Mapping[str, object], figures: Sequence[Mapping[str, float]], pictures: Iterable[Picture]
    ) -> None:
        """The pictures, the hyperparameters, and the metrics with one step for each plant in turn."""
        for picture in pictures:
            # TensorBoard takes an encoded image as it is, and plays a GIF. `add_video` would need moviepy for that.
            width, height = Image.open(io.BytesIO(picture.content)).size
            image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=picture.content)
            self._writer._get_file_writer().add_summary(Summary(value=[Summary.Value(tag=picture.tag, image=image)]), 0)
        first, *others = ({f"evaluation/{name}": figure for name, figure in row.items()} for row in figures)
        shown = {
            key: each if isinstance(each, int | float | str) else json.dumps(each) for key, each in flattened(settings)
        }
        # "." keeps them in this run; the default makes a stray sub-run.
        self._writer.add_hparams(shown, first, run_name=".", global_step=0)
        for step, means in enumerate(others, start=1):
            for tag, mean in means.items():
                self._writer.add_scalar(tag, mean, step)

    def close(self) -> None:
        self._writer.close()
