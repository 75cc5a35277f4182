"""Threads that share a list of tasks. Kernels and NumPy let go of the interpreter's lock while they work."""

import contextvars
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_is_at_work = contextvars.ContextVar("is_at_work", default=False)  # then all the threads are busy already


def free_cores() -> int:
    """Those that this process may use. Schedulers and joblib give a job its share in OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(share))) if share.isdigit() else cores


class Threads:
    def __init__(self, count: int) -> None:
        self.count, self._pool = count, ThreadPoolExecutor(max(1, count - 1))

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The caller joins in. Each thread takes the next item, so a slow one holds up only its own."""
        if self.count == 1 or len(items) == 1 or _is_at_work.get():
            return [function(item) for item in items]
        results: list[Any] = [None] * len(items)
        waiting = iter(list(enumerate(items)))

        def work() -> None:
            _is_at_work.set(True)
            for place, item in waiting:
                results[place] = function(item)

        count = min(self.count, len(items)) - 1
        helpers = [self._pool.submit(contextvars.copy_context().run, work) for _ in range(count)]
        try:
            contextvars.copy_context().run(work)
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        return results
