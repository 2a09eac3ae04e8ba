"""How many threads machine code may use, and Python threads for kernels that need a workspace."""

from __future__ import annotations

import contextvars
import os
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
MOST_THREADS = 64
UNTHREADED_PRODUCT = 1 << 18  # multiplications, above which BLAS has threads of its own
_LEAST_SECONDS = 4e-4  # which repay starting a thread
_IS_STOPPED = contextvars.ContextVar[threading.Event | None]("is_stopped", default=None)


def asked_threads() -> int | None:
    """What ADCOMPILER_THREADS says, if it is set."""
    if not (text := os.environ.get("ADCOMPILER_THREADS")):
        return None
    if not text.strip().isdecimal() or not int(text):
        raise ValueError(f"ADCOMPILER_THREADS is {text!r}; give a whole number from 1 up")
    return int(text)


def thread_count() -> int:
    """OpenMP's variable may list a number for each level of nesting."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    has_affinity = hasattr(os, "sched_getaffinity")
    processors = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    count = asked_threads() or (outermost.isdecimal() and int(outermost)) or processors
    return min(count, MOST_THREADS)


def in_stretches(
    run: Callable[[int, int], T], count: int, seconds: float, shortest: int = 1, each: int = 8
) -> tuple[list[T], int]:
    """`run(start, stop)` for stretches of calls that take so many `seconds`; and the threads used.

    Machine code lets go of the GIL. There are up to `each` stretches for a thread, since calls may
    differ. After an exception no more are begun.
    """
    most = min(count // shortest, int(count * seconds / _LEAST_SECONDS))
    if (threads := min(thread_count(), most)) < 2:
        return [run(0, count)], 1
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    stretches, found = min(most, each * threads), dict[int, T]()
    left = iter(range(stretches))

    def work() -> None:
        try:
            for n in left:
                found[n] = run(count * n // stretches, count * (n + 1) // stretches)
        finally:
            list(left)

    token = _IS_STOPPED.set(is_stopped := threading.Event())
    with ThreadPoolExecutor(threads) as pool:
        try:
            others = [pool.submit(contextvars.copy_context().run, work) for _ in range(1, threads)]
            work()
            for other in others:
                other.result()
        finally:
            is_stopped.set()
            _IS_STOPPED.reset(token)
    return [found[n] for n in range(stretches)], threads


def stop_if_unwanted() -> None:
    """Only the main thread gets signals, so it passes an interrupt on to its helpers."""
    if (is_stopped := _IS_STOPPED.get()) and is_stopped.is_set():
        raise KeyboardInterrupt
