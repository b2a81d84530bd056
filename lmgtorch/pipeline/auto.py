"""The settings of `alpha=auto`, and what a run tells of its choice."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lmgtorch import checks
from lmgtorch.ladder import AlphaChoice, Rung, checked_ladder
from lmgtorch.plants.variations import Doubts, alone_or_crossed
from lmgtorch.report.findings import Findings
from lmgtorch.report.progress import Progress
from lmgtorch.report.scores import choice_of_alpha
from lmgtorch.report.tables import ladder_results


@dataclass
class Auto:
    alphas: Sequence[float] | None
    vary: Doubts | None
    refits: int
    episodes: int

    def __post_init__(self) -> None:
        self.alphas = None if self.alphas is None else checked_ladder(self.alphas)
        self.refits = checks.whole("auto.refits", self.refits, least=0)
        self.episodes = checks.whole("auto.episodes", self.episodes, least=1)
        alone_or_crossed(self.vary)

    def doubts(self, of_task: Doubts | None) -> Doubts | None:
        return of_task if self.vary is None else self.vary


@contextmanager
def reporting_rungs(progress: Progress) -> Iterator[Callable[[Rung], None]]:
    with progress.stage("solve", "Choosing alpha") as show:
        yield lambda rung: show(f"{rung.alpha:g} " + ("failed" if rung.error else f"costs at most {rung.worst:.4g}"))


def tell_choice(choice: AlphaChoice[Any], findings: Findings) -> None:
    chosen = choice.chosen
    findings.facts["alpha"] = (
        f"{choice.alpha:.12g} has the best worst case of {len(choice.rungs)} values, "
        f"on these plausible plants: {'; '.join(chosen.costs)}"
    )
    findings.metrics["choice"] = {"alpha": choice.alpha, "rungs": [rung.describe() for rung in choice.rungs]}
    findings.warnings += choice.warnings
    findings.tables.append(ladder_results(choice))
    if findings.draws:
        findings.show("The choice of alpha", choice_of_alpha(choice))
