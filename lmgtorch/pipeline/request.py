"""What `evaluate.py` is asked for, and what it needs of a stored run of either kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from lmgtorch import checks
from lmgtorch.config.settings import Settings
from lmgtorch.errors import InputError
from lmgtorch.evaluation.scores import Scores
from lmgtorch.pipeline.results import Ending
from lmgtorch.plants.variations import values_of
from lmgtorch.report.gallery import Tile
from lmgtorch.report.progress import Progress
from lmgtorch.runs.files import current


@dataclass
class Request:
    run: str | None
    vary: Settings | None
    robustness: bool
    episodes: int | None
    seed: int | None
    trust: bool
    export: object
    table_resolution: int | Sequence[int] | None
    c_prefix: str

    def __post_init__(self) -> None:
        if self.run is None:
            raise InputError("name the run or the sweep to evaluate: run=DIR")
        self.folder = current(Path(str(self.run)).expanduser())
        checks.flag("robustness", self.robustness)
        checks.flag("trust", self.trust)
        values_of(self.vary)
        self.episodes = None if self.episodes is None else checks.whole("episodes", self.episodes, least=1)
        self.seed = None if self.seed is None else checks.whole("seed", self.seed, least=0)

    @property
    def repeats_training(self) -> bool:
        """Whether a run's own results answer it."""
        return self.vary is None and self.episodes is None and self.seed is None

    def refuse(self, keys: Sequence[str], subject: str) -> None:
        if given := [key for key in keys if getattr(self, key) not in (None, [], False)]:
            raise InputError(f"{given[0]} does not apply to {subject}")


class StoredRun(Protocol):
    def evaluate(self, settings: Settings, folder: Path, progress: Progress) -> Ending:
        """Write its own evaluation. `settings` are shown in the report."""

    def scores(self) -> list[Scores]:
        """Its results on the plants that were asked for."""

    def tiles(self) -> dict[str, Tile]:
        """Its maps, by kind."""
