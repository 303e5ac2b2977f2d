"""Process-level settings for the command line and its workers, and exception logging."""

import gc
import logging
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

_STARTUP_GC_THRESHOLD = 2_000_000
_DEFAULT_GC_THRESHOLDS = gc.get_threshold()


def configure_startup() -> None:
    """Reduce the start-up time of the process. Call this before importing NumPy and OpenCV."""
    # Each loaded copy of OpenBLAS would start one thread per core, and those busy-wait at first.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports allocate many objects and produce no garbage.
    gc.set_threshold(_STARTUP_GC_THRESHOLD)


def restore_gc() -> None:
    """Restore the default collector thresholds in a long-running process.

    Objects that exist already are frozen, so that later collections do not traverse them.
    """
    if gc.get_threshold()[0] == _STARTUP_GC_THRESHOLD:
        gc.freeze()
        gc.set_threshold(*_DEFAULT_GC_THRESHOLDS)


@contextmanager
def pause_gc() -> Iterator[None]:
    """Disable the cycle collector for the duration of the block.

    The setting is process-wide, so use this only in a worker process, and never in a threaded
    server or a user's program.
    """
    # Only the block that disables the collector enables it, so blocks may nest or overlap.
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def log_exception(logger: logging.Logger, message: str, error: BaseException) -> None:
    """Log an exception's type and stack frames, and those of its causes, at level ERROR.

    An exception's own message may contain patient identifiers or file paths, so it is omitted.
    In a process without logging configuration, such as a spawned worker, the record reaches
    stderr through `logging.lastResort`.

    Parameters
    ----------
    logger
        The calling module's logger.
    message
        The operation that failed. It must contain no patient identifier or file path.
    error
        The exception that was caught.
    """
    tracebacks = [_format_traceback(exception) for exception in _list_exception_chain(error)]
    logger.error("%s\n%s", message, "\nCaused by:\n".join(tracebacks))


def _list_exception_chain(error: BaseException) -> list[BaseException]:
    """Return `error`, followed by its explicit or implicit causes."""
    chain: list[BaseException] = []
    current: BaseException | None = error
    while current is not None and current not in chain:
        chain.append(current)
        current = current.__cause__ if current.__suppress_context__ else current.__context__
    return chain


def _format_traceback(error: BaseException) -> str:
    """Format the stack frames and the type of `error`, without its message."""
    error_type = type(error)
    type_name = f"{error_type.__module__}.{error_type.__qualname__}".removeprefix("builtins.")
    if error.__traceback__ is None:
        return type_name
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{frames}{type_name}"
