"""The options that every derivative takes."""

from __future__ import annotations

import os
from typing import NamedTuple

BACKENDS = ("auto", "numpy", "native")
MUTATIONS = ("rewrite", "reject")


class Options(NamedTuple):
    backend: str
    mutation: str


def resolve_options(backend: str | None, mutation: str | None) -> Options:
    """Check the options, and fill in the defaults."""
    origin = "backend"
    if backend is None:
        origin, backend = "ADCOMPILER_BACKEND", os.environ.get("ADCOMPILER_BACKEND") or "auto"
    mutation = "rewrite" if mutation is None else mutation
    for name, value, allowed in ((origin, backend, BACKENDS), ("mutation", mutation, MUTATIONS)):
        if value not in allowed:
            raise ValueError(f"{name} is {value!r}; use one of {', '.join(map(repr, allowed))}")
    return Options(backend, mutation)
