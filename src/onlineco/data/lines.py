"""CSV text, a row at a time, so that a stream's rows can be answered as they come."""

import csv
from collections.abc import Iterable, Iterator

from onlineco.core.errors import UserError
from onlineco.data.headings import Header


def rows_of(lines: Iterable[str], header: Header, source: str) -> Iterator[tuple[int, list[str] | UserError]]:
    """The number and the cells of every row that is not empty, or what is wrong with it."""
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    row, width = header.row, len(header.cells)
    while True:
        row += 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield row, fault(source, row, error)
            continue
        if len(cells) > width and "".join(cells[width:]).strip():
            advice = f"a cell that holds {header.delimiter!r} must be quoted"
            yield row, fault(source, row, f"{len(cells)} cells under {width} headings; {advice}")
        elif "".join(cells).strip():
            yield row, cells if len(cells) == width else (cells + [""] * width)[:width]


def decoded(lines: Iterable[str], source: str) -> Iterator[str]:
    try:
        yield from lines
    except UnicodeError as error:
        raise not_text(source, error) from None


def fault(source: str, row: int, message: object) -> UserError:
    return UserError(f"{source}, row {row}: {message}")


def not_text(source: str, error: UnicodeError) -> UserError:
    return UserError(
        f"{source} is not {getattr(error, 'encoding', 'such')} text; "
        "save it as CSV in UTF-8, or set data.encoding"
    )
