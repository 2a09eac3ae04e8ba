"""The simplified IR of each code object, made once."""

from __future__ import annotations

import os
import threading
import unicodedata
from types import CodeType, FunctionType

from adcompiler.frontend.lower import lower
from adcompiler.frontend.texts import note_kept_text
from adcompiler.ir.nodes import Function
from adcompiler.ir.simplify import simplify
from adcompiler.runtime.by_code import ByCode
from adcompiler.runtime.frames import HEADROOM

LOCK = threading.RLock()  # passes name the values of shared IR, so one compiles at a time
if hasattr(os, "register_at_fork"):
    # A child would wait for ever for a thread that it does not have.
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )


_LOWERED: ByCode[Function] = ByCode()


def identifier(name: str) -> str:
    """A function's name, which may be any text, as the stem of an identifier."""
    stem = "".join(c for c in name if f"_{c}".isidentifier()).strip("_")
    return unicodedata.normalize("NFKC", stem) if stem.isidentifier() else "function"


def lowered(function: FunctionType, code: CodeType | None = None) -> Function:
    """The IR of a function, or of `code`, which is nested in it."""
    code = code or function.__code__
    return _LOWERED.get(code) or _LOWERED.put(code, _lower(function, code, False))


def lowered_with_bindings(function: FunctionType) -> Function:
    """The same for the general path, with a mark wherever a variable is bound."""
    return _lower(function, function.__code__, True)


def _lower(function: FunctionType, code: CodeType, marks_bindings: bool) -> Function:
    with LOCK, HEADROOM:
        note_kept_text(function)
        result = simplify(lower(code, function.__globals__, marks_bindings))
        result.name = identifier(result.name)
        return result
