"""Warnings, which typed code gives once."""

import warnings
from typing import Any

from .helpers import once, typed_form, warn


@typed_form(warnings.warn)
def _(*args: Any, **options: Any) -> None:
    once(None, warn, *args, **options)
