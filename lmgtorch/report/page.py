"""`report.html`: one page that needs no other file and no network."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path

import jinja2

from lmgtorch.report.findings import Findings, Results
from lmgtorch.storage import write_atomically


def write_page(path: Path, title: str, findings: Findings, results: Results, settings: Mapping[str, object]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lmgtorch.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    page = environment.get_template("page.html").render(
        title=title,
        findings=findings,
        results=results,
        settings=json.dumps(settings, indent=2, ensure_ascii=False),
    )
    write_atomically(path, page.encode())
