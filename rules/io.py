"""Writes to the console and to open text files, which typed code makes once."""

import io
from typing import Any

from .helpers import once, typed_form


@typed_form(io.TextIOWrapper.write)
def _(self: Any, text: Any, /) -> Any:
    return once(int, io.TextIOWrapper.write, self, text)


@typed_form(io.TextIOWrapper.flush)
def _(self: Any) -> None:
    once(None, io.TextIOWrapper.flush, self)
