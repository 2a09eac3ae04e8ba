"""Dataclasses in typed code."""

import dataclasses
from typing import Any

from .helpers import replaced, typed_form


@typed_form(dataclasses.replace)
def _(obj: Any, /, **changes: Any) -> Any:
    return replaced(obj, **changes)
