"""A sheet of a workbook. Its markup is surveyed first, for what Calamine would not report or survive."""

import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from onlineco.core.errors import UserError
from onlineco.data import grid
from onlineco.data.grid import Block
from onlineco.data.headings import TITLE_ROWS, Header, header_among
from onlineco.data.labels import among_texts
from onlineco.data.lines import fault

_XML_PER_BYTE = 10  # a workbook's markup, against the CSV that it holds
_MOST_PACKED = 100  # real sheets shrink about tenfold
_MOST_SPARSE = 5_000_000  # cells of the rectangle around a sheet that is mostly empty; each takes memory
_CHUNK = 2**23
_FILLED = re.compile(rb'c r="([A-Z]{1,3})\d+"[^>]*(?<!/)>')
_LAST_FILLED = re.compile(rb'.*c r="[A-Z]{1,3}(\d+)"[^>]*(?<!/)>', re.DOTALL)
_SHARED_TEXT = re.compile(rb't="s"[^>]*><v>(\d+)')
_FORMULA = re.compile(rb'<c r="([A-Z]{1,3})(\d+)"([^>]*)><f[^>]*(?:/>|>[^<]*</f>)(?:<v>([^<]*))?')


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
        except (CalamineError, KeyError, ElementTree.ParseError) as error:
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
    shared = b"".join(archive.read(x) for x in archive.namelist() if x.endswith("sharedStrings.xml"))
    lengths = [len(entry) for entry in shared.split(b"<si>")[1:]]
    # Programs that cannot calculate leave a 0 or nothing for each formula, and ask for this.
    is_stale = any(x.get("fullCalcOnLoad") in ("1", "true") for x in book.iterfind("{*}calcPr"))
    found = {}
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        if wanted in (None, name := sheet.attrib["name"]):
            part = next(parts[link] for key, link in sheet.items() if key.endswith("}id"))
            found[name] = _survey(_chunks(archive, part), f"{source}'s sheet {name!r}", lengths, is_stale)
    return found


def _survey(chunks: Iterator[bytes], source: str, lengths: list[int], is_stale: bool) -> dict[int, int]:
    """Refuses a sheet that would swell. Gives each column's first row with a formula but no result."""
    letters, height, text_size = Counter[bytes](), 0, 0
    uncalculated = dict[bytes, int]()
    for chunk in chunks:
        letters.update(_FILLED.findall(chunk))
        if last := _LAST_FILLED.match(chunk):
            height = max(height, int(last[1]))
        uses = Counter(map(int, _SHARED_TEXT.findall(chunk)))
        text_size += sum(count * lengths[k] for k, count in uses.items() if k < len(lengths))
        for letter, row, kind, result in _FORMULA.findall(chunk) if b"<f" in chunk else ():
            may_be_empty = b't="str"' in kind and not is_stale  # a formula can give ""
            if not (result or may_be_empty) or (is_stale and result == b"0"):
                uncalculated.setdefault(letter, int(row))
    grid.check_bytes(source, text_size / 2)  # with its markup
    widest = max(letters, key=_place, default=b"A")
    if height * (1 + _place(widest)) > max(_MOST_SPARSE, 10 * letters.total()):
        raise UserError(
            f"{source} is nearly empty, but reaches row {height:,} and column {widest.decode()}; "
            "delete the stray cells out there"
        )
    grid.check_rows(source, height - TITLE_ROWS)
    return {_place(letter): row for letter, row in uncalculated.items()}


def _chunks(archive: zipfile.ZipFile, part: str) -> Iterator[bytes]:
    """Cut between cells."""
    with archive.open(part) as file:
        rest = b""
        while more := file.read(_CHUNK):
            whole, start, last = more.rpartition(b"<c ")
            yield rest + whole
            rest = start + last
        yield rest


def _place(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1
