"""The options that every derivative takes."""

from __future__ import annotations

import functools
import numbers
import os
from typing import NamedTuple

from adcompiler.runtime.threads import asked_threads

BACKENDS = ("auto", "numpy", "native")
MUTATIONS = ("rewrite", "reject")
_LEAST_MEMORY = 1000  # so that a number of gigabytes is not taken for one of bytes


class Options(NamedTuple):
    backend: str
    mutation: str
    memory: float | None = None  # None stands for a share of the machine's, wherever it runs


def resolve_options(backend: str | None, mutation: str | None, memory: float | None) -> Options:
    """Check the options, and fill in the defaults."""
    origin = "backend"
    if backend is None:
        origin, backend = "ADCOMPILER_BACKEND", os.environ.get("ADCOMPILER_BACKEND") or "auto"
    mutation = "rewrite" if mutation is None else mutation
    for name, value, allowed in ((origin, backend, BACKENDS), ("mutation", mutation, MUTATIONS)):
        if value not in allowed:
            raise ValueError(f"{name} is {value!r}; use one of {', '.join(map(repr, allowed))}")
    asked_threads()
    if memory is None:
        return Options(backend, mutation)
    if not isinstance(memory, numbers.Real) or isinstance(memory, bool):
        raise TypeError(f"memory is {memory!r}; give a number of bytes, such as 2e9")
    if not float(memory) >= _LEAST_MEMORY:
        raise ValueError(f"memory is {memory!r}; give a number of bytes, at least {_LEAST_MEMORY}")
    return Options(backend, mutation, float(memory))


@functools.cache
def default_memory() -> float:
    """A quarter of the machine's. Windows has no `sysconf`, and is taken to have 8 GiB."""
    is_known = hasattr(os, "sysconf")
    return (os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if is_known else 8 << 30) / 4
