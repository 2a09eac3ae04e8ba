"""`functools.reduce`, as the loop that typed code makes of it."""

import functools
from typing import Any

import numpy as np

from .helpers import typed_form


@typed_form(functools.reduce)
def _(function: Any, iterable: Any, /, *initial: Any) -> Any:
    if len(initial) > 1 or not (initial or isinstance(iterable, (list, tuple, range, np.ndarray))):
        return NotImplemented
    total = initial[0] if initial else iterable[0]
    for item in iterable if initial else iterable[1:]:
        total = function(total, item)
    return total
