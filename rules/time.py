"""Clocks, each of which typed code reads once."""

import time
from typing import Any

from .helpers import once, typed_form


def _clock(function: Any, kind: type) -> None:
    @typed_form(function)
    def _() -> Any:
        return once(kind, function)


for _name in ("time", "perf_counter", "monotonic", "process_time"):
    _clock(getattr(time, _name), float)
    _clock(getattr(time, f"{_name}_ns"), int)
