"""How many threads machine code may use."""

from __future__ import annotations

import os

MOST_THREADS = 64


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
