"""One spelling for a label, whether it comes from a file, a data frame or a program."""

import re
import unicodedata
from typing import Any

from onlineco.data.numbers import MISSING

_WHOLE = re.compile(r"(-?\d+)[.,]0")  # as a column of whole numbers with gaps is written


def as_label(value: Any) -> str:
    """Empty for one that is missing."""
    text = unicodedata.normalize("NFC", str(value)).strip()
    if text.casefold() in MISSING or text == "<NA>":
        return ""
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text
