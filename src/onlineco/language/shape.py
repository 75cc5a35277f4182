"""The one form that a state, or an arrival, has at every step."""

from collections.abc import Callable
from typing import Any

from onlineco.compiler.interpreter import leaves, shaped_like
from onlineco.compiler.recorder import stored
from onlineco.core.errors import Uncompilable, UserError
from onlineco.language import flat, forms, natives, packing
from onlineco.language.boundary import run_in_machine
from onlineco.language.values import FEW

_DEEPEST = 12


class Shape:
    """Its lists whose length varies share one `capacity`. `grown` is called when that has changed."""

    def __init__(self, grown: Callable[[], None]) -> None:
        self.form: Any = None
        self.capacity, self.grown = FEW, grown

    def grow(self, capacity: int) -> None:
        if capacity > self.capacity:
            self.capacity, self.form = capacity, None
            self.grown()

    def admit(self, value: Any) -> None:
        """Widens the form to hold that value too."""
        own: Any = flat.form_in(value)
        if self._has_the_leaves_of(value):
            own = flat.form_in(shaped_like(self._example(value), leaves(value)))
        elif _is_tuple(own) and _is_tuple(self.form) and len(own.parts) != len(self.form.parts):
            raise UserError(
                f"step's state must have {len(self.form.parts)} values, as `start` gives, "
                f"not {len(own.parts)}; keep what varies in a list"
            )
        self.form = forms.joined(self.form, own)
        if _depth(self.form) > _DEEPEST:
            raise Uncompilable("the state nests ever deeper; keep what grows in one list")
        self.capacity = max(self.capacity, *_fixed_lengths(own, self.form))
        self.form = forms.with_capacity(self.form, lambda column: self.capacity)

    def conformed(self, value: Any) -> Any:
        """A value that the form holds, laid out in it. Its numbers may be of a narrower kind."""
        if self._has_the_leaves_of(value) or flat.form_in(value) == self.form:
            return self._example(value)

        def reshaped() -> Any:
            found = packing.leaves_of(self.form, natives.adopted(value), self.grow)
            return flat.arranged(self.form, iter(found), self.grow)

        return run_in_machine(self, reshaped)

    def _example(self, value: Any) -> Any:
        return flat.arranged(self.form, leaves(value), self.grow)

    def _has_the_leaves_of(self, value: Any) -> bool:
        """Plain tuples may nest in another way, or lack the names."""
        sizes = [stored(x).size for x in leaves(value)]
        if (
            self.form is None
            or flat.has_flats(value)
            or sizes != [size for _, size in forms.leaves_in(self.form)]
        ):
            return False
        return not flat.has_flats(self._example(value))


def _is_tuple(form: Any) -> bool:
    return isinstance(form, forms.Row) and forms.is_tuple(form.kind)


def _depth(form: Any) -> int:
    inner = getattr(form, "parts", None) or getattr(form, "forms", None) or [getattr(form, "entry", None)]
    return 0 if form is None else 1 + max(map(_depth, inner))


def _fixed_lengths(own: Any, joined: Any) -> list[int]:
    """Of the lists in `own` whose length varies in `joined`."""
    if (
        isinstance(joined, forms.Column)
        and joined.length is None
        and isinstance(own, forms.Row | forms.Column)
    ):
        return [forms.as_column(own).length or 0]
    if isinstance(own, forms.Row) and isinstance(joined, forms.Row):
        return [0, *(x for pair in zip(own.parts, joined.parts) for x in _fixed_lengths(*pair))]
    return [0]
