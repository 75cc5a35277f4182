"""Signals only set a flag, so that a run stops between iterations, with its checkpoint saved."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

# Slurm's launcher announces a time limit or pre-emption with SIGUSR2.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]

_stops: list[int] = []  # what this process has received during a parallel sweep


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

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """For work that has nothing to save."""

        def stop(number: int, frame: Any) -> None:
            self.pending.append(number)
            self.deliver()

        self.deliver()
        for number in self.previous:
            signal.signal(number, stop)
        try:
            yield
        finally:
            self.arm()

    def deliver(self) -> None:
        """Exit with 128 + the signal, unless a launcher has its own handler, such as one that requeues."""
        while self.pending:
            number = self.pending.pop(0)
            handler = self.previous[number]
            if not callable(handler) or handler is signal.default_int_handler:
                raise SystemExit(128 + number)
            handler(number, None)


@contextlib.contextmanager
def passing_on() -> Iterator[None]:
    """For a launcher: hand a signal to the workers, let the sweep drain, and only then exit.

    Raising at once would make joblib kill the workers before they have saved. A second signal does that.
    """

    def pass_on(number: int, frame: Any) -> None:
        workers = multiprocessing.active_children()
        if not workers or number in _stops:
            raise SystemExit(128 + number)
        _stops.append(number)
        for worker in workers:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker.pid or 0, number)

    _handle_stops(pass_on)
    try:
        yield
    finally:
        if _stops:
            raise SystemExit(128 + _stops[0])


def unless_stopped(job: Callable[[], None]) -> None:
    """For a parallel sweep's worker: a signal ends this job, once saved, and skips the later ones."""
    running = True

    def stop(number: int, frame: Any) -> None:
        _stops.append(number)
        if running and len(_stops) == 1:
            raise SystemExit

    with contextlib.suppress(SystemExit):
        try:
            _handle_stops(stop)
            if not _stops:
                job()
        finally:
            running = False


def _handle_stops(handler: Callable[[int, Any], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)
