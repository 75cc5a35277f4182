"""A sheet of a workbook. Its markup is surveyed first, for what Calamine would not report or survive."""

import zipfile
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from string import digits
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from onlineco.core.errors import UserError
from onlineco.tables import grid
from onlineco.tables.grid import Block
from onlineco.tables.headings import TITLE_ROWS, Header, fault, header_among
from onlineco.tables.numbers import among_texts

_XML_PER_BYTE = 10  # a workbook's markup, against the CSV that it holds
_MOST_PACKED = 100  # real sheets shrink about tenfold
_MOST_SPARSE = 5_000_000  # cells of the rectangle around a sheet that is mostly empty; each takes memory


class Sheet:
    def __init__(self, path: Path, name: str | None) -> None:
        self.source = str(path)
        try:
            with zipfile.ZipFile(path) as archive:
                unpacked = sum(part.file_size for part in archive.infolist())
                grid.check_bytes(path, unpacked / _XML_PER_BYTE)
                if unpacked > max(grid.MAX_BYTES / 4, _MOST_PACKED * path.stat().st_size):
                    raise UserError(
                        f"{path} unpacks to over {_MOST_PACKED} times its size, which is the limit"
                    )
                surveys = _surveys(archive, self.source, name)
            book = CalamineWorkbook.from_path(path)
            filled = [x for x in map(book.get_sheet_by_name, surveys) if x.height]
        except (CalamineError, LookupError, ElementTree.ParseError) as error:
            raise UserError(f"cannot read {path}: {error}") from None
        if len(filled) > 1 or name not in (None, *surveys):
            names = ", ".join(map(repr, book.sheet_names))
            raise UserError(f"{path} has the sheets {names}; name one with data.sheet")
        self.rows = filled[0].to_python(skip_empty_area=False) if filled else []
        self.uncalculated = surveys[filled[0].name] if filled else {}

    def header(self, headings: Sequence[str]) -> Header:
        return header_among(
            [list(map(among_texts, row)) for row in self.rows[:TITLE_ROWS]], self.source, headings
        )

    def block(self, header: Header, used: Collection[int]) -> Block:
        for place in sorted(self.uncalculated.keys() & set(used)):
            cause = "is a formula that was never calculated; open the workbook in a spreadsheet, and save it"
            raise fault(self.source, self.uncalculated[place], f"{header.cells[place]} {cause}")
        rows = self.rows[header.row :]
        places = grid.with_others(used, range(len(header.cells)), len(rows))
        columns = {place: _column([row[place] for row in rows]) for place in places}
        return Block(header.row + 1 + np.arange(len(rows)), columns)


def _column(cells: list[Any]) -> Any:
    """Numbers stay numbers. Dates and durations print in forms that cannot be mistaken."""
    if all(type(x) in (float, int) or x == "" for x in cells):
        return pa.array([None if x == "" else float(x) for x in cells], pa.float64())
    return pa.array(map(among_texts, cells), pa.string())


def _surveys(archive: zipfile.ZipFile, source: str, wanted: str | None) -> dict[str, dict[int, int]]:
    """`_survey`'s result for the sheet of that name, or for all."""
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    parts = {x.attrib["Id"]: "xl/" + x.attrib["Target"].removeprefix("/xl/") for x in links}
    shared = (x for x in archive.namelist() if x.endswith("sharedStrings.xml"))
    lengths = [
        len("".join(x.itertext())) for part in shared for x in ElementTree.parse(archive.open(part)).getroot()
    ]
    # Programs that cannot calculate leave a 0 or nothing for each formula, and ask for this.
    is_stale = any(x.get("fullCalcOnLoad") in ("1", "true") for x in book.iterfind("{*}calcPr"))
    found = {}
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        if wanted in (None, name := sheet.attrib["name"]):
            part = next(parts[link] for key, link in sheet.items() if key.endswith("}id"))
            found[name] = _survey(archive.open(part), f"{source}'s sheet {name!r}", lengths, is_stale)
    return found


def _survey(sheet: IO[bytes], source: str, lengths: list[int], is_stale: bool) -> dict[int, int]:
    """Refuses a sheet that would swell. Gives each column's first row with a formula but no result."""
    filled, height, text_size = Counter[str](), 0, 0
    uncalculated = dict[int, int]()
    for _, row in ElementTree.iterparse(sheet):
        if not row.tag.endswith("}row"):
            continue
        for cell in filter(len, row):
            height, letters, result = int(row.get("r", 0)), cell.get("r", "A").rstrip(digits), cell[-1].text
            filled[letters] += 1
            text_size += lengths[int(result or 0)] if cell.get("t") == "s" else 0
            if cell[0].tag.endswith("}f"):
                has_result = len(cell) > 1 and (result or (cell.get("t") == "str" and not is_stale))
                if not has_result or (is_stale and result == "0"):
                    uncalculated.setdefault(_place(letters), height)
        row.clear()
    grid.check_bytes(source, text_size)
    widest = max(filled, key=_place, default="A")
    if height * (1 + _place(widest)) > max(_MOST_SPARSE, 10 * filled.total()):
        raise UserError(
            f"{source} is nearly empty, but reaches row {height:,} and column {widest}; "
            "delete the stray cells out there"
        )
    grid.check_rows(source, height - TITLE_ROWS)
    return uncalculated


def _place(letters: str) -> int:
    return sum(26**k * (ord(letter) - ord("A") + 1) for k, letter in enumerate(reversed(letters))) - 1
