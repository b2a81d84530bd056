"""The settings of `alpha=auto`, and what a run tells of its choice."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lmgtorch import checks
from lmgtorch.alpha_search import AlphaChoice, AlphaResult, checked_alphas
from lmgtorch.plants.variations import UncertaintySet, alone_or_crossed
from lmgtorch.report.findings import Findings
from lmgtorch.report.progress import Progress
from lmgtorch.report.scores import choice_of_alpha
from lmgtorch.report.tables import alpha_results


@dataclass
class AlphaSettings:
    alphas: Sequence[float] | None
    vary: UncertaintySet | None
    refits: int
    episodes: int

    def __post_init__(self) -> None:
        self.alphas = None if self.alphas is None else checked_alphas(self.alphas)
        self.refits = checks.whole("auto.refits", self.refits, least=0)
        self.episodes = checks.whole("auto.episodes", self.episodes, least=1)
        alone_or_crossed(self.vary)

    def uncertainty(self, of_task: UncertaintySet | None) -> UncertaintySet | None:
        return of_task if self.vary is None else self.vary


@contextmanager
def reporting_each_alpha(progress: Progress) -> Iterator[Callable[[AlphaResult], None]]:
    with progress.stage("solve", "Choosing alpha") as show:
        yield lambda result: show(
            f"{result.alpha:g} " + ("failed" if result.error else f"costs at most {result.worst:.4g}")
        )


def tell_choice(choice: AlphaChoice[Any], findings: Findings) -> None:
    chosen = choice.chosen
    findings.facts["alpha"] = (
        f"{choice.alpha:.12g} has the best worst case of {len(choice.rungs)} values, "
        f"on these plausible plants: {'; '.join(chosen.costs)}"
    )
    findings.metrics["choice"] = {"alpha": choice.alpha, "rungs": [result.describe() for result in choice.rungs]}
    findings.warnings += choice.warnings
    findings.tables.append(alpha_results(choice))
    if findings.draws:
        findings.show("The choice of alpha", choice_of_alpha(choice))
