"""Silences what one thread warns, prints and logs, while code runs a second time."""

from __future__ import annotations

import contextlib
import io
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError


class _ThisThread:
    """Stands for the pattern of a warning filter, and for a filter of log records."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread

    def filter(self, record: logging.LogRecord) -> bool:
        return threading.get_ident() != self.thread


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Unlike `catch_warnings`, this leaves alone other threads and the record of past warnings."""
    filters: Any = warnings.filters
    filters.insert(0, mute := ("ignore", _ThisThread(), Warning, None, 0))
    modes: Any = {kind: "ignore" for kind, mode in np.geterr().items() if mode != "raise"}
    try:
        with np.errstate(**modes):
            yield
    finally:
        filters[:] = [item for item in filters if item is not mute]


class Muffled(io.TextIOBase):
    """A stream that drops what is written to it."""

    def write(self, text: Any) -> int:
        return len(text)

    def fileno(self) -> int:
        raise UnsupportedError(
            "a solver's callback uses a file's descriptor, through which a write would be repeated",
            "Call the file's own write method, or write after the solver returns.",
        )


class _Console(Muffled):
    """It drops only what one thread writes."""

    def __init__(self, stream: Any, silent: _ThisThread) -> None:
        self.stream, self.silent = stream, silent

    def write(self, text: Any) -> int:
        return len(text) if self.silent.match(text) else int(self.stream.write(text))

    def flush(self) -> None:
        self.stream.flush()

    def fileno(self) -> int:
        return super().fileno() if self.silent.match("") else int(self.stream.fileno())

    def close(self) -> None:
        """It does not own its stream."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """No text reaches the console or a log, by whatever route. Other threads go on as before."""
    silent, names = _ThisThread(), ("stdout", "stderr")
    # The loggers' own registry lacks those that were not made by `getLogger`.
    handlers = {reference() for reference in list(vars(logging)["_handlerList"])} - {None}
    for handler in handlers:
        handler.filters = [silent, *handler.filters]
    for name in names:
        setattr(sys, name, _Console(getattr(sys, name) or Muffled(), silent))
    try:
        yield
    finally:
        silent.thread = None
        for handler in handlers:
            handler.filters = [item for item in handler.filters if item is not silent]
        for name in names:  # threads leave in any order
            while type(stream := getattr(sys, name)) is _Console and stream.silent.thread is None:
                setattr(sys, name, stream.stream)
