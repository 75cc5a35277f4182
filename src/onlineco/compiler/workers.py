"""Threads that share the items of one job at a time, without waiting for Python or for the system.

An iteration takes a millisecond or two, so waking a thread or passing it the GIL would cost much of
what it saves. Helpers therefore stay in compiled code, watch a board of numbers for work, and go to
sleep only after a pause. They also work on while the main thread is busy in Lightning.
"""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import joblib
import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from onlineco.compiler import jit

JOB = numba.void(numba.int64, numba.types.CPointer(numba.int64))  # of an item's number and the arguments

# The board's entries. The three counters only grow, and each has a cache line to itself.
_POSTED, _CLAIMED, _DONE, _DISMISSED, _FIRST, _FUNCTION, _ARGUMENTS = 0, 8, 16, 24, 25, 26, 27
_MAX_ARGUMENTS = 16
_PATIENCE = 10_000_000  # looks at an idle board: a few milliseconds
_REVIEW_SECONDS = 0.1
_FAIR_SHARE = 0.85  # of a core for each thread; with less, the machine has other work
_LONGEST_REST = 8.0  # seconds


class Workers:
    def __init__(self, threads: int) -> None:
        self.threads = threads = min(threads, joblib.cpu_count()) if threads > 1 else 1
        self._board = np.zeros(_ARGUMENTS + _MAX_ARGUMENTS, dtype=np.int64)
        self._pool = ThreadPoolExecutor(max(1, threads - 1))
        self._helpers: list[Future[None]] = []
        self._in_use: Any = None
        self._since, self._rest, self._resting_until = (math.inf, 0.0), _REVIEW_SECONDS, 0.0

    def start(self, job: Any, items: int, *arguments: np.ndarray | int, owner: Any = None) -> None:
        """`job` is a `jit.cfunc(JOB)`. It gets each array, which must be contiguous, as its address.

        `owner` keeps alive what is given as an address already.
        """
        self.finish()
        self._in_use = job, arguments, owner
        words = [x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments]
        self._board[_FIRST : _ARGUMENTS + len(words)] = self._board[_POSTED], job.address, *words
        _post(self._board, items)
        if self.threads == 1 or not self._cores_are_free():
            return
        self._helpers = [helper for helper in self._helpers if not helper.done()]
        while len(self._helpers) < self.threads - 1:
            self._helpers.append(self._pool.submit(self._help))

    def finish(self) -> None:
        """Join in, and return when every item is done."""
        while self._in_use and not _work(self._board, True):
            time.sleep(0)  # a helper holds an item but has no core
        self._in_use = None

    def _cores_are_free(self) -> bool:
        """A helper without a core of its own holds up all the others, so on a busy machine they rest."""
        now, used = time.perf_counter(), time.process_time()
        elapsed = now - self._since[0]
        if elapsed > _REVIEW_SECONDS:
            is_crowded = used - self._since[1] < _FAIR_SHARE * self.threads * elapsed
            self._rest = min(4 * self._rest, _LONGEST_REST) if is_crowded else _REVIEW_SECONDS
            self._resting_until = now + self._rest if is_crowded else now
        self._board[_DISMISSED] = resting = now < self._resting_until
        if not 0 <= elapsed <= _REVIEW_SECONDS:
            self._since = math.inf if resting else now, used
        return not resting

    def _help(self) -> None:
        _work(self._board, False)  # as a method, so that the job's arrays outlive the helper


def _entry(context: Any, builder: Any, signature: Any, operands: Any) -> ir.Value:
    return builder.gep(
        context.make_array(signature.args[0])(context, builder, operands[0]).data, [operands[1]]
    )


@intrinsic
def _read(typing: Any, board: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> ir.Value:
        return builder.load_atomic(_entry(context, builder, signature, operands), "acquire", 8)

    return numba.int64(board, numba.int64), lower


@intrinsic
def _add(typing: Any, board: Any, index: Any, amount: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> ir.Value:
        return builder.atomic_rmw(
            "add", _entry(context, builder, signature, operands), operands[2], "acq_rel"
        )

    return numba.int64(board, numba.int64, numba.int64), lower


@intrinsic
def _advance(typing: Any, board: Any, index: Any, expected: Any) -> Any:
    """Add 1 to an entry if it still is `expected`, and say whether it was."""

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> ir.Value:
        entry, old = _entry(context, builder, signature, operands), operands[2]
        swap = builder.cmpxchg(entry, old, builder.add(old, old.type(1)), "acq_rel", "acquire")
        return builder.extract_value(swap, 1)

    return numba.boolean(board, numba.int64, numba.int64), lower


@intrinsic
def _call(typing: Any, board: Any, index: Any, function: Any, item: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> ir.Value:
        words, (address, number) = _entry(context, builder, signature, operands), operands[2:]
        kind = ir.FunctionType(ir.VoidType(), [number.type, words.type])
        builder.call(builder.inttoptr(address, kind.as_pointer()), [number, words])
        return context.get_dummy_value()

    return numba.void(board, numba.int64, numba.int64, numba.int64), lower


@intrinsic
def pointer(typing: Any, address: Any) -> Any:
    """For `numba.carray`, in a job."""

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> ir.Value:
        return builder.inttoptr(operands[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(numba.int64), lower


@jit.njit()
def _post(board: np.ndarray, items: int) -> None:
    _add(board, _POSTED, items)


@jit.njit(nogil=True)
def _work(board: np.ndarray, until_done: bool) -> bool:
    """Do items until all are done, if asked, or until there has been none for a while (False)."""
    idle = 0
    while idle < _PATIENCE and (until_done or not _read(board, _DISMISSED)):
        ticket, posted = _read(board, _CLAIMED), _read(board, _POSTED)
        if ticket < posted and _advance(board, _CLAIMED, ticket):
            # The job cannot be replaced before this item is done, so the board is safe to read.
            _call(board, _ARGUMENTS, board[_FUNCTION], ticket - board[_FIRST])
            _add(board, _DONE, 1)
            idle = 0
        elif until_done and _read(board, _DONE) == posted:
            return True
        idle += 1
    return False
