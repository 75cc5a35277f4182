"""The report's table as CSV, and everything as one self-contained HTML page."""

import base64
import csv
import io
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from onlineco.report.terminal import number

BANDS = (
    "With several seeds, a thick line is their mean, thin lines are the single runs, and the band is a 95% "
    "interval across seeds (Student's t). With one seed, the band is the 95% sampling error of the reward "
    "alone, which is zero where the reward is exact. Dashed lines have no curriculum."
)
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc; overflow-wrap: anywhere }
nav a { margin-right: 1rem; white-space: nowrap } figure { margin: 1rem 0 } img { max-width: 100% }
figcaption, .note { color: #555; font-size: .9rem } summary { cursor: pointer; margin: .5rem 0 }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .9rem; text-align: right; border-bottom: 1px solid #e4e4e4 }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
"""


class Picture(NamedTuple):
    path: Path
    caption: str
    folded: bool = False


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
    parts = [f"<h1>{escape(title)}</h1>", f'<p class="note">{BANDS}</p>', "<nav>"]
    parts += [f'<a href="#s{k}">{escape(section.title)}</a>' for k, section in enumerate(sections)]
    parts.append("</nav>")
    if left_out:
        parts += [
            "<h2>Runs left out</h2>",
            "<ul>",
            *(f"<li>{escape(line)}</li>" for line in left_out),
            "</ul>",
        ]
    for k, section in enumerate(sections):
        parts += [
            f'<h2 id="s{k}">{escape(section.title)}</h2>',
            _table(section.rows),
            *map(_picture, section.pictures),
        ]
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    head += f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    return "\n".join(["<!doctype html>", '<html lang="en">', head, *parts, "</html>\n"])


def _table(rows: list[dict[str, Any]]) -> str:
    headings = (
        "setup",
        "seeds",
        "final value",
        "of the optimum",
        "samples to 95%",
        "warm-up samples",
        "seconds",
    )
    lines = ["".join(f"<th>{heading}</th>" for heading in headings)]
    for row in rows:
        known, reach = row["share_of_optimum"] is not None, row["samples_to_95"]
        cells = (
            row["setup"],
            row["seeds"],
            number(row["value"]) + (f" ± {number(row['value_ci95'])}" if row["value_ci95"] else ""),
            f"{row['share_of_optimum']:.1%}" if known else "unknown",
            "unknown" if not known else "not reached" if reach is None else f"{reach:,}",
            f"{row['warmup_samples']:,}",
            f"{row['seconds']:,.0f}",
        )
        lines.append("".join(f"<td>{escape(str(cell))}</td>" for cell in cells))
    return '<div class="scroll"><table>' + "\n".join(f"<tr>{line}</tr>" for line in lines) + "</table></div>"


def _picture(picture: Picture) -> str:
    caption, data = escape(picture.caption), base64.b64encode(picture.path.read_bytes()).decode()
    image = f'<img alt="{caption}" src="data:image/png;base64,{data}">'
    if picture.folded:
        return f"<details><summary>{caption}</summary>{image}</details>"
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"
