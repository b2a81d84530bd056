"""What the steps of a run have to tell, gathered for its summary, its page and its metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lmgtorch.report.canvas import Picture


class Results(NamedTuple):
    heading: str
    table: list[list[str]]
    """A header, then a row for each plant."""
    note: str
    figures: Sequence[dict[str, float]] = ()
    """The same as numbers, by name."""


@dataclass
class Findings:
    facts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    metrics: dict[str, object] = field(default_factory=dict)
    sections: dict[str, list[Picture]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    """What was asked for and could not be made. The rest of the run still stands."""
    tables: list[Results] = field(default_factory=list)
    """Those after the main one."""
    draws: bool = True
    """Whether pictures are wanted."""
    task_file: str | None = None
    """The task as YAML, if any of it was inferred."""

    @property
    def pictures(self) -> list[Picture]:
        return [picture for shown in self.sections.values() for picture in shown]

    def show(self, heading: str, *pictures: Picture) -> None:
        if pictures:
            self.sections.setdefault(heading, []).extend(pictures)
