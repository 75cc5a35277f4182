"""States and arrivals that a program gives, in the form that a problem's methods take."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onlineco import ops
from onlineco.compiler.interpreter import leaves
from onlineco.compiler.recorder import stored
from onlineco.core.errors import UserError
from onlineco.language.flat import Flat, flat_from, in_python


def entries(what: str, given: Any, example: Any) -> Any:
    """`given` in the form of `example`, with NumPy's numbers.

    In a batch, an array's entries run along the first axis or, failing that, along the last.
    """
    if isinstance(example, Flat):
        return flat_from(in_python(given), example, what)
    if not isinstance(example, tuple):
        size = len(example) if isinstance(example, ops.Array) else None
        try:
            found = np.asarray(given.storage if isinstance(given, ops.Array) else given)
        except ValueError:  # its parts differ in length
            found = np.asarray(None)
        if size and found.ndim > 1 and len(found) != size:
            found = np.moveaxis(found, -1, 0)
        is_numeric = found.dtype.kind in "biuf" and np.isfinite(found).all()
        if not is_numeric or (size and found.shape[:1] != (size,)):
            raise UserError(f"{what} must be {f'{size} finite numbers' if size else 'a finite number'}")
        return ops.Array(found) if size else found
    names = getattr(example, "_fields", ())
    if isinstance(given, Mapping):
        given = [given[name] for name in names] if names and given.keys() == set(names) else None
    if not isinstance(given, tuple | list) or len(given) != len(example):
        raise UserError(f"{what} must be a tuple or list of {', '.join(names) or f'{len(example)} numbers'}")
    labels = names or [f"each entry of {what}"] * len(example)
    return getattr(example, "_make", tuple)(map(entries, labels, given, example))


def one_state(given: Any, example: Any) -> list[Any]:
    """Flattened. A whole number or a flag stays one, however it was written."""
    found = []
    for entry, model in zip(leaves(entries("state", given, example)), map(stored, leaves(example))):
        numbers = stored(entry)
        if numbers.ndim != bool(model.size):
            raise UserError("state must have one number for each entry that the problem's `start` gives")
        if model.kind == "bool" and np.isin(numbers, (0, 1)).all():
            numbers = numbers.astype(bool)
        elif (
            model.kind.startswith("int")
            and numbers.dtype.kind != "i"
            and (numbers % 1 == 0).all()
            and (abs(numbers) < 2**63).all()
        ):
            numbers = numbers.astype(np.int64)
        found.append(numbers.tolist())
    return found
