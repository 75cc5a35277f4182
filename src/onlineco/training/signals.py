"""Signals only set a flag, so that a run stops between iterations, with its checkpoint saved."""

import signal
import threading
from typing import Any, Self

# Slurm's launcher announces a time limit or pre-emption with SIGUSR2.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]


class Interruptions:
    def __init__(self) -> None:
        self.pending: list[int] = []
        on_main_thread = threading.current_thread() is threading.main_thread()
        self.previous = {number: signal.getsignal(number) for number in _SIGNALS if on_main_thread}

    def __enter__(self) -> Self:
        self.arm()
        return self

    def __exit__(self, *exception: Any) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, handler)

    def arm(self) -> None:
        for number in self.previous:
            signal.signal(number, lambda number, frame: self.pending.append(number))

    def deliver(self) -> None:
        """Exit with 128 + the signal, unless a launcher has its own handler, such as one that requeues."""
        while self.pending:
            number = self.pending.pop(0)
            handler = self.previous[number]
            if not callable(handler) or handler is signal.default_int_handler:
                raise SystemExit(128 + number)
            handler(number, None)
