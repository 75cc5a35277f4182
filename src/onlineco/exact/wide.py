"""The solver keeps states as float64, which has 53 bits. A wider whole number gets a stand-in."""

import numpy as np

_WIDE = 2**53


class WideNumbers:
    def __init__(self) -> None:
        self.places: dict[int, int] = {}

    def as_reals(self, numbers: np.ndarray) -> np.ndarray:
        if numbers.dtype != np.int64 or not (is_wide := (numbers >= _WIDE) | (numbers <= -_WIDE)).any():
            return numbers
        wide, inverse = np.unique(numbers[is_wide], return_inverse=True)
        places = np.array([self.places.setdefault(x, len(self.places)) for x in wide.tolist()])
        found = np.array(numbers, dtype=np.float64)
        found[is_wide] = _WIDE + 2 * places[inverse]
        return found

    def as_kind(self, reals: np.ndarray, kind: str) -> np.ndarray:
        found = reals.astype(kind.replace("int32", "int64"))
        if self.places and kind == "int64" and (is_wide := found >= _WIDE).any():
            found[is_wide] = np.array(list(self.places))[(found[is_wide] - _WIDE) // 2]
        return found
