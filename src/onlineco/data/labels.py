"""One spelling for a label, whether it comes from a file, a data frame or a program."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np

from onlineco.data.numbers import MISSING

_WHOLE = re.compile(r"(-?\d+)[.,]0")  # as a column of whole numbers with gaps is written
_MARKLESS = re.compile(r"-?\d+e-\d+")


def as_label(value: Any) -> str:
    """Empty for one that is missing."""
    text = unicodedata.normalize("NFC", str(value)).strip()
    if text.casefold() in MISSING or text == "<NA>":
        return ""
    return repr(float(text)) if _MARKLESS.fullmatch(text) else without_decimals(text)


def among_texts(value: Any) -> str:
    """A typed cell among texts. A number gets no decimal mark, so that it means the same under either."""
    if not isinstance(value, float | np.floating | Decimal) or not math.isfinite(value):
        return str(value)
    if value % 1 == 0:
        return str(int(value))
    sign, digits, exponent = Decimal(str(value)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def without_decimals(text: str) -> str:
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text
