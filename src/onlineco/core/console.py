"""Log lines on standard output."""

import io
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def tolerate_narrow_encodings() -> None:
    """A Windows pipe has no κ. That should cost one character, not the run."""
    for stream in (sys.stdout, sys.stderr):
        if (
            isinstance(stream, io.TextIOWrapper)
            and stream.errors in ("strict", "surrogateescape")
            and not stream.encoding.lower().startswith("utf")
        ):
            stream.reconfigure(errors="replace")


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), file=sys.stdout)  # above any progress bar
        sys.stdout.flush()


@contextmanager
def logging_to_console(prefix: str = "", is_quiet: bool = False) -> Iterator[None]:
    """This thread's log lines, since another may have a run of its own. A quiet one shows warnings alone."""
    tolerate_narrow_encodings()
    logger, handler, thread = logging.getLogger("onlineco"), _ConsoleHandler(), threading.get_ident()
    handler.setFormatter(logging.Formatter(prefix.replace("%", "%%") + "%(message)s"))
    handler.addFilter(lambda record: record.thread == thread)
    handler.setLevel(logging.WARNING if is_quiet else logging.INFO)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False  # an application's own handler would repeat each line
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = not logger.handlers
