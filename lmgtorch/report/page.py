"""`report.html`: one page that needs no other file and no network."""

import base64
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from lmgtorch.evaluation.evaluate import Outcome
from lmgtorch.report.canvas import Picture
from lmgtorch.report.tables import outcome_table
from lmgtorch.storage import write_atomically


def write_page(
    path: Path,
    *,
    title: str,
    facts: Mapping[str, str],
    warnings: Sequence[str],
    outcomes: Sequence[Outcome],
    heading: str,
    sections: Mapping[str, Sequence[Picture]],
    settings: Mapping[str, object],
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lmgtorch.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    page = environment.get_template("page.html").render(
        title=title,
        facts=facts,
        warnings=warnings,
        results_heading=heading,
        table=outcome_table(outcomes),
        episodes=outcomes[0].episodes,
        sections=sections,
        settings=json.dumps(settings, indent=2, ensure_ascii=False),
    )
    write_atomically(path, page.encode())
