"""Public runs of items: OR-Library's and BPPLIB's files, and those with one run on each line."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from onlineco.kit import UserError

_MAX_BYTES = 20_000_000
_NUMBER = r"\d+(\.\d+)?"
_OR_LIBRARY = re.compile(rf"\s*\d+\s*\n\s*\S+\s*\n\s*{_NUMBER}[ \t]+\S+[ \t]+\S+\s*\n")
_BPPLIB = re.compile(rf"\s*\d+\s*\n(\s*{_NUMBER}\s*(\n|$)){{2}}")
_ONE_PER_LINE = re.compile(rf"\s*({_NUMBER}[ \t]+){{2}}")


def read_runs(path: Path, capacity: float) -> np.ndarray | None:
    """[runs, items], or None for a file that is neither."""
    try:
        text = path.read_text(encoding="utf-8-sig") if path.stat().st_size <= _MAX_BYTES else ""
    except (OSError, UnicodeError):
        return None
    lines = iter([(number, line.split()) for number, line in enumerate(text.splitlines(), 1) if line.strip()])
    if _BPPLIB.match(text) and text.split(None, 1)[0] == str(len(text.split()) - 2):
        _, (number, (stated,)), *items = lines
        _check_capacity(path, number, stated, capacity)
        runs = [(number, [_size(path, line, word, capacity) for line, words in items for word in words])]
    elif _OR_LIBRARY.match(text):
        runs = list(_or_library(path, lines, capacity))
    elif _ONE_PER_LINE.match(text):
        runs = [(number, [_size(path, number, word, capacity) for word in words]) for number, words in lines]
    else:
        return None
    for number, sizes in runs:
        if len(sizes) != len(runs[0][1]):
            raise UserError(
                f"{path}, line {number}: this run has {len(sizes)} items, but the first has {len(runs[0][1])}"
            )
    return np.array([sizes for _, sizes in runs])


def _or_library(
    path: Path, lines: Iterator[tuple[int, list[str]]], capacity: float
) -> Iterator[tuple[int, list[float]]]:
    """The number of runs; then for each a name, `capacity n best_known`, and a size on each line."""
    number = 0

    def line(what: str, length: int) -> list[str]:
        nonlocal number
        number, words = next(lines, (number, []))
        if len(words) != length:
            raise UserError(
                f"{path}, line {number}: {'expected' if words else 'the file ends here, before'} {what}"
            )
        return words

    for _ in range(max(1, int(line("the number of runs", 1)[0]))):
        line("a run's name", 1)
        stated, items, _ = line("a capacity, a number of items and the best known number of bins", 3)
        if not re.fullmatch(_NUMBER, stated) or not items.isdecimal() or not int(items):
            raise UserError(f"{path}, line {number}: expected a capacity and a number of items")
        _check_capacity(path, number, stated, capacity)
        first, sizes = number, []
        for _ in range(int(items)):
            (word,) = line("an item's size", 1)
            sizes.append(_size(path, number, word, capacity))
        yield first, sizes
    for number, _ in lines:
        raise UserError(f"{path}, line {number}: there is more here than the runs that the file announced")


def _check_capacity(path: Path, number: int, stated: str, capacity: float) -> None:
    if float(stated) != capacity:
        raise UserError(f"{path}, line {number}: the capacity is {stated}, but the policy's is {capacity:g}")


def _size(path: Path, number: int, word: str, capacity: float) -> float:
    if not (re.fullmatch(_NUMBER, word) and 0 < float(word) <= capacity):
        raise UserError(
            f"{path}, line {number}: expected a size above 0 and at most {capacity:g}, not {word[:30]!r}"
        )
    return float(word)
