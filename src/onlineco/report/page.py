"""The report's table as CSV, and everything as one self-contained HTML page."""

import base64
import math
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from onlineco.core.files import csv_line
from onlineco.report.owner import Outcome
from onlineco.report.price_list import PriceList, tables_of
from onlineco.report.terminal import number


class Picture(NamedTuple):
    path: Path
    caption: str
    folded: bool = False
    narrow: bytes = b""  # the same for a phone, as a PNG

    @property
    def base64(self) -> str:
        return base64.b64encode(self.path.read_bytes()).decode()


class Section(NamedTuple):
    title: str
    rows: list[dict[str, Any]]
    pictures: list[Picture]


def table_csv(rows: list[dict[str, Any]]) -> str:
    return "".join(f"{csv_line(cells)}\n" for cells in [rows[0], *(row.values() for row in rows)])


def index_html(title: str, sections: list[Section], left_out: list[str]) -> str:
    return _render("index.html", title=title, sections=sections, left_out=left_out)


def owner_html(title: str, outcome: Outcome | None, price_list: PriceList | None, **more: Any) -> str:
    """`more` has the words, the run's warnings and the pictures."""
    rows, zone, changed = price_list or ([], "", {})
    listed = {
        "zone": zone,
        "changed": {key.replace("_", " "): x for key, x in changed.items()},
        "tables": tables_of(rows),
        "csv": table_csv(rows).encode() if rows else b"",
        "doubts": Counter(row["warning"] for row in rows if row.get("warning")),
        "count": len(rows),
    }
    return _render("owner.html", title=title, outcome=outcome, listed=listed, **more)


def _amount(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else number(value)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value % 1 == 0 else f"{value:,.{max(4 - len(str(int(value))), 0)}f}"


def _price(value: float | None) -> str:
    return "full" if value is None else f"{value:,.2f}" if value >= 1 else f"{value:g}"


def _render(name: str, **content: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {"number": number, "count": "{:,.0f}".format, "amount": _amount, "figure": _figure}
    templates.filters |= {"base64": lambda content: base64.b64encode(content).decode(), "price": _price}
    templates.tests["warning"] = lambda note: note.startswith("Warning")
    return templates.get_template(name).render(infinity=math.inf, **content)
