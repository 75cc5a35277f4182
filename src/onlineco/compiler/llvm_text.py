"""Writes LLVM's instructions as text. llvmlite's own builder takes a third as long as LLVM then does."""

import itertools
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

# An element's name within an intrinsic's, and its bytes in an array.
ELEMENTS = {"i32": ("i32", 4), "i64": ("i64", 8), "float": ("f32", 4), "double": ("f64", 8)}


class Value(NamedTuple):
    name: str
    element: str  # such as "i1", "float" or "ptr"
    width: int = 0  # of a vector

    @property
    def type(self) -> str:
        return f"<{self.width} x {self.element}>" if self.width else self.element

    @property
    def suffix(self) -> str:
        """Of an intrinsic for its type."""
        return f"v{self.width}" * bool(self.width) + ELEMENTS[self.element][0]

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(number: float, element: str, width: int = 0) -> Value:
    text = str(int(number)) if element.startswith("i") else _in_hex(number, element)
    return Value(f"splat ({element} {text})" if width else text, element, width)


def _in_hex(number: float, element: str) -> str:
    return "0x" + struct.pack(">d", np.float32(number) if element == "float" else number).hex()


class Writer:
    """The `lines` of one function. An operand after the first may be a plain number."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self.block, self._numbers = "", itertools.count()

    def new_name(self) -> str:
        return f"%v{next(self._numbers)}"

    def let(self, element: str, width: int, instruction: str) -> Value:
        self.lines.append(f"{(name := self.new_name())} = {instruction}")
        return Value(name, element, width)

    def apply(self, operation: str, x: Value, y: Value | float) -> Value:
        element = "i1" if "cmp" in operation else x.element
        return self.let(element, x.width, f"{operation} {x}, {_like(x, y).name}")

    def select(self, flag: Value, yes: Value, no: Value | float) -> Value:
        return self.let(yes.element, yes.width, f"select {flag}, {yes}, {_like(yes, no)}")

    def cast(self, operation: str, x: Value, element: str) -> Value:
        return self.let(element, x.width, f"{operation} {x} to {x._replace(element=element).type}")

    def any(self, flags: Value) -> Value:
        bits = self.let(f"i{flags.width}", 0, f"bitcast {flags} to i{flags.width}")
        return self.apply("icmp ne", bits, 0)

    def splat(self, x: Value, width: int) -> Value:
        kind = x._replace(width=width).type
        first = self.let(x.element, width, f"insertelement {kind} undef, {x}, i32 0")
        return self.let(
            x.element, width, f"shufflevector {first}, {kind} undef, <{width} x i32> zeroinitializer"
        )

    def address(self, kind: str, base: Value, place: Value) -> Value:
        """Of an entry of that type, or of one for each lane."""
        return self.let("ptr", place.width, f"getelementptr {kind}, {base}, {place}")

    def call(self, function: str, like: Value | None, *operands: Value, flags: str = "") -> Value:
        """Its result has the type of `like`, unless that is None."""
        kind = like.type if like else "void"
        self.declarations[function] = f"declare {kind} @{function}({', '.join(x.type for x in operands)})"
        instruction = f"call {flags} {kind} @{function}({', '.join(map(str, operands))})"
        if like:
            return self.let(like.element, like.width, instruction)
        self.lines.append(instruction)
        return Value("", kind)

    def begin(self, block: str) -> None:
        self.block = block
        self.lines.append(f"{block.removeprefix('%')}:")

    def repeat(
        self,
        start: Value,
        stop: Value,
        body: Callable[..., Sequence[Value]],
        first: Sequence[Value] = (),
        may_stop: bool = False,
    ) -> Sequence[Value]:
        """`carried = body(counter, *carried)`. It `may_stop` once the first of those is 0 in every lane."""
        before, head, inside, after = self.block, self.new_name(), self.new_name(), self.new_name()
        self.lines.append(f"br label {head}")
        self.begin(head)
        top = len(self.lines)
        counter, *carried = phis = [
            self.let(x.element, x.width, f"phi {x.type} [{x.name}, {before}]") for x in (start, *first)
        ]
        goes_on = self.apply("icmp slt", counter, stop)
        if may_stop:
            goes_on = self.apply("and", goes_on, self.any(self.apply("fcmp ogt", carried[0], 0)))
        self.lines.append(f"br {goes_on}, label {inside}, label {after}")
        self.begin(inside)
        later = body(*phis)
        for line, x in enumerate([self.apply("add", counter, 1), *later], start=top):
            self.lines[line] += f", [{x.name}, {self.block}]"
        self.lines.append(f"br label {head}")
        self.begin(after)
        return carried


def _like(x: Value, other: Value | float) -> Value:
    return other if isinstance(other, Value) else constant(other, x.element, x.width)
