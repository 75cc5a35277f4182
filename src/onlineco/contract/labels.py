"""The inputs that are texts, and the numbers that stand for them on their way to the problem."""

import zlib

from onlineco.contract.parts import Inputs
from onlineco.core.errors import UserError


class Labels:
    """`arriving` has those that `arrive` gives as texts, each with the ones it can be, if known."""

    def __init__(self, inputs: Inputs, arriving: dict[str, list[str]]) -> None:
        self.inputs, self.arriving = inputs, arriving
        self.names = tuple(dict.fromkeys((*inputs.label_inputs, *arriving)))
        self.texts: dict[float, str] = {}  # by their numbers, for the interpreter, which takes any

    def number(self, name: str, text: str, tidied: str) -> float:
        """The problem's own texts count as they are written, so that "none" may be one."""
        if name in self.inputs.label_inputs:
            return self.inputs.label_number(name, tidied)
        if not (known := self.arriving[name]):
            self.texts[number := float(zlib.crc32(text.encode()))] = text
            return number
        if text not in known:
            raise UserError(f"{name} must be one of {', '.join(sorted(known)):.200}, not {text!r:.60}")
        return float(known.index(text))
