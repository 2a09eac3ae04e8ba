"""Copies in typed code."""

import copy
from typing import Any

from .helpers import copied, typed_form


@typed_form(copy.copy)
def _(x: Any) -> Any:
    return copied(x, False)


@typed_form(copy.deepcopy)
def _(x: Any) -> Any:
    return copied(x, True)
