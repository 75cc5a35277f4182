"""The report's table as CSV, and everything as one self-contained HTML page."""

import base64
import csv
import io
import math
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from onlineco.report.owner import Outcome
from onlineco.report.terminal import number


class Picture(NamedTuple):
    path: Path
    caption: str
    folded: bool = False

    @property
    def base64(self) -> str:
        return base64.b64encode(self.path.read_bytes()).decode()


class Section(NamedTuple):
    title: str
    rows: list[dict[str, Any]]
    pictures: list[Picture]


def table_csv(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0])
    for row in rows:
        # A spreadsheet would run a name such as =1+1 as a formula.
        writer.writerow(
            f"'{x}" if isinstance(x, str) and x.startswith(tuple("=+-@\t\r")) else x for x in row.values()
        )
    return text.getvalue()


def index_html(title: str, sections: list[Section], left_out: list[str]) -> str:
    return _render("index.html", title=title, sections=sections, left_out=left_out)


def owner_html(title: str, outcome: Outcome, unit: str, timeline: Picture, pictures: list[Picture]) -> str:
    """`pictures` are those of the training, and then perhaps the policy's."""
    per = f" per {unit}" if unit in ("run", "group") else ""
    policy = pictures[1] if len(pictures) > 1 else None
    return _render(
        "owner.html",
        title=title,
        outcome=outcome,
        per=per,
        timeline=timeline,
        policy=policy,
        training=pictures[:1],
    )


def _render(name: str, **content: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {"number": number, "count": "{:,.0f}".format}
    templates.tests["warning"] = lambda note: note.startswith("Warning")
    return templates.get_template(name).render(infinity=math.inf, **content)
